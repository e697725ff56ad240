"""Tables with several rows for one id, each in force from its `valid_from`."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from causcf_core.tables.values import TEXT_LIST, plain, to_mask

ALWAYS = np.iinfo(np.int64).min
LATEST = np.iinfo(np.int64).max


def latest_rows(keys: np.ndarray, times: np.ndarray, wanted: np.ndarray, until: np.ndarray) -> np.ndarray:
    """For each wanted key, its last row whose time is at most `until`, or -1. Rows are sorted by both."""
    if not len(keys):
        return np.full(len(wanted), -1)
    rows = np.searchsorted(keys, wanted, "right") - 1
    rows[keys[rows] != wanted] = -1
    late = np.flatnonzero((rows >= 0) & (times[rows] > until))
    first, limit = np.searchsorted(keys, wanted[late]), until[late]
    # Bisects all of them in step: `low` is never too late, and `high` always is.
    low, high = first - 1, rows[late]
    unsettled = np.flatnonzero(high - low > 1)
    while len(unsettled):
        middle = (low[unsettled] + high[unsettled]) >> 1
        in_time = times[middle] <= limit[unsettled]
        low[unsettled[in_time]] = middle[in_time]
        high[unsettled[~in_time]] = middle[~in_time]
        unsettled = unsettled[high[unsettled] - low[unsettled] > 1]
    rows[late] = np.where(low >= first, low, -1)
    return rows


def index_in(ids: pa.Array | pa.ChunkedArray, known: pa.Array) -> np.ndarray:
    """Where each id is in `known`, or -1."""
    return pc.index_in(ids, known).fill_null(-1).to_numpy()


class Versions:
    """The as-of lookup into a table that is sorted by id and then by `valid_from`."""

    def __init__(self, ids: pa.Array | pa.ChunkedArray, valid_from: np.ndarray) -> None:
        encoded = pc.dictionary_encode(plain(ids))
        self.ids = encoded.dictionary  # distinct, in order
        self.codes = encoded.indices.to_numpy()  # for each row, its place in `ids`
        self.valid_from = valid_from
        self._is_timeless = len(self.ids) == len(valid_from) and bool((valid_from == ALWAYS).all())

    def rows(self, ids: pa.Array | pa.ChunkedArray, times: np.ndarray | None = None) -> np.ndarray:
        """For each id, the row in force at its time (default: the latest), or -1."""
        return self.rows_of_codes(
            index_in(ids, self.ids), np.full(len(ids), LATEST) if times is None else times
        )

    def rows_of_codes(self, codes: np.ndarray, times: np.ndarray) -> np.ndarray:
        return codes if self._is_timeless else latest_rows(self.codes, self.valid_from, codes, times)


def take_rows(table: pa.Table, rows: np.ndarray) -> pa.Table:
    """Those rows, with nulls for -1."""
    return table.take(pa.array(rows, mask=rows < 0)) if table.num_columns else table


def sort_versions(table: pa.Table, key: str) -> tuple[pa.Table, pa.Table]:
    """One row for each id and `valid_from`, sorted by them; and the rows that disagree about one."""
    if "valid_from" not in table.column_names:
        table = table.append_column("valid_from", pa.nulls(len(table), pa.int64()))
    place = table.column_names.index("valid_from")
    table = table.set_column(place, "valid_from", table["valid_from"].fill_null(ALWAYS))
    table = table.take(
        pc.sort_indices(
            table.select([key, "valid_from"]).rename_columns(["id", "time"]),
            [("id", "ascending"), ("time", "ascending")],
        )
    )
    later = np.arange(1, len(table))
    repeats = later[_equals_previous(table.select([key, "valid_from"]), later)]
    if not len(repeats):
        return table, table.slice(0, 0)
    is_first = np.ones(len(table), bool)
    is_first[repeats] = False
    version = np.cumsum(is_first)
    conflicts = np.isin(version, version[repeats[~_equals_previous(table, repeats)]])
    return table.filter(is_first & ~conflicts), table.filter(conflicts)


def _equals_previous(table: pa.Table, rows: np.ndarray) -> np.ndarray:
    equal = np.ones(len(rows), bool)
    for column in table.columns:
        if column.null_count == len(column):
            continue
        cells = plain(pc.binary_join(column, "\0") if column.type == TEXT_LIST else column)
        this, previous = cells.take(rows), cells.take(rows - 1)
        both_missing = pc.and_(this.is_null(nan_is_null=True), previous.is_null(nan_is_null=True))
        equal &= to_mask(pc.equal(this, previous)) | to_mask(both_missing)
    return equal
