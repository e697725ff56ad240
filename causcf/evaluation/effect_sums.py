"""The average effect over some days: predicted, naive, weighted and measured."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from causcf.evaluation.design import Design, Scored
from causcf.evaluation.metrics import Averages, LevelEffect
from causcf_core.margin.slots import Additive, add_cells
from causcf_core.margin.sums import MIN_GROUPS, MIN_PURCHASES, MarginSums
from causcf_core.statistics.jackknife import GROUPS, leave_groups_out, summarize
from causcf_core.statistics.uplift import arm_difference
from causcf_core.statistics.weights import ratio


def mean_replicates(totals: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """From sums by group of users, [groups, ...]. With too few users only row 0, the mean, is defined."""
    replicates = ratio(leave_groups_out(totals), leave_groups_out(counts))
    replicates[1:] += np.where(np.count_nonzero(counts, axis=0) >= MIN_GROUPS, 0, np.nan)
    return replicates


@dataclass(frozen=True)
class ArmSums(Additive):
    """Each is [groups, labels, levels]. Effects come as replicates, [1 + groups, labels]."""

    pairs: np.ndarray  # as many as the records stand for
    purchases: np.ndarray
    bought: np.ndarray  # their amount, or their number again
    weight: np.ndarray
    weighted_bought: np.ndarray
    effect: np.ndarray
    clipped: np.ndarray

    @classmethod
    def empty(cls, labels: int = 1, levels: int = 2) -> Self:
        return cls(*np.zeros((7, GROUPS, labels, levels)))

    def add(self, scored: Scored, labels: np.ndarray | None = None) -> None:
        cell = scored.group if labels is None else scored.group * self.pairs.shape[1] + labels
        cell, size = self.pairs.shape[2] * cell + scored.sessions.treatment, scored.sessions.weight
        add_cells(
            cell, (self.pairs, size), (self.weight, scored.weight), (self.effect, scored.weigh(scored.effect))
        )
        add_cells(
            cell[scored.bought],
            (self.purchases, None),
            (self.bought, scored.amount),
            (self.weighted_bought, scored.weight[scored.bought] * scored.amount),
        )
        add_cells(cell[scored.clipped], (self.clipped, None if size is None else size[scored.clipped]))

    def comparable(self, level: int = 1) -> np.ndarray:
        """For each label, whether there are purchases and users enough to set a level against none."""
        groups = np.count_nonzero(self.pairs[..., [0, level]], axis=0).min(axis=1)
        return (self.purchases[..., [0, level]].sum(axis=(0, 2)) >= MIN_PURCHASES) & (groups >= MIN_GROUPS)

    def predicted(self) -> np.ndarray:
        return mean_replicates(self.effect.sum(axis=2), self.pairs.sum(axis=2))

    def naive(self, level: int = 1) -> np.ndarray:
        return self._difference(self.bought, self.pairs, level)

    def weighted(self, level: int = 1) -> np.ndarray:
        return self._difference(self.weighted_bought, self.weight, level)

    def _difference(self, totals: np.ndarray, counts: np.ndarray, level: int) -> np.ndarray:
        difference = arm_difference(leave_groups_out(totals), leave_groups_out(counts), level)
        return np.where(self.comparable(level), difference, np.nan)


@dataclass(frozen=True)
class EffectSums:
    names: tuple[str, ...]  # of the levels
    arms: ArmSums
    by_level: np.ndarray  # [levels, groups]: predicted effects over all pairs, if there are more than two
    margin: MarginSums | None

    @classmethod
    def empty(cls, design: Design) -> Self:
        names, unit = design.terms.levels, design.terms.typical_amount
        margin = MarginSums.empty(design.slots, values=1, unit=unit) if design.slots else None
        return cls(names, ArmSums.empty(levels=len(names)), np.zeros((len(names), GROUPS)), margin)

    def add(self, scored: Scored) -> None:
        self.arms.add(scored)
        if (effects := scored.predicted.ite_by_level) is not None:
            add_cells(scored.group, *zip(self.by_level[1:], map(scored.weigh, effects.T[1:]), strict=True))
        if self.margin and scored.placed:
            self.margin.add(scored.placed, values=scored.effect[:, None], outcome=scored.sessions.value)

    def _levels(self) -> tuple[LevelEffect, ...]:
        pairs = self.arms.pairs[:, 0]
        means = mean_replicates(self.by_level.T, pairs.sum(axis=1, keepdims=True))
        return tuple(
            LevelEffect(
                level=name,
                pairs=round(pairs[:, level].sum()),
                model_effect=means[0, level],
                model=summarize(means[:, level]),
                naive=summarize(self.arms.naive(level).ravel()),
                weighted=summarize(self.arms.weighted(level).ravel()),
            )
            for level, name in enumerate(self.names)
            if level and len(self.names) > 2
        )

    def averages(self) -> Averages | None:
        if not (pairs := self.arms.pairs.sum()):
            return None
        predicted = self.arms.predicted().ravel()
        replicates = self.margin.replicates() if self.margin else np.full((2, 1 + GROUPS), np.nan)
        measured, at_margin = map(np.ravel, replicates)
        error = summarize(predicted - measured)
        return Averages(
            pairs=round(pairs),
            purchases=int(self.arms.purchases.sum()),
            model_effect=predicted[0],
            model=summarize(predicted),
            model_on_treated=summarize(mean_replicates(self.arms.effect[:, 0, 1], self.arms.pairs[:, 0, 1])),
            naive=summarize(self.arms.naive().ravel()),
            weighted=summarize(self.arms.weighted().ravel()),
            rdd=summarize(measured),
            model_at_margin=summarize(at_margin),
            error=error,
            error_at_margin=summarize(at_margin - measured),
            absolute_error=abs(error.value) if error else None,
            clipped_share=self.arms.clipped.sum() / pairs,
            levels=self._levels(),
        )
