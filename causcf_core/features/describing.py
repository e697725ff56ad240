"""Each feature's type, and its vocabulary or scaling, from rows of the training days."""

from collections.abc import Callable, Collection

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from causcf_core.errors import InputError
from causcf_core.features.conforming import to_float32, to_quantities, unreadable
from causcf_core.progress import say
from causcf_core.records.manifest import Features, NumberFeature, TextFeature
from causcf_core.tables import values

MAX_VOCABULARY = 20_000
MAX_LEVELS = 256
_MOST_UNREADABLE = 0.01  # of the cells of a numeric column
_CODE = r"^[+-]?(0\d+|\d{16,})$"
_WITH_UNIT = r"^[+-]?(\p{Sc}\s?[+-]?\d[\d.,]*|\d[\d.,]*[\s\pZ]?[%\p{Sc}])$"
_ACCOUNTING = r"^(\(\d[\d.,]*\)|\d[\d.,]*-)$"
_DATE = r"^\d\d?([/-]\d\d?[/-]|[- ]\pL{3,9}[- ])(\d\d){1,2}\b|^\d\d?\.\d\d?\.\d{4}\b"


def describe(table: pa.Table, untyped: Collection[str] = (), warn: Callable[[str], None] = say) -> Features:
    """Every column of `table` is a feature. The text columns in `untyped` may be numbers or lists."""
    numbers, categories, lists = [], [], []
    for name in table.column_names:
        cells = values.plain(table[name])
        if values.is_text(cells.type) and name in untyped:
            cells = _interpret(name, cells, warn)
        if values.is_list(cells.type):
            lists.append(_describe_list(name, values.to_lists(cells).flatten()))
        elif values.is_text(cells.type):
            categories.append(_describe_text(name, values.to_text(cells)))
        else:
            numbers.append(_describe_number(name, to_float32(to_quantities(cells))))
    return Features(numbers=tuple(numbers), categories=tuple(categories), lists=tuple(lists))


def _interpret(name: str, text: pa.Array, warn: Callable[[str], None]) -> pa.Array:
    """The numbers or lists that a column of a text file stands for, or else the text."""
    filled = text.filter(~values.is_missing(text))
    if not len(filled):
        return text if text.null_count < len(text) else pa.nulls(len(text))
    if values.is_bracketed(filled).false_count == 0:
        return values.to_lists(text)
    if pc.match_substring_regex(filled, _CODE).true_count:
        return text
    numbers = to_quantities(text)
    unread = unreadable(text, numbers)
    if len(unread) <= _MOST_UNREADABLE * len(filled):
        return numbers
    if len(dates := unread.filter(pc.match_substring_regex(unread, _DATE))) > len(filled) / 2:
        warn(
            f"Feature {name!r} is read as categories, although it holds {dates[0].as_py()[:40]!r}. "
            "If those are dates, write them as 2026-03-01."
        )
    elif (
        len(unread) - pc.match_substring_regex(unread, f"{_WITH_UNIT}|{_ACCOUNTING}").true_count
        < len(filled) / 2
    ):
        warn(
            f"Feature {name!r} is read as categories, because of text such as {unread[0].as_py()[:40]!r}. "
            "If it is numeric, leave only numbers and empty cells in it."
        )
    return text


def _describe_text(name: str, cells: pa.Array) -> TextFeature:
    counts = pa.Table.from_struct_array(pc.value_counts(cells.drop_null()))
    ranked = counts.sort_by([("counts", "descending"), ("values", "ascending")])["values"]
    return TextFeature(
        name=name, vocabulary=tuple(ranked[:MAX_VOCABULARY].to_pylist()), capped=len(ranked) > MAX_VOCABULARY
    )


def _describe_list(name: str, tokens: pa.Array) -> TextFeature:
    fractions = tokens.filter(pc.match_substring_regex(tokens, r"^-?\d\.\d{4,}(e-\d+)?$"))
    if len(fractions) > len(tokens) / 2:
        raise InputError(
            f"Feature {name!r} holds lists of numbers such as {fractions[0].as_py()}, but the values of a "
            "list are categories. Give each number a column of its own, or list the feature in logs.ignore."
        )
    return _describe_text(name, tokens)


def _describe_number(name: str, cells: pa.Array) -> NumberFeature:
    # Sorted, so that rounding in the sums does not depend on the order of the rows.
    known = np.sort(cells.drop_null().to_numpy()).astype(np.float64)
    if not len(known):
        return NumberFeature(name=name, missing_share=1.0)
    distinct = known[np.append(True, known[1:] != known[:-1])]
    are_codes = len(distinct) <= MAX_LEVELS and bool((distinct == np.floor(distinct)).all())
    logged = np.sign(known) * np.log1p(np.abs(known))
    log = bool((skew := _skew(known)) > 2 and _skew(logged) < skew / 2)
    scaled = logged if log else known
    return NumberFeature(
        name=name,
        log=log,
        mean=scaled.mean(),
        std=scaled.std() if len(distinct) > 1 else 1.0,
        missing_share=cells.null_count / len(cells),
        levels=tuple(distinct.tolist()) if are_codes else (),
    )


def _skew(numbers: np.ndarray) -> float:
    centred = numbers - numbers.mean()
    squares = centred * centred
    spread = squares.mean() ** 1.5
    return abs((squares * centred).mean()) / spread if spread else 0.0
