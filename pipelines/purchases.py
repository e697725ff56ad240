"""The purchases of one bucket of users, ready to be matched with their pairs."""

import numpy as np
import pyarrow as pa

from causcf_core.tables.versions import index_in
from pipelines.arrays import encode, is_run_start
from pipelines.catalog import Catalog
from pipelines.events import Events
from pipelines.tally import Tally


def distinct_purchases(purchases: pa.Table, tally: Tally) -> pa.Table:
    """Without repeated rows, and in an order that the files do not affect, so that sums round alike."""
    others = purchases.drop_columns("user_id").columns
    columns = [encode(purchases["user_id"])[0], *(column.to_numpy() for column in others)]
    order = np.lexsort(columns[::-1])
    order = order[is_run_start(*(column[order] for column in columns))]
    tally.sums["repeated", "purchases"] += len(purchases) - len(order)
    return purchases.take(order)


def purchase_events(
    purchases: pa.Table | None, user_ids: pa.Array, catalog: Catalog
) -> tuple[Events, np.ndarray]:
    """Those of these users and of known units, and each one's amount, if amounts were read."""
    user = time = unit = amounts = np.empty(0, np.int64)
    if purchases is not None:
        user, time = index_in(purchases["user_id"], user_ids), purchases["time"].to_numpy()
        unit = catalog.unit_codes(catalog.item_codes(purchases["item"].to_numpy()), time)
    rows = np.flatnonzero((user >= 0) & (unit >= 0))
    rows = rows[np.lexsort((time[rows], user[rows]))]
    if purchases is not None and "amount" in purchases.column_names:
        amounts = purchases["amount"].to_numpy()[rows]
    return Events(user[rows], time[rows], unit[rows], len(user_ids), len(catalog.units.ids)), amounts
