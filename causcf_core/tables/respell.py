"""Numbers, dates and ids as spreadsheets and pandas write them in text files, put into plain spelling."""

import functools
from collections.abc import Callable, Mapping

import pyarrow as pa
import pyarrow.compute as pc

from causcf_core.tables.columns import Spelling
from causcf_core.tables.times import to_times
from causcf_core.tables.values import CellError, is_missing

_SAMPLE_ROWS = 5000
_NUMERIC_KINDS = ("number", "whole", "position", "flag", "feature")
_GAP = r"[ '’\x{a0}\x{202f}]"  # noqa: RUF001
_DATE = r"^(\d\d?[-/.]\d\d?[-/.]|\d\d?[- ]\pL{3,9}[- ]|\pL{3,9} \d\d?, )(19|20)\d\d\b|^\d{4}[/.]\d\d?[/.]\d"


def _number(decimal: str) -> str:
    """Matches a number with this decimal mark, and perhaps marks between its thousands."""
    group = rf"(?:[{'.' if decimal == ',' else ','}]|{_GAP})"
    whole = rf"(?:\d*|[1-9]\d{{0,2}}(?:{group}\d{{3}})+)"
    return rf"^[+\x{{2212}}-]?{whole}(?:[{decimal}]\d*)?(?:[eE][+-]?\d+)?$"


def plan_respelling(
    rows: pa.RecordBatch, kinds: Mapping[str, str], delimiter: str, spelling: Spelling
) -> dict[str, Callable[[pa.Array], pa.Array]]:
    """From the first rows of a file, a function for each column that may need one."""
    plan: dict[str, Callable[[pa.Array], pa.Array]] = {}
    shown = {}
    for name, kind in kinds.items():
        if kind in ("time", "list"):
            continue
        cells = pc.unique(rows[name][:_SAMPLE_ROWS])
        cells = cells.filter(~is_missing(cells))
        if kind in ("id", "category") and pc.all(pc.match_substring_regex(cells, r"^-?\d+[.,]0$")).as_py():
            plan[name] = functools.partial(
                pc.replace_substring_regex, pattern=r"^(-?\d+)[.,]0$", replacement=r"\1"
            )
        if kind == "feature" and pc.all(pc.match_substring_regex(cells, _DATE)).as_py():
            plan[name] = functools.partial(_plain_dates, day_first=spelling.day_first)
        elif kind in _NUMERIC_KINDS and _are_numbers(*(fits := _fits(cells))):
            shown[name] = _shown_mark(*fits)

    # Columns that show their decimal mark speak for those that do not.
    marks = set(filter(None, shown.values()))
    common = marks.pop() if len(marks) == 1 else None
    for name in shown:
        mark = spelling.decimal or shown[name] or common
        plan[name] = functools.partial(_plain_numbers, decimal=mark, delimiter=delimiter)
    return plan


def _fits(cells: pa.Array) -> tuple[pa.Array, pa.Array]:
    """Which cells are numbers with a decimal point, and which with a decimal comma."""
    point, comma = (pc.match_substring_regex(cells, _number(mark)) for mark in ".,")
    return point, comma


def _are_numbers(fits_point: pa.Array, fits_comma: pa.Array) -> bool:
    return pc.or_(fits_point, fits_comma).true_count >= 0.9 * len(fits_point)


def _shown_mark(fits_point: pa.Array, fits_comma: pa.Array) -> str | None:
    lead = fits_point.true_count - fits_comma.true_count
    return None if lead == 0 else "." if lead > 0 else ","


def _later_mark(cells: pa.Array, delimiter: str) -> str:
    """For a column whose first rows left the decimal mark open."""
    # Files separated by semicolons come from places that write decimal commas.
    usual, other = (",", ".") if delimiter == ";" else (".", ",")
    if not pc.match_substring(cells, other).true_count:
        return usual
    cells = cells.filter(~is_missing(cells))
    if not _are_numbers(*(fits := _fits(cells))):
        return usual
    doubtful = cells.filter(pc.and_(pc.and_(*fits), pc.match_substring(cells, other)))
    if (mark := _shown_mark(*fits)) is None and len(doubtful):
        raise CellError(
            f"holds {doubtful[0].as_py()!r}, where {other!r} may mark decimals or thousands. "
            'Set logs.decimal to "." or ",".'
        )
    return mark or usual


def _plain_numbers(text: pa.Array, decimal: str | None, delimiter: str) -> pa.Array:
    cells = pc.dictionary_encode(text)
    distinct = cells.dictionary
    decimal = decimal or _later_mark(distinct, delimiter)
    marks = f"[.,]|{_GAP}" if decimal == "," else f",|{_GAP}"
    if not pc.match_substring_regex(distinct, marks).true_count:
        return text
    bare = pc.replace_substring_regex(distinct, rf"[{'.' if decimal == ',' else ','}]|{_GAP}", "")
    fits = pc.match_substring_regex(distinct, _number(decimal))
    return pc.if_else(fits, pc.replace_substring(bare, ",", "."), distinct).take(cells.indices)


def _plain_dates(text: pa.Array, day_first: bool | None) -> pa.Array:
    return pc.coalesce(to_times(text, day_first).cast(pa.timestamp("us")).cast(pa.string()), text)
