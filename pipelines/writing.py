"""Steps 5 and 6: fix the features from the training days, then write the shards and describe them."""

import math
import posixpath
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pydantic

from causcf_core import files
from causcf_core.features import conform, describe
from causcf_core.records.items import write_items
from causcf_core.records.manifest import SPLITS, Buying, Counts, Features, Manifest, Positions, Shard, Split
from causcf_core.records.sessions import Sessions
from causcf_core.records.shards import write_shard
from causcf_core.tables.logs import given_tables
from causcf_core.tables.times import to_datetime
from causcf_core.tables.values import plain
from causcf_core.tables.versions import take_rows
from pipelines import history, spill
from pipelines.arrays import is_run_start, list_lengths, take, to_offsets, unnest
from pipelines.catalog import Catalog, finish_items
from pipelines.checks import check_pairs, warn_of_doubts
from pipelines.context import Context
from pipelines.days import Days
from pipelines.labels import FLAGS, Labelled, read_flag, read_levels
from pipelines.tally import Tally

RESULT = "result.json"
_ITEMS = "items.parquet"
_FEWEST_TRAIN_SHARDS = 8  # so that several workers each get some of a small data set


@dataclass(frozen=True)
class Layout:
    user_features: Features
    item_features: Features
    item_keys: np.ndarray | None  # with `history`: the `version_keys` of the item table's rows
    test_from: int
    tally: Tally  # of everything up to this step


class Result(pydantic.BaseModel, frozen=True):
    """What the pipeline hands back to the process that started it."""

    manifest: Manifest
    warnings: list[str]


def fix_layout(labelled: Tally, context: Context, catalog: Catalog, days: Days) -> Layout:
    tally, test_from = days.tally + labelled.carried_on(), days.test_from
    arms, sample = labelled.gathered.get("arms", np.zeros((1, 2))), labelled.gathered.get("sample")
    check_pairs(tally, arms.sum(axis=0).tolist(), test_from, context)
    warn_of_doubts(tally, context)
    items, item_features = finish_items(catalog, arms, context, tally.warnings.add)
    keys = None
    if context.logs.history:
        span = history.describe_history(tally, context)
        items, item_features, keys = history.item_versions(
            items, item_features, labelled, span, context, catalog
        )
        tally.gather("history files", labelled.gathered["history files"])
    write_items(files.join(context.workspace.records, context.workspace.run, _ITEMS), items)
    user_features = describe(sample.features, context.untyped, tally.warnings.add) if sample else Features()
    return Layout(user_features, item_features, keys, test_from, tally)


def write_shards(bucket: int, inputs: list[Labelled], tally: Tally, context: Context, layout: Layout) -> None:
    (labelled,) = inputs
    sessions = spill.load(labelled.sessions)
    users = conform(spill.load(labelled.users), layout.user_features, tally.warnings.add)
    user, rank, lengths = (
        sessions["user"].to_numpy(),
        sessions["rank"].to_numpy(),
        list_lengths(sessions["flags"]),
    )
    split_of, train_pairs = sessions["split"].to_numpy(), layout.tally.sums["train", "pairs"]
    if not train_pairs:  # so few sessions that the hash gave validation all of them
        split_of = np.where(split_of == SPLITS.index("validation"), SPLITS.index("train"), split_of)
    for number, split in enumerate(SPLITS):
        rows = np.flatnonzero(split_of == number)
        pairs = int(lengths[rows].sum())
        count = max(
            round(pairs / context.sizes.shard_pairs),
            math.ceil(_FEWEST_TRAIN_SHARDS * pairs / max(pairs, train_pairs, 1)),
        )
        for index, part in enumerate(_cut_between_users(rows, user[rows], lengths[rows], count)):
            name = f"{split}-{bucket:05}-{index:03}.tfrecord"
            shuffled = take(sessions, part[np.argsort(rank[part])])
            tally.gather("shards", (_write(name, split, shuffled, users, context, layout, tally),))


def _cut_between_users(
    rows: np.ndarray, user: np.ndarray, lengths: np.ndarray, count: int
) -> list[np.ndarray]:
    """At most `count` runs of `rows`, with about as many pairs each."""
    if not len(rows):
        return []
    offsets, starts = to_offsets(lengths), np.flatnonzero(is_run_start(user))
    return np.split(rows, starts[is_run_start(offsets[starts] * count // offsets[-1])][1:])


def _write(
    name: str, split: Split, table: pa.Table, users: pa.Table, context: Context, layout: Layout, tally: Tally
) -> Shard:
    flags, has_positions = unnest(table["flags"]), context.has_positions
    per_pair = {flag: read_flag(flags, flag) for flag in FLAGS}
    per_pair |= {
        name: unnest(table[name]) for name in ("item_row", "amount", "weight") if name in table.column_names
    }
    per_pair["treatment"] = read_levels(table, context)
    if layout.item_keys is not None:
        per_pair["item_row"] = np.searchsorted(layout.item_keys, history.version_keys(table))
    sessions = Sessions(
        session_id=plain(table["session_id"]),
        user_id=plain(table["user_id"]),
        time=table["time"].to_numpy(),
        leave_position=table["leave"].to_numpy() if has_positions else None,
        user_features=take_rows(users, table["user_row"].to_numpy()),
        offsets=to_offsets(list_lengths(table["flags"])),
        position=unnest(table["position"]) if has_positions else None,
        **per_pair,
    )
    path = posixpath.join(context.workspace.run, name)
    write_shard(files.join(context.workspace.records, path), sessions, layout.user_features)
    if sessions.amount is not None:
        tally.sums["amount", "squares"] += np.square(sessions.amount, dtype=float).sum().item()
    return Shard(
        path=path,
        split=split,
        sessions=len(sessions),
        users=len(np.unique(table["user"])),
        pairs=len(flags),
        treated=int(np.count_nonzero(sessions.treatment)),
        purchased=int(np.count_nonzero(sessions.outcome)),
        weight=None if sessions.weight is None else sessions.weight.sum(dtype=float),
        amount=None if sessions.amount is None else sessions.amount.sum(dtype=float),
    )


def write_result(written: Tally, context: Context, layout: Layout) -> None:
    tally, logs = layout.tally + written, context.logs
    ordered = sorted(written.gathered["shards"], key=lambda shard: (SPLITS.index(shard.split), shard.path))
    totals = {
        name: sum(getattr(shard, name) for shard in ordered)
        for name in ("sessions", "pairs", "treated", "purchased")
    }
    rejected = {table: reasons for table in given_tables(logs) if (reasons := tally.under("rejected", table))}
    amount = sum(shard.amount or 0 for shard in ordered)
    manifest = Manifest(
        fingerprint=context.fingerprint,
        shards=tuple(ordered),
        items=posixpath.join(context.workspace.run, _ITEMS),
        user_features=layout.user_features,
        item_features=layout.item_features,
        positions=Positions(first=tally.least["position"], last=tally.most["position"])
        if context.has_positions
        else None,
        test_from=to_datetime(layout.test_from),
        window_seconds=context.window / 1e6,
        item_level=logs.item_level,
        leave_offset=logs.leave_offset,
        counts=Counts(**totals, left_out=tally.under("left_out"), rejected=rejected),
        with_leave_row=Buying(**tally.under("with_leave_row")),
        without_leave_row=Buying(**tally.under("without_leave_row")),
        levels=logs.levels,
        outcome=logs.outcome,
        weighted=bool(logs.controls),
        daily=bool(logs.count_exposures),
        typical_amount=tally.sums["amount", "squares"] / amount if amount else 1.0,
        history=history.describe_history(tally, context) if logs.history else None,
    )
    result = Result(manifest=manifest.versioned(), warnings=sorted(tally.warnings))
    files.write_atomic(context.workspace.scratch(RESULT), result.model_dump_json())
