"""Where the features that an export needs come from. Opening an origin checks it, and reads no row."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
import pyarrow as pa

from causcf.scoring.directory import Directory, LevelDirectory, WithHistory
from causcf_core import files, progress
from causcf_core.errors import InputError
from causcf_core.exports import Card
from causcf_core.features import conform
from causcf_core.features.history import Activity, Side, days_in_name, feature_names, no_days, read_days
from causcf_core.log_settings import TableName
from causcf_core.records.items import read_items
from causcf_core.records.manifest import Features, History, Outcome, read_manifest, read_whole_manifest
from causcf_core.settings import Job
from causcf_core.tables import Source, open_log, sort_versions
from causcf_core.tables.columns import find_header
from causcf_core.tables.times import DAY, to_datetime

_TABLES: dict[Side, TableName] = {"user": "users", "item": "items"}


@dataclass(frozen=True)
class Origin:
    """The users or items table as it is today, and the history that the last `prepare` stored."""

    job: Job
    side: Side
    names: list[str]  # of all features
    listed: Features  # those that the table holds
    source: Source | None = None
    history: History | None = None
    outcome: Outcome = "purchase"

    @classmethod
    def open(cls, job: Job, side: Side, features: Features) -> Self:
        origin = cls.without_table(job, side, features)
        return dataclasses.replace(origin, source=_open_table(job, _TABLES[side], origin.listed))

    @classmethod
    def without_table(cls, job: Job, side: Side, features: Features) -> Self:
        origin = cls(job, side, features.names, features)
        if not job.logs.history:
            return origin
        manifest = read_whole_manifest(job.records)
        history, outcome = manifest.history, manifest.outcome
        names = feature_names(side, outcome, history.days) if history else []
        numbers = tuple(feature for feature in features.numbers if feature.name not in names)
        if not history or len(numbers) == len(features.numbers):
            return origin
        if side == "user":
            progress.say(
                f"History is as the last `prepare` left it, up to {to_datetime(history.until * DAY):%F} UTC."
            )
        listed = features.model_copy(update={"numbers": numbers})
        return dataclasses.replace(origin, listed=listed, history=history, outcome=outcome)

    def read(self) -> Directory:
        return self.with_history(self._directory(self.source and self.source.read(skip_unusable=True)))

    def part(self, listed: pa.Table | None, days: pa.Table | None) -> Directory:
        """From some ids' rows of `source` and of `day_files`."""
        return self.with_history(self._directory(listed), lambda _: days or no_days(self.side, self.outcome))

    def with_history(self, listed: Directory, days: Callable[[bool], pa.Table] | None = None) -> Directory:
        if not (history := self.history):
            return listed
        read = days or partial(read_days, self.day_files, history)
        return WithHistory(
            listed, lambda latest: Activity(self.side, read(latest), history, self.outcome), self.names
        )

    @property
    def day_files(self) -> list[str]:
        paths = self.history.tables[f"{self.side}_days"] if self.history else ()
        return [files.join(self.job.records, path) for path in paths]

    def _directory(self, rows: pa.Table | None) -> Directory:
        if self.source is None:
            return Directory(pa.array([], pa.string()), np.empty(0, np.int64), pa.table({}))
        key = f"{self.side}_id"
        if rows is None:
            rows = pa.schema([(key, pa.string()), *self.source.features]).empty_table()
        table, _ = sort_versions(rows, key)
        daily = bool(self.job.logs.count_exposures)
        return Directory(table[key], table["valid_from"].to_numpy(), conform(table, self.listed), daily)


def read_catalogue(job: Job, card: Card) -> Directory:
    """Today's items table, so that new items can be scored. With `item_level`, the levels as prepared."""
    if not card.item_level:
        return Origin.open(job, "item", card.item_features).read()
    origin, manifest = Origin.without_table(job, "item", card.item_features), read_manifest(job.records)
    if {manifest.item_level, job.logs.item_level} != {card.item_level}:
        raise InputError(
            f"The model was trained with item_level = {card.item_level!r}. Run `causcf run` again."
        )
    items = read_items(job.records, manifest)
    members, _ = sort_versions(open_log(job.logs, "items").read(skip_unusable=True), "item_id")
    level = members[find_header(card.item_level, members.column_names, str(job.logs.items))].combine_chunks()
    features = conform(items.features, origin.listed)
    return origin.with_history(LevelDirectory(items, features, members, level, manifest.daily))


def _open_table(job: Job, name: TableName, features: Features) -> Source | None:
    source = open_log(job.logs, name) if getattr(job.logs, name) else None
    absent = [feature for feature in features.names if not source or feature not in source.names]
    if days := next(filter(None, map(days_in_name, absent)), None):
        raise InputError(
            f'The model was trained with history = "{days}d", and the job or its records lack those '
            "features. Restore the [logs] settings and run `causcf prepare`, or run `causcf run` again."
        )
    if source is None and features.names:
        raise InputError(f"The model uses features of {name}, so `{name}` must be set under [logs].")
    if source and absent:
        raise InputError(
            f"{source.location}: no column {absent[0]!r}, which the model was trained on. "
            "Restore it, or run `causcf run` again."
        )
    return source
