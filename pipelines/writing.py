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
from causcf_core.tables.times import DAY, to_datetime
from causcf_core.tables.values import plain
from causcf_core.tables.versions import take_rows
from pipelines import spill
from pipelines.arrays import is_run_start, list_lengths, to_offsets, unnest
from pipelines.catalog import Catalog, finish_items
from pipelines.checks import check_pairs, spell_time
from pipelines.context import Context
from pipelines.days import Days
from pipelines.labels import FLAGS, Labelled, read_flag
from pipelines.tally import Tally

RESULT = "result.json"
_ITEMS = "items.parquet"
_FEWEST_TRAIN_SHARDS = 8  # so that several workers each get some of a small data set


@dataclass(frozen=True)
class Layout:
    user_features: Features
    item_features: Features
    test_from: int
    tally: Tally  # of everything up to this step


class Result(pydantic.BaseModel, frozen=True):
    """What the pipeline hands back to the process that started it."""

    manifest: Manifest
    warnings: list[str]


def fix_layout(labelled: Tally, context: Context, catalog: Catalog, days: Days) -> Layout:
    tally, test_from = days.tally + labelled.carried_on(), days.test_from
    arms, sample = labelled.gathered["arms"], labelled.gathered.get("sample")
    control, treated = map(int, arms.sum(axis=0))
    check_pairs(tally, control, treated, test_from, context)
    if context.logs.users and not tally.sums["usable", "with user row"]:
        tally.warnings.add(
            f"No session's user, such as {tally.least['pair ids'][0]!r}, is in {context.logs.users}."
        )
    if tally.most["purchase time"] < tally.most["usable time"] - DAY:
        tally.warnings.add(
            f"The last purchase is at {spell_time(tally.most['purchase time'])}, but sessions up to "
            f"{spell_time(tally.most['usable time'])} are used. Is purchases_until too late?"
        )
    items, item_features = finish_items(catalog, arms, context, tally.warnings.add)
    write_items(files.join(context.workspace.records, context.workspace.run, _ITEMS), items)
    user_features = describe(sample.features, context.untyped, tally.warnings.add) if sample else Features()
    return Layout(user_features, item_features, test_from, tally)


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
            shuffled = sessions.take(part[np.argsort(rank[part])])
            tally.gather("shards", (_write(name, split, shuffled, users, context, layout.user_features),))


def _cut_between_users(
    rows: np.ndarray, user: np.ndarray, lengths: np.ndarray, count: int
) -> list[np.ndarray]:
    """At most `count` runs of `rows`, with about as many pairs each."""
    if not len(rows):
        return []
    offsets, starts = to_offsets(lengths), np.flatnonzero(is_run_start(user))
    return np.split(rows, starts[is_run_start(offsets[starts] * count // offsets[-1])][1:])


def _write(
    name: str, split: Split, table: pa.Table, users: pa.Table, context: Context, features: Features
) -> Shard:
    flags, has_positions = unnest(table["flags"]), bool(context.logs.leaves)
    sessions = Sessions(
        session_id=plain(table["session_id"]),
        user_id=plain(table["user_id"]),
        time=table["time"].to_numpy(),
        leave_position=table["leave"].to_numpy() if has_positions else None,
        user_features=take_rows(users, table["user_row"].to_numpy()),
        offsets=to_offsets(list_lengths(table["flags"])),
        item_row=unnest(table["item_row"]),
        position=unnest(table["position"]) if has_positions else None,
        **{flag: read_flag(flags, flag) for flag in FLAGS},
    )
    path = posixpath.join(context.workspace.run, name)
    write_shard(files.join(context.workspace.records, path), sessions, features)
    return Shard(
        path=path,
        split=split,
        sessions=len(sessions),
        users=len(np.unique(table["user"])),
        pairs=len(flags),
        treated=int(np.count_nonzero(sessions.treatment)),
        purchased=int(np.count_nonzero(sessions.outcome)),
    )


def write_result(written: Tally, context: Context, layout: Layout) -> None:
    tally, logs = layout.tally + written, context.logs
    ordered = sorted(written.gathered["shards"], key=lambda shard: (SPLITS.index(shard.split), shard.path))
    totals = {
        name: sum(getattr(shard, name) for shard in ordered)
        for name in ("sessions", "pairs", "treated", "purchased")
    }
    rejected = {table: reasons for table in given_tables(logs) if (reasons := tally.under("rejected", table))}
    manifest = Manifest(
        fingerprint=context.fingerprint,
        shards=tuple(ordered),
        items=posixpath.join(context.workspace.run, _ITEMS),
        user_features=layout.user_features,
        item_features=layout.item_features,
        positions=Positions(first=tally.least["position"], last=tally.most["position"])
        if logs.leaves
        else None,
        test_from=to_datetime(layout.test_from),
        window_seconds=logs.window.total_seconds(),
        item_level=logs.item_level,
        leave_offset=logs.leave_offset,
        counts=Counts(**totals, left_out=tally.under("left_out"), rejected=rejected),
        with_leave_row=Buying(**tally.under("with_leave_row")),
        without_leave_row=Buying(**tally.under("without_leave_row")),
    )
    result = Result(manifest=manifest, warnings=sorted(tally.warnings))
    files.write_atomic(context.workspace.scratch(RESULT), result.model_dump_json())
