"""Raw columns by name, as the export takes them: their types, and how tables become them."""

import hashlib
import keyword
import re
from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import tensorflow as tf

from causcf_core.records.manifest import Features
from trainer.encoding import MAX_LIST_LENGTH, Raw


def argument_name(column: str) -> str:
    """TensorFlow traces only inputs that are named like Python arguments, so other columns get a stand-in."""
    if re.fullmatch(r"[A-Za-z]\w*", column, re.ASCII) and not keyword.iskeyword(column) and column != "self":
        return column
    return f"input_{hashlib.sha256(column.encode()).hexdigest()[:12]}"


def column_specs(id_name: str, features: Features) -> dict[str, tf.TensorSpec]:
    specs = {id_name: tf.TensorSpec([None], tf.string)}
    specs |= {feature.name: tf.TensorSpec([None], tf.float32) for feature in features.numbers}
    specs |= {feature.name: tf.TensorSpec([None], tf.string) for feature in features.categories}
    return specs | {feature.name: tf.TensorSpec([None, None], tf.string) for feature in features.lists}


def stack_columns(columns: Mapping[str, tf.Tensor], id_name: str, features: Features) -> Raw:
    ids = columns[id_name]

    def stack(names: list[str], dtype: tf.DType) -> tf.Tensor:
        return tf.stack([columns[name] for name in names], 1) if names else tf.zeros([tf.size(ids), 0], dtype)

    return Raw(
        ids,
        stack([feature.name for feature in features.numbers], tf.float32),
        stack([feature.name for feature in features.categories], tf.string),
        tuple(columns[feature.name] for feature in features.lists),
    )


def table_columns(table: pa.Table) -> dict[str, tf.Tensor]:
    """Tensors for a table of float32, string and list<string> columns."""
    return {name: _tensor(table[name].combine_chunks()) for name in table.column_names}


def _tensor(column: pa.Array) -> tf.Tensor:
    if pa.types.is_floating(column.type):
        return tf.constant(column.to_numpy(zero_copy_only=False), tf.float32)
    if pa.types.is_list(column.type):
        lengths = pc.list_value_length(column).fill_null(0).to_numpy().astype(np.int64)
        ragged = tf.RaggedTensor.from_row_lengths(_tensor(column.flatten()), lengths)
        return ragged[:, :MAX_LIST_LENGTH].to_tensor("")
    # Converting each distinct value once is several times faster than converting every cell.
    codes = pc.dictionary_encode(column.fill_null(""))
    return tf.gather(tf.constant(codes.dictionary.to_pylist(), tf.string), codes.indices.to_numpy())
