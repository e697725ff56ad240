"""`history`: daily sums for users and items, and the versions of each that carry features made from them.

A user's sums are whole within their bucket. An item's are added up over the buckets.
"""

import posixpath
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from causcf_core import files
from causcf_core.features import describe
from causcf_core.features.history import Activity, Side, append_columns, day_keys, split_keys, summed_columns
from causcf_core.records.items import Items
from causcf_core.records.manifest import Features, History
from causcf_core.tables.times import DAY, to_microseconds
from causcf_core.tables.versions import ALWAYS, take_rows
from pipelines.arrays import encode, is_run_start, list_lengths, unnest
from pipelines.catalog import Catalog
from pipelines.context import Context
from pipelines.tally import Tally


@dataclass(frozen=True)
class DaySums:
    """Sums for each code and day that occurs. `+` adds two of them."""

    keys: np.ndarray  # from `day_keys`, sorted
    columns: dict[str, np.ndarray]

    @classmethod
    def of(cls, keys: np.ndarray, **columns: np.ndarray | None) -> Self:
        """A column of `None` counts rows."""
        distinct, row = np.unique(keys, return_inverse=True)
        return cls(distinct, {name: np.bincount(row, values) for name, values in columns.items()})

    def column(self, name: str) -> np.ndarray:
        return self.columns.get(name, np.zeros(len(self.keys)))

    def __add__(self, other: Self) -> Self:
        both = {
            name: np.append(self.column(name), other.column(name)) for name in self.columns | other.columns
        }
        return self.of(np.append(self.keys, other.keys), **both)


def describe_history(tally: Tally, context: Context) -> History:
    """`tally` has seen all the logs. It lists the tables once they have been written."""
    assert context.logs.history
    tables: dict[str, tuple[str, ...]] = {}
    for path in sorted(tally.gathered.get("history files", ())):
        name = posixpath.basename(posixpath.dirname(path))
        tables[name] = (*tables.get(name, ()), path)
    until = min(to_microseconds(context.logs.purchases_until) // DAY, tally.most["logged"] // DAY + 1)
    return History(
        days=context.logs.history.days,
        sessions_from=tally.least["logged"] // DAY,
        purchases_from=tally.least.get("purchase time", until * DAY) // DAY,
        until=until,
        tables=tables,
    )


def sum_bucket(
    bucket: int,
    sessions: pa.Table | None,
    purchases: pa.Table | None,
    history: History,
    context: Context,
    catalog: Catalog,
    tally: Tally,
) -> Activity:
    """Stores these users' sums, and leaves those of their items in `tally`. Unusable sessions count too."""
    chunks = [chunk for table in (sessions, purchases) if table for chunk in table["user_id"].chunks]
    user, user_ids = encode(pa.chunked_array(chunks, pa.string()))
    users = items = DaySums.of(np.empty(0, np.int64))
    if sessions:
        day, lengths = sessions["time"].to_numpy() // DAY, list_lengths(sessions["unit"])
        session = np.repeat(np.arange(len(sessions)), lengths)
        seen = unnest(sessions["position"]) <= sessions["leave"].to_numpy()[session]
        views = np.bincount(session[seen], minlength=len(sessions))
        users = DaySums.of(day_keys(user[: len(sessions)], day), sessions=None, views=views)
        users.columns["active_days"] = np.ones(len(users.keys))
        items = DaySums.of(day_keys(unnest(sessions["unit"])[seen], day[session[seen]]), views=None)
    if purchases:
        time = purchases["time"].to_numpy()
        unit = catalog.unit_codes(catalog.item_codes(purchases["item"].to_numpy()), time)
        spent = {str(context.logs.outcome): purchases["amount"].to_numpy()} if context.has_amounts else {}
        users += DaySums.of(day_keys(user[-len(time) :], time // DAY), purchases=None, **spent)
        known = {name: values[unit >= 0] for name, values in spent.items()}
        items += DaySums.of(day_keys(unit, time // DAY)[unit >= 0], purchases=None, **known)
    tally.gather("item days", items)
    return _store("user", bucket, users, user_ids, history, context, tally)


def _store(
    side: Side, part: int, sums: DaySums, ids: pa.Array, history: History, context: Context, tally: Tally
) -> Activity:
    """Writes the daily sums for `score`, and the latest features for a client of the export."""
    (code, day), outcome = split_keys(sums.keys), context.logs.outcome
    columns = {name: sums.column(name).astype(float) for name in summed_columns(side, outcome)}
    days = pa.table(
        {f"{side}_id": ids.take(code), "day": pa.array(day.astype(np.int32), pa.date32())} | columns
    )
    activity = Activity(side, days, history, outcome)
    latest = append_columns(pa.table({f"{side}_id": ids}), activity.features(ids))
    for name, table in (f"{side}_days", days), (f"{side}s", latest):
        path = posixpath.join(context.workspace.run, "history", name, f"{part:05}.parquet")
        with files.open_atomic(files.join(context.workspace.records, path)) as stream:
            pq.write_table(table, stream)
        tally.gather("history files", (path,))
    return activity


def user_versions(
    sessions: pa.Table, users: pa.Table, user_row: np.ndarray, activity: Activity
) -> tuple[pa.Table, np.ndarray]:
    """`users` with a version for each day on which one came, and each session's row in it."""
    day = sessions["time"].to_numpy() // DAY
    opens = is_run_start(sessions["user"].to_numpy(), user_row, day)
    ids, listed = sessions["user_id"].filter(opens), take_rows(users, user_row[opens])
    valid_from = np.maximum(listed["valid_from"].fill_null(ALWAYS).to_numpy(), day[opens] * DAY)
    own = pa.table({"user_id": ids, "valid_from": valid_from})
    listed = append_columns(own, listed.drop_columns(own.column_names))
    return append_columns(listed, activity.features(ids, day[opens])), np.cumsum(opens) - 1


def version_keys(sessions: pa.Table) -> np.ndarray:
    """For each pair, the row of its item as listed, and its day."""
    day = np.repeat(sessions["time"].to_numpy() // DAY, list_lengths(sessions["item_row"]))
    return day_keys(unnest(sessions["item_row"]), day)


def item_versions(
    items: Items, features: Features, labelled: Tally, history: History, context: Context, catalog: Catalog
) -> tuple[Items, Features, np.ndarray]:
    """`items` with a version for each day on which one was served, and the `version_keys` of its rows.

    Every listed row keeps a version, and every item ends on one with its latest history.
    """
    activity = _store(
        "item", 0, labelled.gathered["item days"], catalog.units.ids, history, context, labelled
    )
    first_day = np.clip(items.valid_from // DAY, history.sessions_from, history.until)
    listed = day_keys(np.arange(len(items)), first_day)
    latest = day_keys(items.current_rows, np.array(history.until))
    arms = labelled.gathered["daily arms"] + DaySums.of(np.append(listed, latest))
    row, day = split_keys(arms.keys)
    pairs = np.column_stack([arms.column(str(level)) for level in range(len(context.logs.levels))])

    ids = items.item_id.take(row)
    recent = activity.features(ids, day)
    numbers = features.numbers + describe(recent.filter(pairs.any(axis=1))).numbers
    features = features.model_copy(update={"numbers": numbers})
    versions = Items.of(
        item_id=ids,
        valid_from=np.where(is_run_start(row), items.valid_from[row], day * DAY),
        arms=pairs,
        features=append_columns(take_rows(items.features, row), recent).select(features.names),
    )
    return versions, features, arms.keys
