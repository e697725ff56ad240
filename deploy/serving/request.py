"""A predict request's body, in row or column form, to the arrays of a signature."""

import contextlib
import json
import re
import sys
from collections.abc import Mapping
from typing import Any, NamedTuple

import jiter
import numpy as np

from causcf_core.errors import suggest
from deploy.serving.refusals import MAX_CONTAINERS, Refusal, check_rows, show
from deploy.serving.tensors import Arrays, Signature, Spec, is_base64, to_array

DEFAULT_SIGNATURE = "serving_default"
_ROWS_AT_ONCE = 256  # so that they stay in the processor's cache while each column is picked out


class Request(NamedTuple):
    signature: str
    inputs: Arrays
    in_rows: bool


def read_request(body: bytes, signatures: Mapping[str, Signature]) -> Request:
    request = _read(_parse(body), signatures)
    numbers = [values for values in request.inputs.values() if values.dtype.kind == "f"]
    if numbers and np.isinf(np.concatenate(numbers, axis=None)).any():
        # `Infinity` is allowed and 1e999 is not, but the fast parser reads them alike.
        return _read(json.loads(body, parse_float=_finite), signatures)
    return request


def _finite(text: str) -> float:
    return max(-sys.float_info.max, min(float(text), sys.float_info.max))


def _parse(body: bytes) -> Any:
    if not body:
        raise Refusal("JSON Parse error: The document is empty")
    if body.count(b"[") + body.count(b"{") > MAX_CONTAINERS:
        raise Refusal(f"The body is over the limit of {MAX_CONTAINERS:,} lists and objects. Split the batch.")
    try:
        return jiter.from_json(body, catch_duplicate_keys=True)
    except ValueError as error:
        raise Refusal(f"JSON Parse error: {str(error)[-300:]}{_last_key(body, str(error))}") from None


def _last_key(body: bytes, error: str) -> str:
    """Words for the last key before the place that a parser's error names."""
    if place := re.search(r"line (\d+) column (\d+)$", error):
        line, column = map(int, place.groups())
        offset = len(body) - len(body.split(b"\n", line - 1)[-1]) + column
        end = body.rfind(b'":', 0, offset)
        with contextlib.suppress(ValueError):
            key = jiter.from_json(body[body.rindex(b'"', 0, max(end, 0)) : end + 1])
            return f", after the key {show(key)}"
    return ""


def _read(document: Any, signatures: Mapping[str, Signature]) -> Request:
    if type(document) is not dict:
        raise Refusal(f"The body must be an object with 'instances' or 'inputs', not {show(document)}.")
    name = document.get("signature_name", "")
    if type(name) is not str:
        raise Refusal("'signature_name' key must be a string value.")
    name = name or DEFAULT_SIGNATURE
    if name not in signatures:
        hint = suggest(name[:200], sorted(key for key in signatures if signatures[key].inputs))
        raise Refusal(f"Serving signature name: {show(name)} not found in signature def. {hint}")
    if not (specs := signatures[name].inputs):
        raise Refusal(f"Failed to get input map for signature: {name}. REST cannot call one without inputs.")

    in_rows = "instances" in document
    if in_rows == ("inputs" in document):
        raise Refusal(
            "Give only one of 'inputs' and 'instances'." if in_rows else "Missing 'inputs' or 'instances' key"
        )
    if in_rows:
        return Request(name, _from_rows(document["instances"], specs), in_rows)
    return Request(name, _from_columns(document["inputs"], specs), in_rows)


def _from_columns(columns: Any, specs: dict[str, Spec]) -> Arrays:
    if _is_plain(columns) and len(specs) == 1:
        columns = dict.fromkeys(specs, columns)
    _check_names(columns, specs, "'inputs'")
    return {name: to_array(name, columns[name], spec) for name, spec in specs.items()}


def _from_rows(rows: Any, specs: dict[str, Spec]) -> Arrays:
    if type(rows) is not list or not rows:
        raise Refusal("'instances' must be a list with at least one row.")
    check_rows("instances", len(rows))
    if _is_plain(rows[0]) and len(specs) == 1:
        return _from_columns(rows, specs)
    if scalars := [name for name, spec in specs.items() if not spec.shape]:
        raise Refusal(f"Input {show(scalars[0])} is not one value a row, so use 'inputs', not 'instances'.")
    if len(rows) > _ROWS_AT_ONCE:
        # After a fault, all the rows go together, so that the message counts from the first.
        with contextlib.suppress(Refusal, ValueError):
            parts = [
                _from_columns(_transpose(rows[start : start + _ROWS_AT_ONCE], specs), specs)
                for start in range(0, len(rows), _ROWS_AT_ONCE)
            ]
            return {name: np.concatenate([part[name] for part in parts]) for name in specs}
    return _from_columns(_transpose(rows, specs), specs)


def _transpose(rows: list[Any], specs: dict[str, Spec]) -> dict[str, list[Any]]:
    columns = {}
    if set(map(type, rows)) == {dict} and set(map(len, rows)) == {len(specs)}:
        with contextlib.suppress(KeyError):
            columns = {name: [row[name] for row in rows] for name in specs}
    if not columns:
        for index, row in enumerate(rows):
            _check_names(row, specs, f"'instances'[{index}]")
    return columns


def _is_plain(value: Any) -> bool:
    return type(value) is not dict or is_base64(value)


def _check_names(given: Any, specs: dict[str, Spec], where: str) -> None:
    if _is_plain(given):
        raise Refusal(f"{where} must be an object with the keys {_listed(list(specs))}, not {show(given)}.")
    if given.keys() == specs.keys():
        return
    faults = []
    if missing := [name for name in specs if name not in given]:
        faults.append(f"Missing named input: {_listed(missing)} in {where}.")
    if unknown := [name for name in given if name not in specs]:
        faults.append(f"Unknown input: {_listed(unknown)} in {where}.")
    raise Refusal(" ".join(faults))


def _listed(names: list[str]) -> str:
    shown, others = names[:10], names[10:]
    return ", ".join(map(show, shown)) + (f" and {len(others)} more" if others else "")
