"""`count_exposures`: a user's sessions of one day become one, in which an item's level is its views."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from causcf_core.tables.times import DAY
from causcf_core.tables.values import plain
from pipelines.arrays import is_run_start, list_lengths, nest, to_offsets, unnest
from pipelines.context import Context
from pipelines.sessions import NO_LEAVE, is_complete
from pipelines.tally import Tally


def merge_days(sessions: pa.Table, context: Context, units: int, tally: Tally) -> pa.Table:
    """`sessions` are sorted by user and time, and their times are already the starts of their days."""
    time, leave = sessions["time"].to_numpy(), sessions["leave"].to_numpy()
    opens = is_run_start(sessions["user"].to_numpy(), time)
    day, lengths = np.cumsum(opens) - 1, list_lengths(sessions["unit"])
    keys, pair = np.unique(np.repeat(day, lengths) * units + unnest(sessions["unit"]), return_inverse=True)
    seen = unnest(sessions["position"]) <= np.repeat(leave, lengths)
    views = np.bincount(pair[seen], minlength=len(keys))

    # One session with no leave row leaves the count of the whole day unknown.
    unknown = np.bincount(day, leave == NO_LEAVE) > 0
    spoilt = unknown[day] & (leave != NO_LEAVE) & is_complete(time, context)
    tally.sums["left_out", "day_lacks_leave_row"] += int(spoilt.sum())

    top, days = context.top_level, sessions.select(["user_id", "user", "time"]).filter(opens)
    date = pa.array((time[opens] // DAY).astype(np.int32), pa.date32()).cast(pa.string())
    offsets = to_offsets(np.bincount(keys // units))
    return pa.table(
        {name: days[name] for name in days.column_names}
        | {
            "session_id": pc.binary_join_element_wise(plain(days["user_id"]), date, "/"),
            "leave": np.where(unknown, NO_LEAVE, top - 1).astype(np.int32),
            "unit": nest(offsets, (keys % units).astype(np.int32)),
            "position": nest(offsets, np.maximum(top - views, 0).astype(np.int32)),
        }
    )
