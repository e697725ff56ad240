"""`controls`: the items that controls are drawn from, and from when each was on offer."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa

from causcf_core.tables.values import single
from causcf_core.tables.versions import ALWAYS, LATEST, Versions, index_in
from pipelines.arrays import encode, hash_ids


@dataclass(frozen=True)
class Appearances:
    """When each item was first seen or bought. `+` joins two of them."""

    ids: pa.Array
    first: np.ndarray

    @classmethod
    def in_rows(cls, rows: pa.Table) -> Self:
        item = single(rows["item_id"])
        first = _least(item.indices.to_numpy(), rows["timestamp"].to_numpy(), len(item.dictionary))
        return cls._distinct(item.dictionary.filter(first < LATEST), first[first < LATEST])

    @classmethod
    def _distinct(cls, ids: pa.Array, times: np.ndarray) -> Self:
        code, distinct = encode(ids)
        return cls(distinct, _least(code, times, len(distinct)))

    def __add__(self, other: Self) -> Self:
        return self._distinct(pa.concat_arrays([self.ids, other.ids]), np.append(self.first, other.first))

    def of(self, ids: pa.Array) -> np.ndarray:
        return np.append(self.first, LATEST)[index_in(ids, self.ids)]


@dataclass(frozen=True)
class Pool:
    """Units in the order in which they came on offer, so that those of any session are the first so many."""

    unit: np.ndarray
    since: np.ndarray  # of each of `unit`
    place: np.ndarray  # of each unit in `unit`

    @classmethod
    def of(cls, unit_ids: pa.Array, unit_of_row: np.ndarray, row_since: np.ndarray) -> Self:
        since = _least(unit_of_row, row_since, len(unit_ids))
        # Shuffled, since draws are evenly spaced and neighbouring ids are often alike.
        unit = np.lexsort((hash_ids(unit_ids), since)).astype(np.int32)
        return cls(unit, since[unit], np.argsort(unit))


def offered_since(items: Versions, unlisted: pa.Array, appearances: Appearances) -> np.ndarray:
    """For each row of `items`. The ids in `unlisted` begin with a blank row that the items table lacks.

    An item is on offer from its first `valid_from`, unless the logs show it earlier.
    """
    since = items.valid_from.copy()
    blank = np.searchsorted(items.codes, index_in(unlisted, items.ids))
    listed_later = np.append(items.codes, -1)[blank + 1] == items.codes[blank]
    launch, appeared = np.append(since, ALWAYS)[blank + 1], appearances.of(unlisted)
    since[blank] = np.where(listed_later, np.where(appeared < launch, appeared, LATEST), ALWAYS)
    return since


def _least(code: np.ndarray, times: np.ndarray, count: int) -> np.ndarray:
    least = np.full(count, LATEST)
    np.minimum.at(least, code, times)
    return least
