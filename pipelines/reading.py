"""Step 1: read the logs, set unusable rows aside, and scatter the rest by session or by user."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from causcf_core.tables.source import decode_ids
from causcf_core.tables.values import single, to_mask
from pipelines import spill
from pipelines.arrays import Ids, distinct_rows, hash_ids, is_run_start, nest
from pipelines.context import Context
from pipelines.plan import ReadTask
from pipelines.tally import Tally


def read_logs(
    _: int, tasks: list[ReadTask], tally: Tally, context: Context
) -> Iterator[tuple[int, spill.Slice]]:
    (task,) = tasks
    for number, rows in enumerate(_usable_rows(task, context, tally)):
        name = f"{task.name}-{number}"
        if task.table == "items":
            tally.gather(
                "item files", (spill.save(context.workspace.scratch("items", name), decode_ids(rows)),)
            )
            continue
        if task.table == "exposures":
            tally.note("logged", pc.min(rows["timestamp"]).as_py())
            tally.gather("served", Ids.used_in(single(rows["item_id"])))
            rows = _nest_slots(rows)
        elif task.table == "purchases":
            rows = _real_purchases(rows, tally)
        key = "session_id" if task.table in ("exposures", "leaves") else "user_id"
        yield from context.buckets.scatter(rows, task.table, key, name)


def _usable_rows(task: ReadTask, context: Context, tally: Tally) -> Iterator[pa.Table]:
    """The task's rows in tables of a bounded size, however small or large its files are."""
    held: list[pa.Table] = []
    cells = 0
    batches = (batch for piece in task.pieces for batch in piece.read())
    for number, batch in enumerate(batches):
        tally.sums["rows", task.table] += len(batch.rows)
        if batch.rejected is not None:
            tally.sums["rows", task.table] += len(batch.rejected)
            context.reject(task.table, f"{task.name}-{number:04}", batch.rejected, tally)
        held.append(batch.rows)
        cells += len(batch.rows) * batch.rows.num_columns
        if cells >= context.sizes.task_cells:
            yield pa.concat_tables(held).combine_chunks()
            held, cells = [], 0
    if cells:
        yield pa.concat_tables(held).combine_chunks()


def _nest_slots(rows: pa.Table) -> pa.Table:
    """One row for each run of a session's slots, so that its ids and time are moved only once.

    Without positions, a seen slot gets position 0 and an unseen one 1. Leaving at 0 then tells them apart.
    """
    session, user = (single(rows[name]).indices.to_numpy() for name in ("session_id", "user_id"))
    has_positions = "position" in rows.column_names
    position = rows["position"].to_numpy() if has_positions else 1 - rows["exposed"].to_numpy()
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


def _real_purchases(rows: pa.Table, tally: Tally) -> pa.Table:
    if "quantity" in rows.column_names:
        rows = rows.filter(~to_mask(pc.less_equal(single(rows["quantity"]), 0)))
    if len(rows):
        tally.note("purchase time", *pc.min_max(rows["timestamp"]).as_py().values())
        tally.note("purchase ids", (rows["user_id"][0].as_py(), rows["item_id"][0].as_py()))
    return pa.table(
        {"user_id": rows["user_id"], "item": hash_ids(rows["item_id"]), "time": rows["timestamp"]}
    )
