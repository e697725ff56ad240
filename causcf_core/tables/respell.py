"""Numbers, dates and ids as spreadsheets and pandas write them in text files, put into plain spelling."""

import functools
from collections.abc import Callable, Mapping

import pyarrow as pa
import pyarrow.compute as pc

from causcf_core.errors import InputError
from causcf_core.tables.columns import Spelling
from causcf_core.tables.times import to_times
from causcf_core.tables.values import is_missing

_SAMPLE_ROWS = 5000
_NUMERIC_KINDS = ("number", "whole", "position", "flag", "feature")
_GAP = r"[ '’\x{a0}\x{202f}]"  # noqa: RUF001
_ROUNDED_ID = r"^\d(?:[.,]\d+)?[eE]\+\d\d$"
_DATE = r"^(\d\d?[-/.]\d\d?[-/.]|\d\d?[- ]\pL{3,9}[- ]|\pL{3,9} \d\d?, )(19|20)\d\d\b|^\d{4}[/.]\d\d?[/.]\d"


def _number(decimal: str) -> str:
    """Matches a number with this decimal mark, and perhaps marks between its thousands."""
    group = rf"(?:[{'.' if decimal == ',' else ','}]|{_GAP})"
    whole = rf"(?:\d*|[1-9]\d{{0,2}}(?:{group}\d{{3}})+)"
    return rf"^[+-]?{whole}(?:[{decimal}]\d*)?(?:[eE][+-]?\d+)?$"


def plan_respelling(
    rows: pa.RecordBatch, kinds: Mapping[str, str], delimiter: str, spelling: Spelling, path: str
) -> dict[str, Callable[[pa.Array], pa.Array]]:
    """From the first rows of a file, a function for each column that may need one."""
    plan: dict[str, Callable[[pa.Array], pa.Array]] = {}
    numeric = {}
    for name, kind in kinds.items():
        cells = pc.unique(rows[name][:_SAMPLE_ROWS])
        cells = cells.filter(~is_missing(cells))
        if kind == "id" and len(rounded := cells.filter(pc.match_substring_regex(cells, _ROUNDED_ID))):
            raise InputError(
                f"{path}: column {name!r} holds ids such as {rounded[0].as_py()!r}, which were saved as "
                "numbers and have lost digits. Export them again as text."
            )
        if kind in ("id", "category") and pc.all(pc.match_substring_regex(cells, r"^-?\d+[.,]0$")).as_py():
            plan[name] = functools.partial(
                pc.replace_substring_regex, pattern=r"^(-?\d+)[.,]0$", replacement=r"\1"
            )
        if kind == "feature" and pc.all(pc.match_substring_regex(cells, _DATE)).as_py():
            plan[name] = functools.partial(_plain_dates, day_first=spelling.day_first)
        elif kind in _NUMERIC_KINDS:
            point, comma = (pc.match_substring_regex(cells, _number(mark)) for mark in ".,")
            if pc.or_(point, comma).true_count >= 0.9 * len(cells):
                numeric[name] = cells, point, comma

    # Columns that show their decimal mark speak for those that do not.
    shown = {name: _shown_mark(point, comma) for name, (_, point, comma) in numeric.items()}
    marks = set(filter(None, shown.values()))
    common = marks.pop() if len(marks) == 1 else None
    for name, (cells, point, comma) in numeric.items():
        mark = spelling.decimal or shown[name] or common
        if mark is None:
            # Files separated by semicolons come from places that write decimal commas.
            mark, other = (",", ".") if delimiter == ";" else (".", ",")
            doubtful = cells.filter(pc.and_(pc.and_(point, comma), pc.match_substring(cells, other)))
            if len(doubtful):
                raise InputError(
                    f"{path}: column {name!r} holds {doubtful[0].as_py()!r}, where {other!r} may mark "
                    'decimals or thousands. Set logs.decimal to "." or ",".'
                )
        plan[name] = functools.partial(_plain_numbers, decimal=mark)
    return plan


def _shown_mark(fits_point: pa.Array, fits_comma: pa.Array) -> str | None:
    lead = fits_point.true_count - fits_comma.true_count
    return None if lead == 0 else "." if lead > 0 else ","


def _plain_numbers(text: pa.Array, decimal: str) -> pa.Array:
    cells = pc.dictionary_encode(text)
    distinct = cells.dictionary
    marks = f"[.,]|{_GAP}" if decimal == "," else f",|{_GAP}"
    if not pc.match_substring_regex(distinct, marks).true_count:
        return text
    bare = pc.replace_substring_regex(distinct, rf"[{'.' if decimal == ',' else ','}]|{_GAP}", "")
    fits = pc.match_substring_regex(distinct, _number(decimal))
    return pc.if_else(fits, pc.replace_substring(bare, ",", "."), distinct).take(cells.indices)


def _plain_dates(text: pa.Array, day_first: bool | None) -> pa.Array:
    return pc.coalesce(to_times(text, day_first).cast(pa.timestamp("us")).cast(pa.string()), text)
