"""Writes a simulated feed as raw logs, with a job file and the true effects."""

import json
import os
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from causcf.datasets.feed.population import draw_features, draw_items, draw_users
from causcf.datasets.feed.settings import DAY, Feed
from causcf.datasets.feed.truth import Truth
from causcf.datasets.feed.visits import Visits, draw_visits
from causcf.datasets.parquet import open_tables
from causcf_core import files

_TIME = pa.timestamp("us", "UTC")
_JOB = """\
output = "out"

[logs]
exposures = "exposures.parquet"
leaves = "leaves.parquet"
purchases = "purchases.parquet"
users = "users.parquet"
items = "items.parquet"
window = "24h"
purchases_until = {purchases_until:%Y-%m-%dT%H:%M:%SZ}
test_from = {test_from:%Y-%m-%dT%H:%M:%SZ}
"""


def simulate(folder: str | os.PathLike[str], feed: Feed | None = None) -> str:
    """Writes the logs, `truth.parquet`, `truth.json` and, last, `job.toml`, whose path it returns."""
    folder, feed = os.fspath(folder), feed or Feed()
    truth = Truth(feed)
    with open_tables(folder) as append:
        append({"users": user_table(feed), "items": item_table(feed)})
        for visits in draw_visits(feed):
            append(_log_tables(visits, feed))
            truth.add(visits)

    summary = {"feed": feed.model_dump()} | truth.averages()
    files.write_atomic(files.join(folder, "truth.json"), json.dumps(summary, indent=1))
    test_from, until = (datetime.fromtimestamp((feed.test_from + n * DAY) / 1e6, UTC) for n in (0, 2))
    job = files.join(folder, "job.toml")
    outcome = f'outcome = "{feed.outcome}"\n' * (feed.outcome != "purchase")
    files.write_atomic(job, _JOB.format(purchases_until=until, test_from=test_from) + outcome)
    return job


def user_table(feed: Feed) -> pa.Table:
    """Row `n` is user number `n`."""
    columns = draw_features(
        feed.random("user_features"), draw_users(feed).visible, feed.user_features, "user"
    )
    return pa.table({"user_id": ids("u", np.arange(feed.users))} | columns)


def item_table(feed: Feed) -> pa.Table:
    """Row `n` is item number `n`."""
    items = draw_items(feed)
    columns = draw_features(feed.random("item_features"), items.visible, feed.item_features, "item")
    if feed.outcome == "amount":
        columns["item_price"] = pa.array(items.price)
    return pa.table({"item_id": ids("i", np.arange(feed.items))} | columns)


def ids(prefix: str, numbers: np.ndarray) -> pa.Array:
    return pc.binary_join_element_wise(prefix, pa.array(numbers).cast(pa.string()), "")


def _log_tables(visits: Visits, feed: Feed) -> dict[str, pa.Table]:
    row = np.repeat(np.arange(len(visits.user), dtype=np.int32), feed.slots)
    users, user_of_row = np.unique(visits.user, return_inverse=True)
    session_id = ids("s", visits.session)
    pairs = {
        "session_id": pa.DictionaryArray.from_arrays(row, session_id),
        "user_id": pa.DictionaryArray.from_arrays(user_of_row.astype(np.int32)[row], ids("u", users)),
        "item_id": pa.DictionaryArray.from_arrays(visits.item.ravel(), ids("i", np.arange(feed.items))),
        "position": np.tile(np.arange(1, feed.slots + 1, dtype=np.int32), len(visits.user)),
    }
    means = ("p_control", "p_treated", *(("y_control", "y_treated") if feed.outcome != "purchase" else ()))
    truth = {name: getattr(visits, name).ravel() for name in means}
    leaves = pa.table({"session_id": session_id, "leave_position": visits.logged_leave_position})
    bought = visits.purchases
    purchases = {"user_id": ids("u", bought.user), "item_id": ids("i", bought.item)}
    spent = {} if bought.amount is None else {"quantity": bought.quantity, "amount": bought.amount}
    return {
        "exposures": pa.table(pairs | {"timestamp": pa.array(visits.time[row], _TIME)}),
        "leaves": leaves.filter(visits.has_leave_row),
        "purchases": pa.table(purchases | {"timestamp": pa.array(bought.time, _TIME)} | spent),
        "truth": pa.table(pairs | truth | {"ite": (visits.y_treated - visits.y_control).ravel()}),
    }
