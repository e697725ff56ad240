"""The features of users and items, by id, as an export takes them."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from causcf_core.errors import InputError
from causcf_core.features.history import Activity, append_columns, day_keys, split_keys
from causcf_core.records.items import Items
from causcf_core.tables import Versions, take_rows
from causcf_core.tables.times import DAY

_MOST_FINDS = 8


class Found(NamedTuple):
    ids: pa.Array  # one for each distinct version asked for
    features: pa.Table
    row: np.ndarray  # for each id asked for, its place in the two above


class Directory:
    """A table sorted by id and `valid_from`. An id that it lacks has all its features missing."""

    def __init__(
        self, ids: pa.Array | pa.ChunkedArray, valid_from: np.ndarray, features: pa.Table, daily: bool = False
    ) -> None:
        """With `daily`, a time stands for the start of its day, as in the records."""
        self._versions, self._features, self._daily = Versions(ids, valid_from), features, daily
        self.ids = self._versions.ids

    def find(self, ids: pa.Array, times: np.ndarray | None = None) -> Found:
        """The versions in force at those times, or the latest."""
        codes = pc.dictionary_encode(ids)
        distinct, row = codes.dictionary, codes.indices.to_numpy()
        if times is None:
            return Found(distinct, take_rows(self._features, self._versions.rows(distinct)), row)
        versions = self._versions.rows(ids, times // DAY * DAY if self._daily else times)
        keys = row.astype(np.int64) << 32 | (versions + 1)
        _, first, row = np.unique(keys, return_index=True, return_inverse=True)
        return Found(ids.take(first), take_rows(self._features, versions[first]), row)

    def find_in_batches(self, distinct: pa.Array, size: int) -> Iterator[Found]:
        """The latest versions. Each `find` hashes all of the directory's ids, so one serves many batches."""
        step = size * max(1, len(self.ids) // size // _MOST_FINDS)
        for start in range(0, len(distinct), step):
            ids, features, row = self.find(distinct[start : start + step])
            for at in range(0, len(ids), size):
                yield Found(ids[at : at + size], features[at : at + size], row[:size][: len(ids) - at])


class LevelDirectory(Directory):
    """With `item_level`: takes the levels' own values, or the ids of items, which stand for their levels."""

    def __init__(
        self, levels: Items, features: pa.Table, members: pa.Table, level: pa.Array, daily: bool
    ) -> None:
        super().__init__(levels.item_id, levels.valid_from, features, daily)
        self._members, self._level = Versions(members["item_id"], members["valid_from"].to_numpy()), level
        in_a_level = members["item_id"].filter(pc.not_equal(members["item_id"], level))
        self._is_ambiguous = bool(pc.any(pc.is_in(in_a_level, self.ids)).as_py())

    def find(self, ids: pa.Array, times: np.ndarray | None = None) -> Found:
        rows = self._members.rows(ids, times)
        rows = np.where(pc.is_in(ids, self.ids), -1, rows)
        if self._is_ambiguous and (rows >= 0).any():
            raise InputError(
                f"{ids[int(rows.argmax())].as_py()!r} is an item, but some values are both an item's "
                "id and a level, so the two cannot be told apart. "
                "Put the values of item_level in `item_id`."
            )
        return super().find(pc.coalesce(self._level.take(pa.array(rows, mask=rows < 0)), ids), times)


class WithHistory(Directory):
    """Adds the behaviour features that the last `prepare` stored."""

    def __init__(self, listed: Directory, read: Callable[[bool], Activity], names: list[str]) -> None:
        self._listed, self._read, self._names = listed, read, names
        self._activity: dict[bool, Activity] = {}  # by whether only the latest features are wanted
        self.ids = listed.ids

    def find(self, ids: pa.Array, times: np.ndarray | None = None) -> Found:
        (ids, features, row), day = self._listed.find(ids, times), None
        if times is not None:
            keys, row = np.unique(day_keys(row, times // DAY), return_inverse=True)
            version, day = split_keys(keys)
            ids, features = ids.take(version), take_rows(features, version)
        if (latest := times is None) not in self._activity:
            self._activity[latest] = self._read(latest)
        recent = self._activity[latest].features(ids, day)
        return Found(ids, append_columns(features, recent).select(self._names), row)
