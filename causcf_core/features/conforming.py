"""Raw feature columns as float32, string and list<string>, with null for missing."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from causcf_core.errors import InputError
from causcf_core.progress import say
from causcf_core.records.manifest import Features
from causcf_core.tables import values
from causcf_core.tables.columns import find_header
from causcf_core.tables.times import DAY, to_times

_PLACE = "features"


def conform(table: pa.Table, features: Features, warn: Callable[[str], None] = say) -> pa.Table:
    """The columns of `features`, in order. Other text in a numeric column is missing, with a warning."""

    def cells(name: str) -> pa.Array:
        header = find_header(name, table.column_names, _PLACE)
        if header is None:
            raise InputError(f"The feature {name!r} is missing. The columns are {table.column_names[:12]}.")
        return values.plain(table[header])

    def numbers(raw: pa.Array) -> pa.Array:
        read = to_quantities(raw)
        if read.null_count > raw.null_count and len(unread := unreadable(raw, read)):
            warn(f"Feature {name!r} is numeric, so text such as {unread[0].as_py()[:40]!r} is missing.")
        return to_float32(read)

    columns = []
    groups = (
        (features.numbers, numbers),
        (features.categories, values.to_text),
        (features.lists, values.to_lists),
    )
    for group, convert in groups:
        for name in (feature.name for feature in group):
            with values.in_column(_PLACE, name):
                columns.append(convert(cells(name)))
    return pa.table(columns, features.names)


def to_quantities(cells: pa.Array) -> pa.Array:
    """float64. Dates are days since 1970; durations and times of day are seconds."""
    if pa.types.is_timestamp(cells.type) or pa.types.is_date(cells.type):
        return _days(cells)
    if pa.types.is_duration(cells.type) or pa.types.is_time(cells.type):
        ticks = cells.view(pa.int32() if cells.type.bit_width == 32 else pa.int64())
        return pc.divide(values.to_numbers(ticks), 1000.0 ** ["s", "ms", "us", "ns"].index(cells.type.unit))
    numbers = values.to_numbers(cells)
    if values.is_text(cells.type) and numbers.null_count > cells.null_count:
        is_date = pc.match_substring_regex(cells, r"^\d{4}-\d\d-\d\d")
        if is_date.true_count:
            return pc.coalesce(numbers, _days(values.keep_where(is_date, cells)))
    return numbers


def unreadable(text: pa.Array, numbers: pa.Array) -> pa.Array:
    """The cells that hold something, but gave no number."""
    return text.filter(values.to_mask(numbers.is_null()) & ~values.is_missing(text))


def to_float32(numbers: pa.Array) -> pa.Array:
    with np.errstate(over="ignore"):
        narrow = numbers.to_numpy(zero_copy_only=False).astype(np.float32)
    return pa.array(narrow, mask=~np.isfinite(narrow))


def _days(cells: pa.Array) -> pa.Array:
    return pc.divide(values.to_numbers(to_times(cells)), float(DAY))
