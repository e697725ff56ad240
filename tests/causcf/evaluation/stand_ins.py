"""Records written without Beam, and models that need no training."""

import json
from dataclasses import dataclass
from datetime import UTC, datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from causcf.datasets.feed import Feed, draw_visits
from causcf.evaluation.evaluate import measure
from causcf.evaluation.metrics import Export
from causcf.evaluation.predictor import Predictor
from causcf_core.records.items import Items, write_items
from causcf_core.records.manifest import (
    Counts,
    Features,
    Manifest,
    NumberFeature,
    Positions,
    Shard,
    TextFeature,
    write_manifest,
)
from causcf_core.records.sessions import Sessions
from causcf_core.records.shards import write_shard
from causcf_core.settings import Job, Logs

FEED = Feed(sessions=12_000, users=2500, slots=16, items=60, depth=6, days=2, effect=0.05, new_share=0.05)


def simulated_pairs(feed=FEED):
    """One row a pair, with the true probabilities."""
    frames = []
    for visits in draw_visits(feed):
        sessions = {"session": visits.session, "user": visits.user, "leave": visits.logged_leave_position}
        sessions["held_out"] = visits.time >= feed.test_from
        pairs = {
            name: getattr(visits, name).ravel() for name in ("item", "outcome", "p_control", "p_treated")
        }
        frame = pd.DataFrame(
            {name: np.repeat(values, feed.slots) for name, values in sessions.items()} | pairs
        )
        frames.append(frame.assign(position=np.tile(np.arange(1, feed.slots + 1), len(visits.user))))
    pairs = pd.concat(frames, ignore_index=True)
    return pairs.assign(seen=pairs.position <= pairs.leave)


def by_item(p_control, effect):
    """A model that knows each item's chance unseen and its effect."""
    p_control, effect = np.asarray(p_control), np.asarray(effect)
    return Predictor(lambda sessions: (p_control[sessions.item_row], (p_control + effect)[sessions.item_row]))


def item_truth(pairs):
    means = pairs.groupby("item")[["p_control", "p_treated"]].mean().reindex(range(pairs.item.max() + 1))
    means = means.fillna(means.mean())
    return means.p_control.to_numpy(), (means.p_treated - means.p_control).to_numpy()


@dataclass(frozen=True)
class Records:
    job: Job
    manifest: Manifest
    items: Items

    def measure(self, predictor, columns=None):
        export = Export(model="stand-in", version=1, digest="")
        metrics = measure(self.job, self.manifest, self.items, predictor, export, columns)
        json.loads(metrics.model_dump_json(), parse_constant=pytest.fail)
        return metrics


def write_records(folder, pairs, shards=2, positions=True, users=None, items=None, item_ids=None):
    """`users` and `items` are tables of features, with a row for each number in `pairs`."""
    logs = Logs(exposures="unused", purchases="unused", purchases_until=datetime(2026, 4, 1, tzinfo=UTC))
    job, count = Job(output=str(folder), logs=logs), pairs.item.max() + 1
    users, items = (pa.table({}) if table is None else table for table in (users, items))
    training = pairs[~pairs.held_out]
    catalogue = Items(
        item_id=pa.array(item_ids or [f"i{number:03}" for number in range(count)]),
        valid_from=np.zeros(count, np.int64),
        treated=np.bincount(training.item[training.seen], minlength=count),
        control=np.bincount(training.item[~training.seen], minlength=count),
        features=items,
    )
    write_items(f"{job.records}/items.parquet", catalogue)
    written = []
    for (held_out, number), part in pairs.groupby([pairs.held_out, pairs.user % shards]):
        split = "test" if held_out else "train"
        written.append(Shard(path=f"{split}{number}", split=split, users=part.user.nunique(), **_count(part)))
        write_shard(f"{job.records}/{split}{number}", _sessions(part, positions, users), features_of(users))
    manifest = Manifest(
        fingerprint="stand-in",
        shards=written,
        items="items.parquet",
        user_features=features_of(users),
        item_features=features_of(items),
        positions=Positions(first=1, last=pairs.position.max()) if positions else None,
        test_from=datetime(2026, 3, 3, tzinfo=UTC),
        window_seconds=86_400,
        counts=Counts(**_count(pairs)),
    )
    write_manifest(job.records, manifest)
    return Records(job, manifest, catalogue)


def features_of(table):
    def text(name, column):
        values = column.to_pandas().explode().dropna().value_counts()
        return TextFeature(name=name, vocabulary=tuple(values.index))

    columns = dict(zip(table.column_names, table.columns, strict=True)).items()
    return Features(
        numbers=[NumberFeature(name=name) for name, column in columns if pa.types.is_floating(column.type)],
        categories=[text(name, column) for name, column in columns if pa.types.is_string(column.type)],
        lists=[text(name, column) for name, column in columns if pa.types.is_list(column.type)],
    )


def _count(pairs):
    totals = {"treated": pairs.seen.sum(), "purchased": pairs.outcome.sum()}
    return {"sessions": pairs.session.nunique(), "pairs": len(pairs), **totals}


def _sessions(pairs, positions, users):
    starts = np.flatnonzero(pairs.session.diff() != 0)
    first, nothing = pairs.iloc[starts], np.zeros(len(pairs), np.uint8)
    return Sessions(
        session_id=pa.array([f"s{number}" for number in first.session]),
        user_id=pa.array([f"u{number}" for number in first.user]),
        time=np.zeros(len(first), np.int64),
        leave_position=first.leave.to_numpy() if positions else None,
        user_features=users.take(first.user.to_numpy()) if users.columns else users,
        offsets=np.append(starts, len(pairs)),
        item_row=pairs.item.to_numpy(),
        treatment=pairs.seen.to_numpy(np.uint8),
        outcome=pairs.outcome.to_numpy(np.uint8),
        bought_before=nothing,
        seen_elsewhere=nothing,
        position=pairs.position.to_numpy() if positions else None,
    )
