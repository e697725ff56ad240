"""How a signature's inputs must fit together, which a SavedModel does not record.

Left to itself, the graph would broadcast a short column over the batch, or fail without naming it.
"""

import math
from collections.abc import Iterable, Mapping

from deploy.serving.refusals import MAX_RESULT_VALUES, Refusal, show
from deploy.serving.tensors import Arrays, Signature

# Inputs that are another signature's output, with that signature and the input that points at their rows.
_VECTORS = {"users": ("user_vectors", "user_row"), "items": ("item_vectors", "item_row")}


def vector_widths(name: str, signatures: Mapping[str, Signature]) -> dict[str, int]:
    """The width of each input that holds vectors, or -1 if the export does not say."""
    if name not in ("effects", "top"):
        return {}
    return {side: signatures[source].outputs["vectors"].shape[1] for side, (source, _) in _VECTORS.items()}


def check_shapes(name: str, inputs: Arrays, signatures: Mapping[str, Signature]) -> None:
    for side, width in vector_widths(name, signatures).items():
        if width not in (-1, given := inputs[side].shape[1]):
            raise Refusal(f"Input {show(side)} must have {width} numbers a row, not {given}.")
    rows = _RULES.get(name, _batch)(inputs)
    outputs = signatures[name].outputs.values()
    values = rows * sum(abs(math.prod(spec.shape[1:])) for spec in outputs)
    if values > MAX_RESULT_VALUES:
        raise Refusal(
            f"The result would hold {values:,} values, over the limit of {MAX_RESULT_VALUES:,}. "
            "Split the batch."
        )


def _batch(inputs: Arrays) -> int:
    """Each rule checks a signature's inputs, and returns the number of results that they ask for."""
    return _same_length(inputs, [name for name, values in inputs.items() if values.ndim])


def _rank(inputs: Arrays) -> int:
    users, candidates = _same_length(inputs, inputs.keys() - {"item_id"}), len(inputs["item_id"])
    if users not in (1, candidates):  # the row form repeats the user
        raise Refusal(f'Input "user_id" has {users} rows, but rank takes one user for all of "item_id".')
    return candidates


def _effects(inputs: Arrays) -> int:
    for side, (_, name) in _VECTORS.items():
        rows, size = inputs[name], len(inputs[side])
        if ((rows < 0) | (rows >= size)).any():
            raise Refusal(f"Input {show(name)} must hold rows of {show(side)}, from 0 to {size - 1}.")
    return _same_length(inputs, ["user_row", "item_row"])


def _top(inputs: Arrays) -> int:
    users, items, count = len(inputs["users"]), len(inputs["items"]), int(inputs["count"])
    if users * items > MAX_RESULT_VALUES:
        raise Refusal(
            f'"users" and "items" make {users * items:,} pairs, over the limit of {MAX_RESULT_VALUES:,}. '
            "Send fewer users at a time."
        )
    if not 0 <= count <= items:
        raise Refusal(f'Input "count" must be from 0 to the number of "items", {items}, not {count}.')
    return users * count


_RULES = {"rank": _rank, "effects": _effects, "top": _top}


def _same_length(inputs: Arrays, names: Iterable[str]) -> int:
    lengths = {name: len(inputs[name]) for name in names}
    if len(set(lengths.values())) <= 1:
        return max(lengths.values(), default=1)
    first, *others = sorted(lengths, key=lambda name: (name not in ("user_id", "item_id"), name))
    other = next(name for name in others if lengths[name] != lengths[first])
    raise Refusal(
        f"Inputs differ in length: {show(first)} has {lengths[first]} rows "
        f"and {show(other)} has {lengths[other]}."
    )
