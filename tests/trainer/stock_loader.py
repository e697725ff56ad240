"""Scores pairs with TensorFlow and pandas alone: `python -I stock_loader.py EXPORT LOGS PAIRS OUT`."""

import sys

for ours in ("causcf", "causcf_core", "deploy", "pipelines", "trainer", "tensorflow_recommenders"):
    sys.modules[ours] = None  # importing it now fails

import numpy as np  # noqa: E402
import pandas as pd  # noqa: E402
import tensorflow as tf  # noqa: E402

export, logs, pairs, out = sys.argv[1:]
rows = pd.read_parquet(pairs)
for name in "users", "items":
    rows = rows.merge(pd.read_parquet(f"{logs}/{name}.parquet"), how="left")


def cells(column, info):
    if info.dtype == tf.float32.as_datatype_enum:
        return column.to_numpy("f4")
    if len(info.tensor_shape.dim) == 1:
        return column.fillna("").to_numpy(object)
    lists = [list(value) if np.ndim(value) else [] for value in column]
    return np.array([value + [""] * (5 - len(value)) for value in lists], object)


# As TensorFlow Serving does: a session, fed by the names in the signature.
with tf.compat.v1.Session(graph=tf.Graph()) as session:
    signature = tf.compat.v1.saved_model.load(session, ["serve"], export).signature_def["serving_default"]
    inputs = {name: cells(rows[name], info) for name, info in signature.inputs.items()}
    feeds = {signature.inputs[name].name: values for name, values in inputs.items()}
    result = pd.DataFrame(session.run({name: info.name for name, info in signature.outputs.items()}, feeds))

loaded = tf.saved_model.load(export)
result["python_ite"] = loaded.signatures["serving_default"](**{k: tf.constant(v) for k, v in inputs.items()})[
    "ite"
]
user_columns = pd.read_parquet(f"{logs}/users.parquet").columns
first_user = {name: tf.constant(inputs[name][:1]) for name in user_columns}
result["first_user_ite"] = loaded.signatures["rank"](**first_user, item_id=tf.constant(inputs["item_id"]))[
    "ite"
]
result.to_parquet(out)
