"""Behaviour features: what a user or an item did in the whole UTC days before a given one.

`prepare` and `score` both compute them here, from the same daily sums, so a model gets what it learned from.
"""

import re
from collections.abc import Iterable
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from causcf_core import files
from causcf_core.records.manifest import History, Outcome
from causcf_core.spans import spread_spans
from causcf_core.tables.values import plain
from causcf_core.tables.versions import index_in

Side = Literal["user", "item"]

_FROM_EXPOSURES = {"user": ("sessions", "active_days", "views"), "item": ("views",)}
_LATEST = {"user": {"session": "sessions", "purchase": "purchases"}, "item": {}}
_DAY_BITS = 32
_FIRST_DAY = -(1 << (_DAY_BITS - 1))


def summed_columns(side: Side, outcome: Outcome) -> tuple[str, ...]:
    return (*_FROM_EXPOSURES[side], "purchases", *(() if outcome == "purchase" else (outcome,)))


def feature_names(side: Side, outcome: Outcome, days: int) -> list[str]:
    sums = [f"{side}_{column}_{days}d" for column in summed_columns(side, outcome)]
    return sums + [f"{side}_days_since_{event}" for event in _LATEST[side]]


def days_in_name(name: str) -> int | None:
    """The `days` for which `feature_names` would give this name."""
    match = re.fullmatch(r"(?:user|item)_(?:views|quantity|amount)_(\d+)d", name)
    return int(match[1]) if match else None


def day_keys(code: np.ndarray, day: np.ndarray) -> np.ndarray:
    """One integer that sorts by code and then by day."""
    return code.astype(np.int64) << _DAY_BITS | (day.astype(np.int64) - _FIRST_DAY)


def split_keys(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return keys >> _DAY_BITS, (keys & ((1 << _DAY_BITS) - 1)) + _FIRST_DAY


class Activity:
    """From a table of ids, `day` and the `summed_columns`, in which each id's days are together, in order."""

    def __init__(self, side: Side, table: pa.Table, history: History, outcome: Outcome) -> None:
        encoded = pc.dictionary_encode(plain(table[f"{side}_id"]))
        self.ids, self._day = encoded.dictionary, table["day"].cast(pa.int32()).to_numpy()
        self._keys = day_keys(encoded.indices.to_numpy(), self._day)
        self._sums = {name: table[name].to_numpy() for name in summed_columns(side, outcome)}
        self._side, self._history = side, history
        self.names = feature_names(side, outcome, history.days)

    def features(self, ids: pa.Array | pa.ChunkedArray, day: np.ndarray | None = None) -> pa.Table:
        """For each id on the morning of its day. The default, and the latest, is `History.until`."""
        history, code = self._history, index_in(ids, self.ids)
        day = np.full(len(ids), history.until) if day is None else np.minimum(day, history.until)
        start, end = (np.searchsorted(self._keys, day_keys(code, at)) for at in (day - history.days, day))
        asker, row = spread_spans(start, end)

        columns = []
        for name, sums in self._sums.items():
            first = history.sessions_from if name in _FROM_EXPOSURES[self._side] else history.purchases_from
            # Scaled up where the logs begin, or the first days would pass for quiet ones.
            covered = np.minimum(day - first, history.days)
            total = np.bincount(asker, sums[row], len(ids)) * history.days / np.maximum(covered, 1)
            columns.append(pa.array(total.astype(np.float32), mask=covered <= 0))
        for name in _LATEST[self._side].values():
            since, happened = np.full(len(ids), np.inf), self._sums[name][row] > 0
            np.minimum.at(since, asker[happened], (day[asker] - self._day[row])[happened].astype(float))
            columns.append(pa.array(since.astype(np.float32), mask=np.isinf(since)))
        return pa.table(columns, self.names)


def append_columns(table: pa.Table, more: pa.Table) -> pa.Table:
    return pa.table(table.columns + more.columns, table.column_names + more.column_names)


def read_days(paths: Iterable[str], history: History, latest: bool) -> pa.Table:
    """What `Activity` takes. With `latest`, only the days that the latest features need."""
    parts = []
    for path in paths:
        with files.open_input(path) as source:
            part = pq.ParquetFile(source).read()
        recent = part["day"].cast(pa.int32()).to_numpy() >= history.until - history.days
        parts.append(part.filter(recent) if latest else part)
    return pa.concat_tables(parts)


def no_days(side: Side, outcome: Outcome) -> pa.Table:
    sums = [(name, pa.float64()) for name in summed_columns(side, outcome)]
    return pa.schema([(f"{side}_id", pa.string()), ("day", pa.date32()), *sums]).empty_table()
