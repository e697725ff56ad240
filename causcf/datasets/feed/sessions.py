"""Simulated visits as `prepare` would give them, for experiments that skip the files."""

import numpy as np
import pyarrow as pa

from causcf.datasets.feed.logs import ids
from causcf.datasets.feed.visits import Visits
from causcf_core.records.manifest import Buying
from causcf_core.records.sessions import Sessions


def to_sessions(visits: Visits) -> Sessions:
    """Those with a leave row. `item_row` is the item's number. No features, nothing seen elsewhere."""
    kept = visits.has_leave_row
    leave, slots = visits.logged_leave_position[kept].astype(np.int32), visits.item.shape[1]
    position = np.arange(1, slots + 1, dtype=np.int32)
    return Sessions(
        session_id=ids("s", visits.session[kept]),
        user_id=ids("u", visits.user[kept]),
        time=visits.time[kept],
        leave_position=leave,
        user_features=pa.table({}),
        offsets=np.arange(len(leave) + 1) * slots,
        item_row=visits.item[kept].ravel(),
        treatment=(position <= leave[:, None]).ravel().view(np.uint8),
        outcome=visits.outcome[kept].ravel().view(np.uint8),
        bought_before=visits.bought_before[kept].ravel().view(np.uint8),
        seen_elsewhere=np.zeros(len(leave) * slots, np.uint8),
        position=np.tile(position, len(leave)),
        amount=None if visits.value.dtype == bool else visits.value[kept].ravel().astype(np.float32),
    )


def buying(chunks: list[Visits], has_leave_row: bool) -> Buying:
    """The manifest's sums for the sessions with, or without, a leave row."""
    bought = np.concatenate(
        [part.outcome[part.has_leave_row == has_leave_row].sum(axis=1) for part in chunks]
    )
    slots, purchased = chunks[0].item.shape[1], int(bought.sum())
    return Buying(
        sessions=len(bought),
        pairs=len(bought) * slots,
        purchased=purchased,
        pairs_squared=len(bought) * slots**2,
        purchased_squared=int(bought @ bought),
        pairs_by_purchased=purchased * slots,
    )
