"""Step 4: for each bucket of users, join their sessions with their purchases and their features."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa

from causcf_core.records.manifest import SPLITS
from causcf_core.tables.versions import LATEST, Versions, index_in, latest_rows, take_rows
from pipelines import spill
from pipelines.arrays import (
    distinct_rows,
    encode,
    hash_ids,
    is_run_start,
    list_lengths,
    nest,
    to_offsets,
    unnest,
)
from pipelines.catalog import Catalog
from pipelines.context import Context
from pipelines.days import Days
from pipelines.sessions import NO_LEAVE, is_complete
from pipelines.tally import Tally

FLAGS = ("treatment", "outcome", "bought_before", "seen_elsewhere")  # one bit each, from the lowest

_TRAIN, _VALIDATION, _TEST = range(len(SPLITS))
_VALIDATION_ONE_IN = 10


@dataclass(frozen=True)
class Labelled:
    """The spill files of one bucket of users."""

    sessions: str
    users: str


@dataclass(frozen=True)
class Sample:
    """The users of the training days that come first in a fixed random order, however they are bucketed."""

    ranks: np.ndarray
    features: pa.Table
    limit: int

    def __add__(self, other: "Sample") -> "Sample":
        ranks = np.append(self.ranks, other.ranks)
        first = np.argsort(ranks)[: self.limit]
        return Sample(ranks[first], pa.concat_tables([self.features, other.features]).take(first), self.limit)


def label_sessions(
    bucket: int, slices: list[spill.Slice], tally: Tally, context: Context, catalog: Catalog, days: Days
) -> list[tuple[int, Labelled]]:
    users = spill.gather(slices, "users")
    if users is None:
        users = context.no_versions("users")
    users = context.sort_versions("users", f"joined-{bucket}", users, tally)
    sessions = spill.gather(slices, "sessions")
    if sessions is None:
        return []
    sessions = _label_pairs(sessions, spill.gather(slices, "purchases"), context, catalog, tally)
    if not len(sessions):
        return []

    time, rank = sessions["time"].to_numpy(), hash_ids(sessions["session_id"])
    split = np.where(time >= days.test_from, _TEST, np.where(rank % _VALIDATION_ONE_IN, _TRAIN, _VALIDATION))
    user_row = Versions(users["user_id"], users["valid_from"].to_numpy()).rows(sessions["user_id"], time)
    for name, column in (("rank", rank), ("split", split), ("user_row", user_row)):
        sessions = sessions.append_column(name, pa.array(column))

    tally.sums["usable", "with user row"] += int((user_row >= 0).sum())
    tally.gather("arms", _count_arms(sessions, catalog, tally))
    if context.features.get("users"):
        tally.gather("sample", _sample_users(sessions, users, context))
    path = context.workspace.scratch("labelled", str(bucket))
    return [(bucket, Labelled(spill.save(path, sessions), spill.save(f"{path}-users", users)))]


def _label_pairs(
    sessions: pa.Table, purchases: pa.Table | None, context: Context, catalog: Catalog, tally: Tally
) -> pa.Table:
    """The usable sessions, by user and time, with each pair's item row and flags."""
    user, user_ids = encode(sessions["user_id"])
    # In this order, the searches below stay within one user's stretch of memory.
    order = np.lexsort((sessions["time"].to_numpy(), user))
    sessions, user = sessions.take(order), user[order].astype(np.int64)
    session_time, leave = sessions["time"].to_numpy(), sessions["leave"].to_numpy()
    lengths, unit = list_lengths(sessions["unit"]), unnest(sessions["unit"])
    units, window = len(catalog.units.ids), context.window

    key = np.repeat(user * units, lengths) + unit
    time = np.repeat(session_time, lengths)
    treated = unnest(sessions["position"]) <= np.repeat(leave, lengths)
    flags = treated.astype(np.uint8)

    bought = _purchase_events(purchases, user_ids, catalog)
    # Few pairs are ever bought, so only those are searched by time.
    ever = np.flatnonzero(index_in(pa.array(key), pa.array(bought[0])) >= 0)
    for name, start in (("outcome", time[ever]), ("bought_before", time[ever] - window)):
        flags[ever[_any_event(*bought, key[ever], start, start + window)]] |= 1 << FLAGS.index(name)

    session_of_pair = np.repeat(np.arange(len(sessions), dtype=np.int32), lengths)
    seen_key, seen_in = distinct_rows(key[treated], session_of_pair[treated])
    unseen = np.flatnonzero(~treated)
    elsewhere = _any_event(
        seen_key, session_time[seen_in], key[unseen], time[unseen] - window + 1, time[unseen] + window
    )
    flags[unseen[elsewhere]] |= 1 << FLAGS.index("seen_elsewhere")

    offsets = to_offsets(lengths)
    complete, has_leave = is_complete(session_time, context), leave != NO_LEAVE
    purchased = np.bincount(session_of_pair[ever], read_flag(flags[ever], "outcome"), len(sessions)).astype(
        np.int64
    )
    for name, chosen in (
        ("with_leave_row", complete & has_leave),
        ("without_leave_row", complete & ~has_leave),
    ):
        _count_buying(name, lengths[chosen], purchased[chosen], tally)
    tally.note("pair ids", (user_ids[0].as_py(), catalog.units.ids[int(unit[0])].as_py()))

    item_row = catalog.units.rows_of_codes(unit, time).astype(np.int32, copy=False)
    sessions = sessions.drop_columns("unit").append_column("user", pa.array(user))
    sessions = sessions.append_column("item_row", nest(offsets, item_row)).append_column(
        "flags", nest(offsets, flags)
    )
    return sessions.filter(complete & has_leave)


def read_flag(flags: np.ndarray, name: str) -> np.ndarray:
    return (flags >> FLAGS.index(name)) & 1


def _purchase_events(
    purchases: pa.Table | None, user_ids: pa.Array, catalog: Catalog
) -> tuple[np.ndarray, np.ndarray]:
    """The keys and times of the purchases that could match a pair, sorted."""
    if purchases is None:
        return np.empty(0, np.int64), np.empty(0, np.int64)
    user, time = index_in(purchases["user_id"], user_ids), purchases["time"].to_numpy()
    unit = catalog.unit_codes(catalog.item_codes(purchases["item"].to_numpy()), time)
    known = (user >= 0) & (unit >= 0)
    key, time = user[known].astype(np.int64) * len(catalog.units.ids) + unit[known], time[known]
    order = np.lexsort((time, key))
    return key[order], time[order]


def _any_event(
    keys: np.ndarray, times: np.ndarray, wanted: np.ndarray, start: np.ndarray, end: np.ndarray
) -> np.ndarray:
    """Whether each wanted key has an event at or after `start` and before `end`."""
    rows = latest_rows(keys, times, wanted, end - 1)
    return (rows >= 0) & (times[rows] >= start) if len(keys) else rows >= 0


def _count_buying(name: str, pairs: np.ndarray, purchased: np.ndarray, tally: Tally) -> None:
    sums = {
        "sessions": len(pairs),
        "pairs": pairs.sum(),
        "purchased": purchased.sum(),
        "pairs_squared": pairs @ pairs,
        "purchased_squared": purchased @ purchased,
        "pairs_by_purchased": pairs @ purchased,
    }
    tally.sums.update({(name, field): int(value) for field, value in sums.items()})


def _count_arms(sessions: pa.Table, catalog: Catalog, tally: Tally) -> np.ndarray:
    """For each item row, its control and treated pairs on the training days."""
    split, lengths = sessions["split"].to_numpy(), list_lengths(sessions["flags"])
    tally.sums["train", "pairs"] += int(lengths[split == _TRAIN].sum())
    position = unnest(sessions["position"])
    tally.note("position", int(position.min()), int(position.max()))
    cell = unnest(sessions["item_row"]) * 2 + read_flag(unnest(sessions["flags"]), "treatment")
    return np.bincount(
        cell[np.repeat(split != _TEST, lengths)], minlength=2 * len(catalog.units.codes)
    ).reshape(-1, 2)


def _sample_users(sessions: pa.Table, users: pa.Table, context: Context) -> Sample:
    """Each version of a user counts once, and so does a user with no row."""
    early = sessions.select(["user", "user_row", "user_id"]).filter(sessions["split"].to_numpy() != _TEST)
    early = early.filter(is_run_start(early["user"].to_numpy(), early["user_row"].to_numpy()))
    schema, rows = context.features["users"], early["user_row"].to_numpy()
    valid_from = take_rows(users.select(["valid_from"]), rows)[0].fill_null(LATEST).to_numpy()
    ranks = hash_ids(early["user_id"]) ^ pd.util.hash_array(valid_from)
    first = np.argsort(ranks)[: context.sizes.sampled_users]
    return Sample(
        ranks[first], take_rows(users.select(schema.names), rows[first]), context.sizes.sampled_users
    )
