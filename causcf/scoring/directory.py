"""The features of users and items, by id, as an export takes them."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from causcf_core import progress
from causcf_core.errors import InputError
from causcf_core.exports import Card
from causcf_core.features import conform
from causcf_core.features.history import (
    Activity,
    Side,
    append_columns,
    day_keys,
    days_in_name,
    feature_names,
    read_activity,
    split_keys,
)
from causcf_core.log_settings import TableName
from causcf_core.records.items import Items, read_items
from causcf_core.records.manifest import Features, read_manifest, read_whole_manifest
from causcf_core.settings import Job
from causcf_core.tables import Versions, open_log, sort_versions, take_rows
from causcf_core.tables.columns import find_header
from causcf_core.tables.times import DAY, to_datetime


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


class _WithHistory(Directory):
    """Adds the behaviour features that the last `prepare` stored."""

    def __init__(self, listed: Directory, read: Callable[[bool], Activity], names: list[str]) -> None:
        self._listed, self._activity, self._names = listed, functools.cache(read), names
        self.ids = listed.ids

    def find(self, ids: pa.Array, times: np.ndarray | None = None) -> Found:
        (ids, features, row), day = self._listed.find(ids, times), None
        if times is not None:
            keys, row = np.unique(day_keys(row, times // DAY), return_inverse=True)
            version, day = split_keys(keys)
            ids, features = ids.take(version), take_rows(features, version)
        recent = self._activity(times is None).features(ids, day)
        return Found(ids, append_columns(features, recent).select(self._names), row)


def read_users(job: Job, card: Card) -> Directory:
    return _with_history(job, "user", card.user_features, functools.partial(_read, job, "users", "user_id"))


def read_catalogue(job: Job, card: Card) -> Directory:
    """Today's items table, so that new items can be scored. With `item_level`, the levels as prepared."""
    if card.item_level:
        read = functools.partial(_read_levels, job, card.item_level)
    else:
        read = functools.partial(_read, job, "items", "item_id")
    return _with_history(job, "item", card.item_features, read)


def _with_history(
    job: Job, side: Side, features: Features, read: Callable[[Features], Directory]
) -> Directory:
    if not job.logs.history:
        return read(features)
    manifest = read_whole_manifest(job.records)
    history, outcome = manifest.history, manifest.outcome
    names = feature_names(side, outcome, history.days) if history else []
    listed = tuple(feature for feature in features.numbers if feature.name not in names)
    directory = read(features.model_copy(update={"numbers": listed}))
    if not history or len(listed) == len(features.numbers):
        return directory
    if side == "user":
        progress.say(
            f"History is as the last `prepare` left it, up to {to_datetime(history.until * DAY):%F} UTC."
        )
    read_days = functools.partial(read_activity, job.records, side, history, outcome)
    return _WithHistory(directory, read_days, features.names)


def _read_levels(job: Job, item_level: str, features: Features) -> Directory:
    manifest = read_manifest(job.records)
    if {manifest.item_level, job.logs.item_level} != {item_level}:
        raise InputError(f"The model was trained with item_level = {item_level!r}. Run `causcf run` again.")
    items = read_items(job.records, manifest)
    members, _ = sort_versions(open_log(job.logs, "items").read(skip_unusable=True), "item_id")
    level = members[find_header(item_level, members.column_names, str(job.logs.items))].combine_chunks()
    return LevelDirectory(items, conform(items.features, features), members, level, manifest.daily)


def _read(job: Job, name: TableName, key: str, features: Features) -> Directory:
    source = open_log(job.logs, name) if getattr(job.logs, name) else None
    absent = [feature for feature in features.names if not source or feature not in source.names]
    if days := next(filter(None, map(days_in_name, absent)), None):
        raise InputError(
            f'The model was trained with history = "{days}d", and the job or its records lack those '
            "features. Restore the [logs] settings and run `causcf prepare`, or run `causcf run` again."
        )
    if source is None:
        if features.names:
            raise InputError(f"The model uses features of {name}, so `{name}` must be set under [logs].")
        return Directory(pa.array([], pa.string()), np.empty(0, np.int64), pa.table({}))
    if absent:
        raise InputError(
            f"{source.location}: no column {absent[0]!r}, which the model was trained on. "
            "Restore it, or run `causcf run` again."
        )
    table, _ = sort_versions(source.read(skip_unusable=True), key)
    daily = bool(job.logs.count_exposures)
    return Directory(table[key], table["valid_from"].to_numpy(), conform(table, features), daily)
