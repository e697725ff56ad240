"""`causcf rdd`: the feed's effect by regression discontinuity at the leave position.

It reads the records twice and keeps only sums, so memory does not grow with the logs.
`causcf_core.margin.sums` offers the default estimate on its own, for chosen splits and subsets.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from causcf.evaluation import rdd_checks, rdd_summary
from causcf.evaluation.rdd_balance import BalanceSums, feature_vectors
from causcf.evaluation.rdd_items import ItemSums, StudiedItems, pair_tables
from causcf.evaluation.rdd_result import Discontinuity, JumpPoint, PositionEffect, finite
from causcf.evaluation.rdd_window import LAGS, Profile, WindowSums
from causcf.evaluation.terms import Terms
from causcf_core import files
from causcf_core.margin.slots import Placed, Slots, add_cells
from causcf_core.margin.sums import MIN_PURCHASES, MarginSums
from causcf_core.records.items import read_items
from causcf_core.records.manifest import SPLITS, Buying, read_manifest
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


@dataclass(frozen=True)
class _Sums:
    margin: MarginSums
    window: WindowSums

    @classmethod
    def empty(cls, slots: Slots, unit: float = 1.0) -> Self:
        return cls(MarginSums.empty(slots, unit=unit), WindowSums.empty(slots))

    def add(self, placed: Placed) -> None:
        self.margin.add(placed, outcome=placed.sessions.value)
        self.window.add(placed)


def rdd(job: Job, user_vectors: UserVectors | None = None) -> Discontinuity:
    """Writes `rdd.json`."""
    result = measure_job(job, user_vectors)
    files.write_atomic(files.join(job.output, "rdd.json"), result.model_dump_json(indent=1))
    return result


def measure_job(job: Job, user_vectors: UserVectors | None = None) -> Discontinuity:
    """Balance is tested on `user_vectors` if given, and otherwise on the user features."""
    manifest = read_manifest(job.records)
    terms = Terms.of(manifest)

    def shards(user_features: bool = False) -> Iterable[Sessions]:
        return (sessions for _, sessions in read_shards(job.records, manifest, SPLITS, user_features))

    if manifest.positions is None:
        arms = sum(map(_count_arms, shards()), np.zeros((3, 2)))
        return Discontinuity(summary=rdd_summary.no_positions(terms), **_compare_arms(arms, terms))
    return measure(
        shards,
        LeaveRows(manifest.with_leave_row, manifest.without_leave_row, manifest.leave_offset),
        StudiedItems.choose(read_items(job.records, manifest)),
        user_vectors or partial(feature_vectors, features=manifest.user_features),
        terms,
        partial(shards, user_features=True),
    )


def measure(
    shards: Shards,
    leave_rows: LeaveRows,
    items: StudiedItems | None = None,
    user_vectors: UserVectors = lambda sessions: np.empty((len(sessions), 0)),
    terms: Terms = Terms(),  # noqa: B008 (it is frozen)
    shards_with_features: Shards | None = None,
) -> Discontinuity:
    """The result for sessions from anywhere. Without `items` it has no tables of items or of balance."""
    slots = Slots.choose(shards())
    before, arms = MarginSums.empty(slots), np.zeros((3, 2))
    # Faults of the logs show more clearly in what was bought than in how much, so the checks use that.
    purchases = outcome = _Sums.empty(slots)
    if terms.has_amounts:
        outcome = _Sums.empty(slots, terms.typical_amount)
    for sessions in shards():
        placed = slots.place(sessions)
        outcome.add(placed)
        if terms.has_amounts:
            purchases.add(replace(placed, sessions=replace(sessions, amount=None)))
        before.add(placed, outcome=sessions.bought_before)
        arms += _count_arms(sessions)

    after, window = outcome.margin, outcome.window
    margin = after.fit()
    chances = purchases.margin.fit() if terms.has_amounts else margin
    estimate, on_chance = (summarize(fit.effect) if fit else None for fit in (margin, chances))
    beside_leave = window.bought[:, np.isin(LAGS, (0, 1))].sum() / after.unit
    paper = summarize(window.paper_effect()) if beside_leave >= MIN_PURCHASES else None
    figures = _compare_arms(arms, terms) | {"paper": paper, "paper_effect": paper.value if paper else None}
    if not (margin and estimate and chances and on_chance):
        obstacle = purchases.margin.obstacle() or (
            f"a few purchases make up most of the {terms.outcome}" if after.obstacle() else "they are too few"
        )
        return Discontinuity(summary=rdd_summary.not_estimable(obstacle), **figures)

    seen_chance, seen_rate = (fit.average(fit.seen_rates)[0] for fit in (chances, margin))
    profile, yardstick = purchases.window.profile(chances), rdd_checks.Yardstick.of(on_chance, seen_chance)
    position_check, offset = rdd_checks.check_leave_position(profile, yardstick, leave_rows.offset)
    checks = [
        position_check,
        rdd_checks.check_lost_leave_rows(leave_rows.kept, leave_rows.lost, yardstick),
        rdd_checks.check_placebo_cutoffs(profile, yardstick),
        rdd_checks.check_earlier_purchases(before, yardstick),
        rdd_checks.check_sample_size(after),
    ]
    unnoticed = max(check.detectable or 0 for check in checks) * float(ratio(seen_rate, seen_chance, 1))
    if items:
        figures |= _study_items(shards_with_features or shards, slots, margin, estimate, items, user_vectors)
    fixed_effects = window.fixed_effects()
    result = Discontinuity(
        effect=estimate.value,
        low=estimate.low,
        high=estimate.high,
        error=estimate.error,
        verdict=rdd_checks.verdict(checks, estimate, rdd_checks.Yardstick.of(estimate, seen_rate)),
        summary="",
        checks=tuple(checks),
        detectable_effect=max(rdd_checks.detectable(estimate.error), unnoticed),
        suggested_leave_offset=offset,
        purchase_effect=on_chance if terms.has_amounts else None,
        unseen_rate=margin.average(margin.unseen_rates)[0],
        fixed_effects=summarize(fixed_effects),
        found_gap=summarize(fixed_effects - margin.effect),
        ran_out_share=after.sessions[0, 1].sum() / after.sessions.sum(),
        jump=_describe_jump(window.profile(margin)),
        positions=_describe_positions(margin, window),
        **figures,
    )
    return result.model_copy(update={"summary": rdd_summary.in_words(result, terms)})


def _count_arms(sessions: Sessions) -> np.ndarray:
    """Pairs, their outcomes and pairs seen elsewhere, each for the control and then the first level."""
    sums, weight = np.zeros((3, 1 + max(1, int(sessions.treatment.max())))), sessions.weight
    bought, elsewhere = np.flatnonzero(sessions.outcome), np.flatnonzero(sessions.seen_elsewhere)
    add_cells(sessions.treatment, (sums[0], weight))
    add_cells(sessions.treatment[bought], (sums[1], sessions.value[bought]))
    add_cells(sessions.treatment[elsewhere], (sums[2], None if weight is None else weight[elsewhere]))
    return sums[:, :2]


def _compare_arms(counts: np.ndarray, terms: Terms) -> dict[str, Any]:
    bought, elsewhere = ratio(counts[1:], counts[0])
    naive, share = finite(bought[1] - bought[0]), finite(elsewhere[0])
    return {"outcome": terms.outcome, "naive_effect": naive, "seen_elsewhere_share": share}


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
        "items": sums.describe(items.ids, overall, balance.paper_item_effects(), margin.unit),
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
    effects = np.where(purchases / margin.unit >= MIN_PURCHASES, margin.slot_effects, np.nan)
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
