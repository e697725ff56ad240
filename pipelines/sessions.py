"""Step 3: put each session together from its slots and leave rows, and scatter the sessions by user."""

import numpy as np
import pyarrow as pa

from causcf_core.errors import InputError
from causcf_core.tables.times import DAY, to_microseconds
from causcf_core.tables.versions import LATEST, index_in
from pipelines.arrays import (
    distinct_rows,
    encode,
    has_repeats,
    is_run_start,
    list_lengths,
    nest,
    to_offsets,
    unnest,
)
from pipelines.catalog import Catalog
from pipelines.context import Context
from pipelines.spill import Slice, gather
from pipelines.tally import Tally

NO_LEAVE = np.iinfo(np.int32).min  # below every position, so nothing counts as seen


def assemble_sessions(
    bucket: int, slices: list[Slice], tally: Tally, context: Context, catalog: Catalog
) -> list[tuple[int, Slice]]:
    runs = gather(slices, "exposures")
    if runs is None or not len(runs := _reject_shared_sessions(runs, bucket, context, catalog, tally)):
        return []
    sessions = _assemble(runs, gather(slices, "leaves"), context, catalog, tally)
    _count(sessions, context, tally)
    return context.buckets.scatter(sessions, "sessions", "user_id", str(bucket))


def is_complete(time: np.ndarray, context: Context) -> np.ndarray:
    """Whether the purchase log covers the whole window of a session at this time."""
    return time <= to_microseconds(context.logs.purchases_until) - context.window


def _reject_shared_sessions(
    runs: pa.Table, bucket: int, context: Context, catalog: Catalog, tally: Tally
) -> pa.Table:
    session = encode(runs["session_id"])[0]
    owned, _ = distinct_rows(session, encode(runs["user_id"])[0])
    shared = (np.bincount(owned) > 1)[session]
    if not shared.any():
        return runs
    bad = runs.filter(shared)
    rows = bad.select(["session_id", "user_id"]).take(
        np.repeat(np.arange(len(bad)), list_lengths(bad["item"]))
    )
    rows = rows.append_column("item_id", catalog.items.ids.take(catalog.item_codes(unnest(bad["item"]))))
    context.reject_joined("exposures", f"joined-{bucket}", "the session has several user ids", rows, tally)
    return runs.filter(~shared)


def _assemble(
    runs: pa.Table, leaves: pa.Table | None, context: Context, catalog: Catalog, tally: Tally
) -> pa.Table:
    session_of_run, session_ids = encode(runs["session_id"])
    time = np.full(len(session_ids), LATEST)
    np.minimum.at(time, session_of_run, runs["time"].to_numpy())
    any_run = np.empty(len(session_ids), np.int64)
    any_run[session_of_run] = np.arange(len(runs))

    session, position, item = distinct_rows(
        np.repeat(session_of_run, list_lengths(runs["item"])),
        unnest(runs["position"]),
        catalog.item_codes(unnest(runs["item"])),
    )
    if context.logs.leaves and not context.logs.grid:
        _refuse_shared_positions(session, position, item, session_ids, context, catalog)
    unit = catalog.unit_codes(item, time[session]) if catalog.levels else item
    if catalog.levels or not context.logs.leaves or has_repeats(session, unit):
        session, position, unit = _first_showings(session, position, unit, context, tally)

    offsets = to_offsets(np.bincount(session))
    return pa.table(
        {
            "session_id": session_ids,
            "user_id": runs["user_id"].take(any_run),
            "time": time // DAY * DAY if context.logs.count_exposures else time,
            "leave": _leave_positions(session_ids, leaves, context),
            "unit": nest(offsets, unit.astype(np.int32, copy=False)),
            "position": nest(offsets, position),
        }
    )


def _first_showings(
    session: np.ndarray, position: np.ndarray, unit: np.ndarray, context: Context, tally: Tally
) -> list[np.ndarray]:
    """One row for each session and unit, in order of position where the logs have positions."""
    session, unit, position = distinct_rows(session, unit, position)
    first = is_run_start(session, unit)
    if context.logs.treatments:
        tally.sums["pairs", "several treatments"] += int(
            (first[:-1] & ~first[1:] & (position[1:] < context.top_level)).sum()
        )
    kept = [session[first], position[first], unit[first]]
    return distinct_rows(*kept) if context.logs.leaves else kept


def _refuse_shared_positions(
    session: np.ndarray,
    position: np.ndarray,
    item: np.ndarray,
    session_ids: pa.Array,
    context: Context,
    catalog: Catalog,
) -> None:
    starts = is_run_start(session, position)
    if not starts.all():
        at = int(starts.argmin())
        name = session_ids[int(session[at])].as_py()
        one, other = catalog.items.ids.take(item[at - 1 : at + 1]).to_pylist()
        raise InputError(
            f"{context.logs.exposures}: session {name!r} has the items {one!r} and "
            f"{other!r} both at position {position[at]}. If positions restart on each page, number them "
            "through the whole session. If a position is a row of several items, set logs.grid = true."
        )


def _leave_positions(session_ids: pa.Array, leaves: pa.Table | None, context: Context) -> np.ndarray:
    last_treated = context.top_level - 1 if context.logs.treatments else 0
    deepest = np.full(len(session_ids), NO_LEAVE if context.logs.leaves else last_treated, np.int32)
    if leaves is not None:
        session = index_in(leaves["session_id"], session_ids)
        logged = leaves["leave_position"].to_numpy() + np.int32(context.logs.leave_offset)
        np.maximum.at(deepest, session[session >= 0], logged[session >= 0])
    return deepest


def _count(sessions: pa.Table, context: Context, tally: Tally) -> None:
    time = sessions["time"].to_numpy()
    complete = is_complete(time, context)
    usable = complete & (sessions["leave"].to_numpy() != NO_LEAVE)
    tally.sums["left_out", "window_incomplete"] += int((~complete).sum())
    tally.sums["left_out", "no_leave_row"] += int((complete & ~usable).sum())
    tally.sums["usable", "sessions"] += int(usable.sum())
    if usable.any():
        tally.note("usable time", int(time[usable].min()), int(time[usable].max()))
