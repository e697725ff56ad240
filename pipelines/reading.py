"""Step 1: read the logs, set unusable rows aside, and scatter the rest by session or by user."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from causcf_core.tables.source import decode_ids
from causcf_core.tables.times import DAY
from causcf_core.tables.values import plain, single, to_mask, to_numbers
from causcf_core.tables.versions import index_in
from pipelines import spill
from pipelines.arrays import Ids, distinct_rows, hash_ids, is_run_start, nest
from pipelines.context import Context
from pipelines.plan import ReadTask
from pipelines.pool import Appearances
from pipelines.tally import Tally

_LARGEST_AMOUNT = 1e12  # sums of their squares still fit a float32


def read_logs(
    _: int, tasks: list[ReadTask], tally: Tally, context: Context
) -> Iterator[tuple[int, spill.Slice]]:
    (task,) = tasks
    for number, rows in enumerate(
        spill.coalesce(_usable_rows(task, context, tally), context.sizes.task_cells)
    ):
        name = f"{task.name}-{number}"
        if task.table == "items":
            tally.gather(
                "item files", (spill.save(context.workspace.scratch("items", name), decode_ids(rows)),)
            )
            continue
        if task.table == "exposures":
            rows = _read_slots(rows, name, context, tally)
        elif task.table == "purchases":
            rows = _real_purchases(rows, name, context, tally)
        key = "session_id" if task.table in ("exposures", "leaves") else "user_id"
        yield from context.buckets.scatter(rows, task.table, key, name)


def _usable_rows(task: ReadTask, context: Context, tally: Tally) -> Iterator[pa.Table]:
    batches = (batch for piece in task.pieces for batch in piece.read())
    for number, batch in enumerate(batches):
        tally.sums["rows", task.table] += len(batch.rows)
        if batch.rejected is not None:
            tally.sums["rows", task.table] += len(batch.rejected)
            context.reject(task.table, f"{task.name}-{number:04}", batch.rejected, tally)
        yield batch.rows


def _read_slots(rows: pa.Table, task: str, context: Context, tally: Tally) -> pa.Table:
    """Without positions, a slot's is how far its level is below the top: 0 if seen and 1 if not."""
    logs = context.logs
    if logs.treatments:
        level = _find_levels(plain(rows["treatment"]).fill_null(""), logs.treatments)
        reason = "treatment is not in logs.treatments"
        rows = _keep(rows, level >= 0, "treatment", reason, "exposures", task, context, tally)
        position = context.top_level - level[level >= 0]
    elif logs.controls:
        position = np.zeros(len(rows), np.int32)
    else:
        position = rows["position"].to_numpy() if logs.leaves else 1 - rows["exposed"].to_numpy()
    if not len(rows):
        return rows
    first, last = pc.min_max(rows["timestamp"]).as_py().values()
    tally.note("logged", first // DAY * DAY if logs.count_exposures else first, last)
    tally.gather("served", Ids.used_in(single(rows["item_id"])))
    if logs.controls:
        tally.gather("appearances", Appearances.in_rows(rows))
    return _nest_slots(rows, position)


def _find_levels(cells: pa.Array, treatments: tuple[str, ...]) -> np.ndarray:
    """Each cell's place in `treatments`, or -1. Formats spell one value `True` or `true`, `0` or `0.0`."""
    cells, names = pc.dictionary_encode(cells), pa.array(treatments)
    level = index_in(cells.dictionary, names)
    for respell in pc.utf8_lower, to_numbers:
        spelt = respell(names)
        if pc.count_distinct(spelt) == pc.count(spelt):
            alike = pc.index_in(respell(cells.dictionary), spelt, skip_nulls=True).fill_null(-1).to_numpy()
            level = np.where(level < 0, alike, level)
    return level[cells.indices.to_numpy()]


def _keep(
    rows: pa.Table,
    usable: np.ndarray,
    column: str,
    reason: str,
    table: str,
    task: str,
    context: Context,
    tally: Tally,
) -> pa.Table:
    if usable.all():
        return rows
    bad = rows.filter(~usable)
    cells = {name: bad[name] for name in (column, *bad.column_names)}
    cells["timestamp"] = bad["timestamp"].cast(pa.timestamp("us"))
    context.reject_joined(table, f"{task}-{column}", reason, pa.table(cells), tally)
    return rows.filter(usable)


def _nest_slots(rows: pa.Table, position: np.ndarray) -> pa.Table:
    """One row for each run of a session's slots, so that its ids and time are moved only once."""
    session, user = (single(rows[name]).indices.to_numpy() for name in ("session_id", "user_id"))
    item, time = hash_ids(rows["item_id"]), rows["timestamp"].to_numpy()
    first_rows = starts = np.flatnonzero(is_run_start(session, user))
    if len(starts) > 2 * len(single(rows["session_id"]).dictionary):
        order = distinct_rows(session, np.arange(len(rows)))[1]
        item, position, time = item[order], position[order], time[order]
        starts = np.flatnonzero(is_run_start(session[order], user[order]))
        first_rows = order[starts]
    offsets = np.append(starts, len(rows))
    return pa.table(
        {
            "session_id": rows["session_id"].take(first_rows),
            "user_id": rows["user_id"].take(first_rows),
            "time": np.minimum.reduceat(time, starts),
            "item": nest(offsets, item),
            "position": nest(offsets, position),
        }
    )


def _real_purchases(rows: pa.Table, task: str, context: Context, tally: Tally) -> pa.Table:
    outcome = context.logs.outcome
    for name in {"quantity", "amount"}.intersection(rows.column_names):
        rows = rows.filter(~to_mask(pc.less_equal(single(rows[name]), 0)))
    if context.has_amounts:
        size = rows[outcome].to_numpy()
        usable = (size <= _LARGEST_AMOUNT) | (np.isnan(size) & (outcome == "quantity"))
        reason = f"{outcome} is not a number up to {_LARGEST_AMOUNT:.0e}"
        rows = _keep(rows, usable, outcome, reason, "purchases", task, context, tally)
    if len(rows):
        tally.note("purchase time", *pc.min_max(rows["timestamp"]).as_py().values())
        tally.note("purchase ids", (rows["user_id"][0].as_py(), rows["item_id"][0].as_py()))
        if context.logs.controls:
            tally.gather("appearances", Appearances.in_rows(rows))
    columns = {"user_id": rows["user_id"], "item": hash_ids(rows["item_id"]), "time": rows["timestamp"]}
    if context.has_amounts:
        quantity = rows["quantity"].to_numpy() if "quantity" in rows.column_names else np.ones(len(rows))
        quantity = np.where(np.isnan(quantity), 1, quantity)
        columns |= {"quantity": quantity, "amount": rows["amount"] if outcome == "amount" else quantity}
    return pa.table(columns)
