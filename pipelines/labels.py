"""Step 4: for each bucket of users, join their sessions with their purchases and their features."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa

from causcf_core.records.manifest import SPLITS
from causcf_core.tables.versions import LATEST, Versions, take_rows
from pipelines import history, spill
from pipelines.arrays import (
    encode,
    hash_ids,
    is_run_start,
    list_lengths,
    nest,
    take,
    to_offsets,
    unnest,
)
from pipelines.catalog import Catalog
from pipelines.context import Context
from pipelines.controls import add_controls
from pipelines.daily import merge_days
from pipelines.days import Days
from pipelines.events import Events, Pairs
from pipelines.purchases import distinct_purchases, purchase_events
from pipelines.sessions import NO_LEAVE, is_complete
from pipelines.tally import Tally

FLAGS = ("treatment", "outcome", "bought_before", "seen_elsewhere")  # one bit each, from the lowest

_TRAIN, _VALIDATION, _TEST = range(len(SPLITS))
_VALIDATION_ONE_IN = 10
_NOT_FEATURES = ["user_id", "valid_from"]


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
    sessions, purchases = spill.gather(slices, "sessions"), spill.gather(slices, "purchases")
    if purchases and (context.has_amounts or context.logs.history):
        purchases = distinct_purchases(purchases, tally)
    activity = None
    if context.logs.history:
        span = history.describe_history(days.tally, context)
        activity = history.sum_bucket(bucket, sessions, purchases, span, context, catalog, tally)
    if sessions is None or not len(sessions := _label_pairs(sessions, purchases, context, catalog, tally)):
        return []

    time, rank = sessions["time"].to_numpy(), hash_ids(sessions["session_id"])
    split = np.where(time >= days.test_from, _TEST, np.where(rank % _VALIDATION_ONE_IN, _TRAIN, _VALIDATION))
    user_row = Versions(users["user_id"], users["valid_from"].to_numpy()).rows(sessions["user_id"], time)
    tally.sums["usable", "with user row"] += int((user_row >= 0).sum())
    if activity:
        users, user_row = history.user_versions(sessions, users, user_row, activity)
    for name, column in (("rank", rank), ("split", split), ("user_row", user_row)):
        sessions = sessions.append_column(name, pa.array(column))

    _count_arms(sessions, context, catalog, tally)
    if users.num_columns > len(_NOT_FEATURES):
        tally.gather("sample", _sample_users(sessions, users, context))
    path = context.workspace.scratch("labelled", str(bucket))
    return [(bucket, Labelled(spill.save(path, sessions), spill.save(f"{path}-users", users)))]


def _label_pairs(
    sessions: pa.Table, purchases: pa.Table | None, context: Context, catalog: Catalog, tally: Tally
) -> pa.Table:
    """The usable sessions, by user and time, with each pair's item row and flags."""
    user, user_ids = encode(sessions["user_id"])
    order = np.lexsort((sessions["time"].to_numpy(), user))
    sessions, window = take(sessions, order).append_column("user", pa.array(user[order])), context.window
    bought, amounts = purchase_events(purchases, user_ids, catalog)
    if context.logs.count_exposures:
        sessions = merge_days(sessions, context, len(catalog.units.ids), tally)
    if catalog.pool:
        sessions = add_controls(sessions, bought, catalog.pool, context)
    pairs = Pairs.of(sessions)
    leave, offsets = sessions["leave"].to_numpy(), to_offsets(pairs.lengths)

    treated = unnest(sessions["position"]) <= pairs.spread(leave)
    outcome = bought.match(pairs, 0, window)
    elsewhere = _seen_nearby(pairs, treated, window, len(user_ids), len(catalog.units.ids))
    flags = np.zeros(len(treated), np.uint8)
    for bit, flag in enumerate((treated, outcome, bought.match(pairs, -window, 0), elsewhere)):
        flags |= flag.view(np.uint8) << bit

    complete, has_leave = is_complete(pairs.time, context), leave != NO_LEAVE
    purchased = np.diff(np.searchsorted(np.flatnonzero(outcome), offsets))
    for name, chosen in (("with_leave_row", has_leave), ("without_leave_row", ~has_leave)):
        _count_buying(name, pairs.lengths[complete & chosen], purchased[complete & chosen], tally)
    example = int(pairs.unit[treated[: offsets[1]].argmax()])
    tally.note("pair ids", (user_ids[0].as_py(), catalog.units.ids[example].as_py()))
    if catalog.pool:
        tally.sums["seen", "purchased"] += int(np.count_nonzero(outcome & treated))

    item_row = catalog.units.rows_of_codes(pairs.unit, pairs.spread(pairs.time)).astype(np.int32, copy=False)
    added = {"item_row": nest(offsets, item_row), "flags": nest(offsets, flags)}
    if context.has_amounts:
        added["amount"] = nest(offsets, bought.total(pairs, 0, window, amounts).astype(np.float32))
    sessions = pa.table({name: sessions[name] for name in sessions.column_names if name != "unit"} | added)
    usable = complete & has_leave
    return sessions if usable.all() else sessions.filter(usable)


def read_flag(flags: np.ndarray, name: str) -> np.ndarray:
    return (flags >> FLAGS.index(name)) & 1


def read_levels(sessions: pa.Table, context: Context) -> np.ndarray:
    if context.top_level > 1:
        return (context.top_level - unnest(sessions["position"])).astype(np.uint8)
    return read_flag(unnest(sessions["flags"]), "treatment")


def _seen_nearby(pairs: Pairs, treated: np.ndarray, window: int, users: int, units: int) -> np.ndarray:
    """For unseen pairs, whether the user saw the unit less than a window before or after."""
    follows = np.append(False, (np.diff(pairs.user) == 0) & (np.diff(pairs.time) < window))
    has_neighbour = follows | np.roll(follows, -1)
    near = pairs.spread(has_neighbour)
    seen, unseen = pairs.only(np.flatnonzero(near & treated)), np.flatnonzero(near & ~treated)
    events = Events(seen.spread(seen.user), seen.spread(seen.time), seen.unit, users, units)
    found = np.zeros(len(treated), bool)
    found[unseen] = events.match(pairs.only(unseen), 1 - window, window)
    return found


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


def _count_arms(sessions: pa.Table, context: Context, catalog: Catalog, tally: Tally) -> None:
    """The pairs on the training days, for each item row and level."""
    split, lengths = sessions["split"].to_numpy(), list_lengths(sessions["flags"])
    tally.sums["train", "pairs"] += int(lengths[split == _TRAIN].sum())
    position, early = unnest(sessions["position"]), np.repeat(split != _TEST, lengths)
    tally.note("position", int(position.min()), int(position.max()))
    level, levels = read_levels(sessions, context), len(context.logs.levels)
    cell = unnest(sessions["item_row"]) * levels + level
    arms = np.bincount(cell[early], minlength=levels * len(catalog.units.codes))
    tally.gather("arms", arms.reshape(-1, levels))
    if context.logs.history:
        chosen = {str(each): early & (level == each) for each in range(levels)}
        tally.gather("daily arms", history.DaySums.of(history.version_keys(sessions), **chosen))


def _sample_users(sessions: pa.Table, users: pa.Table, context: Context) -> Sample:
    """Each version of a user counts once, and so does a user with no row."""
    early = sessions.select(["user", "user_row", "user_id"]).filter(sessions["split"].to_numpy() != _TEST)
    early = early.filter(is_run_start(early["user"].to_numpy(), early["user_row"].to_numpy()))
    features, rows = users.drop_columns(_NOT_FEATURES), early["user_row"].to_numpy()
    valid_from = take_rows(users.select(["valid_from"]), rows)[0].fill_null(LATEST).to_numpy()
    ranks = hash_ids(early["user_id"]) ^ pd.util.hash_array(valid_from)
    first = np.argsort(ranks)[: context.sizes.sampled_users]
    return Sample(ranks[first], take_rows(features, rows[first]), context.sizes.sampled_users)
