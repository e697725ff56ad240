"""A signature's outputs as JSON, in the form that the request had."""

import base64
import json
from typing import Any

import numpy as np
import orjson

from deploy.serving.refusals import Refusal
from deploy.serving.tensors import Arrays


def write_response(outputs: Arrays, in_rows: bool) -> bytes:
    columns = {name: _column(name, values) for name, values in outputs.items()}
    batches = {values.shape[:1] for values in outputs.values()}
    if in_rows and (len(batches) > 1 or () in batches):
        raise Refusal("The outputs have no common batch size, so use 'inputs', not 'instances'.")

    answer: Any = columns
    if len(columns) == 1:
        (answer,) = columns.values()
    elif in_rows:
        answer = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    document = {"predictions" if in_rows else "outputs": answer}
    if all(np.isfinite(values).all() for values in outputs.values() if values.dtype.kind == "f"):
        return orjson.dumps(document, option=orjson.OPT_SERIALIZE_NUMPY)
    # orjson would write null where the protocol has NaN and Infinity.
    return json.dumps(document, default=lambda values: values.tolist()).encode()


def _column(name: str, values: np.ndarray) -> Any:
    if values.dtype.kind not in "OS":
        return np.ascontiguousarray(values) if values.ndim else values[()]
    return np.vectorize(_base64 if name.endswith("_bytes") else _text, [object])(values).tolist()


def _base64(value: bytes) -> dict[str, str]:
    return {"b64": base64.b64encode(value).decode()}


def _text(value: bytes) -> str:
    return value.decode(errors="replace")
