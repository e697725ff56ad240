"""`causcf rdd`: the feed's effect by regression discontinuity at the leave position.

It reads the records twice and keeps only sums, so memory does not grow with the logs.
`causcf_core.margin.sums` offers the default estimate on its own, for chosen splits and subsets.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from causcf.evaluation import rdd_checks, rdd_summary
from causcf.evaluation.rdd_balance import BalanceSums, feature_vectors
from causcf.evaluation.rdd_items import ItemSums, StudiedItems, pair_tables
from causcf.evaluation.rdd_result import Discontinuity, JumpPoint, PositionEffect, finite
from causcf.evaluation.rdd_window import LAGS, Profile, WindowSums
from causcf_core import files
from causcf_core.margin.slots import Slots
from causcf_core.margin.sums import MIN_PURCHASES, MarginSums
from causcf_core.records.items import read_items
from causcf_core.records.manifest import Buying, read_manifest
from causcf_core.records.sessions import Sessions
from causcf_core.records.shards import read_shards
from causcf_core.settings import Job
from causcf_core.statistics.jackknife import Estimate, summarize
from causcf_core.statistics.margin import Margin
from causcf_core.statistics.weights import ratio

UserVectors = Callable[[Sessions], np.ndarray]  # to [sessions, k]
Shards = Callable[[], Iterable[Sessions]]  # called once for each pass

_ITEMS_WITH_BALANCE = 3


@dataclass(frozen=True)
class LeaveRows:
    """What `prepare` noted about the leaves table."""

    kept: Buying
    lost: Buying
    offset: int = 0


def rdd(job: Job, user_vectors: UserVectors | None = None) -> Discontinuity:
    """Writes `rdd.json`. Balance is tested on `user_vectors` if given, and otherwise on the user features."""
    manifest = read_manifest(job.records)

    def shards() -> Iterable[Sessions]:
        return (sessions for _, sessions in read_shards(job.records, manifest))

    if manifest.positions is None:
        result = Discontinuity(summary=rdd_summary.NO_POSITIONS)
        result = result.model_copy(update=_compare_arms(sum(map(_count_arms, shards()), np.zeros((3, 2)))))
    else:
        result = measure(
            shards,
            LeaveRows(manifest.with_leave_row, manifest.without_leave_row, manifest.leave_offset),
            StudiedItems.choose(read_items(job.records, manifest)),
            user_vectors or partial(feature_vectors, features=manifest.user_features),
        )
    files.write_atomic(files.join(job.output, "rdd.json"), result.model_dump_json(indent=1))
    return result


def measure(
    shards: Shards,
    leave_rows: LeaveRows,
    items: StudiedItems | None = None,
    user_vectors: UserVectors = lambda sessions: np.empty((len(sessions), 0)),
) -> Discontinuity:
    """The result for sessions from anywhere. Without `items` it has no tables of items or of balance."""
    slots = Slots.choose(shards())
    after, before, window = MarginSums.empty(slots), MarginSums.empty(slots), WindowSums.empty(slots)
    arms = np.zeros((3, 2))
    for sessions in shards():
        placed = slots.place(sessions)
        after.add(placed)
        before.add(placed, outcome=sessions.bought_before)
        window.add(placed)
        arms += _count_arms(sessions)

    margin = after.fit()
    estimate = summarize(margin.effect) if margin else None
    paper = (
        summarize(window.paper_effect())
        if window.bought[:, np.isin(LAGS, (0, 1))].sum() >= MIN_PURCHASES
        else None
    )
    figures = _compare_arms(arms) | {"paper": paper, "paper_effect": paper.value if paper else None}
    if margin is None or estimate is None:
        return Discontinuity(
            summary=rdd_summary.not_estimable(after.obstacle() or "they are too few"), **figures
        )

    profile = window.profile(margin)
    yardstick = rdd_checks.Yardstick.of(estimate, margin.average(margin.seen_rates)[0])
    position_check, offset = rdd_checks.check_leave_position(profile, yardstick, leave_rows.offset)
    checks = [
        position_check,
        rdd_checks.check_lost_leave_rows(leave_rows.kept, leave_rows.lost, yardstick),
        rdd_checks.check_placebo_cutoffs(profile, yardstick),
        rdd_checks.check_earlier_purchases(before, yardstick),
        rdd_checks.check_sample_size(after),
    ]
    if items:
        figures |= _study_items(shards, slots, margin, estimate, items, user_vectors)
    fixed_effects = window.fixed_effects()
    result = Discontinuity(
        effect=estimate.value,
        low=estimate.low,
        high=estimate.high,
        error=estimate.error,
        verdict=rdd_checks.verdict(checks, estimate, yardstick),
        summary="",
        checks=tuple(checks),
        detectable_effect=max(
            rdd_checks.detectable(estimate.error), *(check.detectable or 0 for check in checks)
        ),
        suggested_leave_offset=offset,
        unseen_rate=margin.average(margin.unseen_rates)[0],
        fixed_effects=summarize(fixed_effects),
        found_gap=summarize(fixed_effects - margin.effect),
        ran_out_share=after.sessions[0, 1].sum() / after.sessions.sum(),
        jump=_describe_jump(profile),
        positions=_describe_positions(margin, window),
        **figures,
    )
    return result.model_copy(update={"summary": rdd_summary.in_words(result)})


def _count_arms(sessions: Sessions) -> np.ndarray:
    """Pairs, purchases and pairs seen elsewhere, each for unseen and then seen pairs."""
    seen = sessions.treatment
    flagged = seen, seen[sessions.outcome > 0], seen[sessions.seen_elsewhere > 0]
    return np.array([np.bincount(arm, minlength=2) for arm in flagged])


def _compare_arms(counts: np.ndarray) -> dict[str, Any]:
    bought, elsewhere = ratio(counts[1:], counts[0])
    return {"naive_effect": finite(bought[1] - bought[0]), "seen_elsewhere_share": finite(elsewhere[0])}


def _study_items(
    shards: Shards,
    slots: Slots,
    margin: Margin,
    overall: Estimate,
    items: StudiedItems,
    user_vectors: UserVectors,
) -> dict[str, Any]:
    sums, tables, balance = ItemSums.empty(len(items.ids)), pair_tables(margin), None
    for sessions in shards():
        placed, item, vectors = slots.place(sessions), items.of_row[sessions.item_row], user_vectors(sessions)
        balance = balance or BalanceSums.empty(slots, len(items.ids), vectors.shape[1])
        balance.add(placed, item, vectors)
        sums.add(placed, item, *tables)
    assert balance is not None
    return {
        "items": sums.describe(items.ids, overall, balance.paper_item_effects()),
        "balance": balance.by_position(),
        "item_balance": {
            name: balance.of_item(row) for row, name in enumerate(items.ids[:_ITEMS_WITH_BALANCE])
        },
    }


def _describe_jump(profile: Profile) -> tuple[JumpPoint, ...]:
    columns = LAGS.tolist(), profile.pairs[0], profile.bought[0], profile.expected[0]
    return tuple(
        JumpPoint(
            lag=lag,
            pairs=int(pairs),
            rate=bought / pairs,
            baseline=expected / pairs,
            excess=summarize(profile.excess(lag, lag)),
        )
        for lag, pairs, bought, expected in zip(*columns, strict=True)
        if pairs
    )


def _describe_positions(margin: Margin, window: WindowSums) -> tuple[PositionEffect, ...]:
    sessions = window.cutoffs.sum(axis=0)
    paper = ratio(window.jumps.sum(axis=0), sessions)
    # Where few purchases are expected in an arm, an interval from the jackknife would be far too narrow.
    purchases = np.minimum(margin.seen_pairs[0], margin.unseen_pairs[0]) * margin.unseen_rates[0]
    effects = np.where(purchases >= MIN_PURCHASES, margin.slot_effects, np.nan)
    return tuple(
        PositionEffect(
            position=int(window.slots.starts[slot]),
            sessions=int(sessions[slot]),
            weight=margin.weights[0, slot],
            effect=summarize(effects[:, slot]),
            paper_effect=finite(paper[slot]),
        )
        for slot in np.flatnonzero(margin.weights[0])
    )
