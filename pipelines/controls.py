"""`controls`: adds unseen pairs to sessions that list only what was seen.

A session stands for every item on offer. Those that were bought unseen all get a pair of weight 1. The others
are sampled, and weighted to stand for the rest. So weighted sums of pairs and of purchases are exactly those
of logs that list the whole catalogue, session by session.
"""

import numpy as np
import pandas as pd
import pyarrow as pa

from causcf_core.spans import spread_spans
from pipelines.arrays import distinct_rows, hash_ids, nest, to_offsets, unnest
from pipelines.context import Context
from pipelines.events import Events, Pairs
from pipelines.pool import Pool


def add_controls(sessions: pa.Table, bought: Events, pool: Pool, context: Context) -> pa.Table:
    """`sessions` with the added pairs, in order of unit, and a `weight` for each pair."""
    assert context.logs.controls
    listed, count, units = Pairs.of(sessions), len(sessions), len(pool.unit)
    listed_keys = listed.spread(np.arange(count)) * units + listed.unit
    buyer, purchase = bought.within(listed, 0, context.window)
    # Sorted by session and place, so that a draw can step over them.
    owner, place = distinct_rows(
        np.append(listed_keys // units, buyer), pool.place[np.append(listed.unit, purchase)]
    )
    certain = np.bincount(owner, minlength=count)

    on_offer = np.searchsorted(pool.since, listed.time + context.window)
    others = on_offer - np.bincount(owner[place < on_offer[owner]], minlength=count)
    wanted = np.maximum(context.logs.controls * listed.lengths - (certain - listed.lengths), listed.lengths)
    drawn = np.minimum(wanted, others)

    # Evenly spaced from a random start: no item twice, and each with the chance `drawn / others`.
    seed = pd.util.hash_array(hash_ids(sessions["session_id"]))  # the hash itself chooses split and bucket
    start = (seed % np.maximum(others, 1).astype(np.uint64)).astype(np.int64)
    session, draw = spread_spans(np.zeros_like(drawn), drawn)
    nth_other = (draw * others[session] + start[session]) // drawn[session]
    first = to_offsets(certain)
    others_before = owner * units + place - (np.arange(len(owner)) - first[owner])
    stepped_over = np.searchsorted(others_before, session * units + nth_other, "right") - first[session]

    keys = np.append(owner, session) * units + pool.unit[np.append(place, nth_other + stepped_over)]
    weight = np.append(np.ones(len(owner)), (others / np.maximum(drawn, 1))[session]).astype(np.float32)
    order = np.argsort(keys)
    keys, offsets = keys[order], to_offsets(certain + drawn)
    position = np.full(len(keys), context.top_level, np.int32)
    position[np.searchsorted(keys, listed_keys)] = unnest(sessions["position"])
    added = {"unit": (keys % units).astype(np.int32), "position": position, "weight": weight[order]}
    kept = {name: sessions[name] for name in sessions.column_names}
    return pa.table(kept | {name: nest(offsets, values) for name, values in added.items()})
