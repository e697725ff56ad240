"""`item_level`: the levels that items belong to over time, and features for them."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from causcf_core.tables.values import TEXT_LIST, plain
from causcf_core.tables.versions import ALWAYS, LATEST, Versions, index_in
from pipelines.arrays import is_run_start, to_offsets

# A level changes whenever any of its items does, which could give it a version for each of them.
_MOST_SNAPSHOTS = 64
_MOST_LIST_VALUES = 32


class Levels:
    def __init__(self, items: Versions, level_of_row: pa.Array, first_session: int) -> None:
        names = pc.coalesce(level_of_row, _own_names(items.ids.take(items.codes), level_of_row))
        ids = pc.unique(names).sort()
        self.unit_of_row = index_in(names, ids)
        self._unit_count = len(ids)

        # What was in force at the first session counts as having always been.
        self._start = np.where(items.valid_from <= first_session, ALWAYS, items.valid_from)
        is_last = np.roll(is_run_start(items.codes), -1)
        self._end = np.where(is_last, LATEST, np.roll(self._start, -1))
        changes = np.unique(np.append(self._start, ALWAYS))
        self._times = changes[
            np.unique(np.linspace(0, len(changes) - 1, _MOST_SNAPSHOTS).round().astype(int))
        ]

        changed = [np.flatnonzero(units) for units, _ in self._snapshots()]
        units, times = np.concatenate(changed), np.repeat(self._times, [len(units) for units in changed])
        self._order = np.lexsort((times, units))
        self.versions = Versions(ids.take(units[self._order]), times[self._order])

    def _snapshots(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """For each time, masks of the units that changed, and of the item rows that then make them up."""
        before = None
        for time in self._times:
            active = (self._start <= time) & (time < self._end)
            changed = np.full(self._unit_count, before is None)
            if before is not None:
                changed[self.unit_of_row[active != before]] = True
            yield changed, active & changed[self.unit_of_row]
            before = active

    def members_of(self, versions: np.ndarray) -> np.ndarray:
        """A mask of the item rows that make up the versions in the given mask."""
        members = np.zeros(len(self.unit_of_row), bool)
        for time, (_, rows) in zip(self._times, self._snapshots(), strict=True):
            units = self.versions.codes[versions & (self.versions.valid_from == time)]
            members |= rows & np.isin(self.unit_of_row, units)
        return members

    def aggregate(self, features: pa.Table) -> pa.Table:
        """For each version: its items' mean of a number, commonest category, and commonest list values."""
        parts = []
        for changed, rows in self._snapshots():
            group = (np.cumsum(changed) - 1)[self.unit_of_row[rows]]
            columns = [
                _summarise(plain(column), group, changed.sum()) for column in features.filter(rows).columns
            ]
            parts.append(pa.table(columns, features.column_names))
        return pa.concat_tables(parts).take(self._order)


def _own_names(item_ids: pa.Array, levels: pa.Array) -> pa.Array:
    """An item with no level stands for itself, under a name that no level has."""
    taken = pc.unique(levels.drop_null())
    while (clashes := pc.is_in(item_ids, taken)).true_count:
        item_ids = pc.if_else(clashes, pc.binary_join_element_wise("item:", item_ids, ""), item_ids)
    return item_ids


def _summarise(cells: pa.Array, group: np.ndarray, count: int) -> pa.Array:
    if cells.type == TEXT_LIST:
        owners = group[pc.list_parent_indices(cells).to_numpy()]
        return _commonest(cells.flatten(), owners, count, _MOST_LIST_VALUES)
    known, group = cells.drop_null(), group[cells.is_valid().to_numpy(zero_copy_only=False)]
    if cells.type == pa.string():
        return pc.list_element(_commonest(known, group, count, 1), 0)
    sizes = np.bincount(group, minlength=count)
    means = np.bincount(group, known.to_numpy(), count) / np.maximum(sizes, 1)
    return pa.array(means.astype(np.float32), mask=sizes == 0)


def _commonest(values: pa.Array, group: np.ndarray, count: int, most: int) -> pa.Array:
    """For each group, its commonest values, with ties in alphabetical order; null if it has none."""
    counts = (
        pa.table({"group": group, "value": values})
        .group_by(["group", "value"])
        .aggregate([([], "count_all")])
    )
    counts = counts.sort_by([("group", "ascending"), ("count_all", "descending"), ("value", "ascending")])
    owners = counts["group"].to_numpy()
    sizes = np.bincount(owners, minlength=count)
    kept = np.arange(len(owners)) - to_offsets(sizes)[owners] < most
    offsets = to_offsets(np.minimum(sizes, most)).astype(np.int32)
    return pa.ListArray.from_arrays(offsets, plain(counts["value"]).filter(kept), mask=pa.array(sizes == 0))
