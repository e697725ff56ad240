"""JSON values to arrays. Nothing is coerced: a value has the signature's type and shape, or is refused."""

import base64
import struct
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from deploy.serving.refusals import Refusal, check_rows, show

Arrays = dict[str, np.ndarray]


class Spec(NamedTuple):
    dtype: str  # TensorFlow's name for it
    shape: tuple[int, ...]  # -1 where any size will do

    @property
    def numpy_type(self) -> np.dtype:
        return np.dtype(object if self.dtype == "string" else self.dtype)


class Signature(NamedTuple):
    inputs: dict[str, Spec]
    outputs: dict[str, Spec]


class _Kind(NamedTuple):
    code: str  # for `struct`, which refuses a number out of range where NumPy would round it to infinity
    types: set[type]
    words: str


_KINDS = {
    "float32": _Kind("f", {float, int}, "a number, or NaN for missing"),
    "float64": _Kind("d", {float, int}, "a number, or NaN for missing"),
    "int32": _Kind("i", {int}, "a whole number"),
    "int64": _Kind("q", {int}, "a whole number"),
    "bool": _Kind("?", {bool}, "true or false"),
    "string": _Kind("", {str}, 'a string, or "" for missing'),
}


def is_base64(value: Any) -> bool:
    return type(value) is dict and len(value) == 1 and type(value.get("b64")) is str


def to_array(name: str, value: Any, spec: Spec) -> np.ndarray:
    shape, cells = _flatten(name, value, spec)
    kind = _KINDS[spec.dtype]
    if not (types := set(map(type, cells))) <= kind.types:
        cells = [
            cell if type(cell) in kind.types else _decode(name, cell, spec, index, shape)
            for index, cell in enumerate(cells)
        ]
    if spec.dtype == "string":
        return np.fromiter(cells, object, len(cells)).reshape(shape)
    try:
        packed = struct.pack(f"={len(cells)}{kind.code}", *cells)
    except (OverflowError, struct.error):
        raise Refusal(f"Input {show(name)} holds a number that is too large for {spec.dtype}.") from None
    array = np.ndarray(shape, spec.dtype, packed)
    if int in types and array.dtype.kind == "f":
        _check_exact(name, cells, array)
    return array


def _check_exact(name: str, cells: list[Any], array: np.ndarray) -> None:
    """TensorFlow Serving rounds a decimal to fit, but refuses an integer that it might have to round."""
    for index in np.flatnonzero(np.abs(array) >= 2 ** (np.finfo(array.dtype).nmant + 1)):
        if type(cell := cells[index]) is int:
            raise Refusal(f"Input {show(name)} is {array.dtype}, so write {cell} as a decimal: {cell}.0")


def _flatten(name: str, value: Any, spec: Spec) -> tuple[list[int], list[Any]]:
    """Goes only as deep as the signature does, a whole level at a time."""
    if not spec.shape:
        return [], [value]
    if type(value) is not list:
        raise Refusal(f"Input {show(name)} must be a list of shape {list(spec.shape)}, not {show(value)}.")
    check_rows(name, len(value))
    shape, cells = [len(value)], value
    for _ in spec.shape[1:]:
        if set(map(type, cells)) != {list}:
            raise Refusal(f"Input {show(name)} must have shape {list(spec.shape)}: a list for each row.")
        if len(sizes := set(map(len, cells))) > 1:
            padding = ' Pad them with "".' if spec.dtype == "string" else ""
            raise Refusal(
                f"Input {show(name)} is ragged: its lists have {min(sizes)} to {max(sizes)} values.{padding}"
            )
        shape.append(sizes.pop())
        cells = list(chain.from_iterable(cells))
    for size, wanted in zip(shape, spec.shape, strict=True):
        if wanted not in (-1, size):
            raise Refusal(f"Input {show(name)} must have shape {list(spec.shape)}, not {shape}.")
    return shape, cells


def _decode(name: str, cell: Any, spec: Spec, index: int, shape: list[int]) -> bytes:
    """The bytes of `{"b64": ...}`. Any other cell that gets here is of the wrong type."""
    expected = _KINDS[spec.dtype].words
    if spec.dtype == "string" and is_base64(cell):
        text = "".join(cell["b64"].split())
        try:
            # Padding is optional, but where there is some it must be right.
            return base64.b64decode(text if "=" in text else text + "=" * (-len(text) % 4), validate=True)
        except ValueError:
            expected = "valid base64"
    place = "".join(f"[{at}]" for at in np.unravel_index(index, shape))
    raise Refusal(f"Input {show(name)}{place} must be {expected}, not {show(cell)}.")
