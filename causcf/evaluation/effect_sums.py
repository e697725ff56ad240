"""The average effect over some days: predicted, naive, weighted and measured."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from causcf.evaluation.design import Scored
from causcf.evaluation.metrics import Averages
from causcf_core.margin.slots import Additive, Slots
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
    """Each is [groups, labels, unseen then seen]. Effects come as replicates, [1 + groups, labels]."""

    pairs: np.ndarray
    bought: np.ndarray
    weight: np.ndarray
    weighted_bought: np.ndarray
    effect: np.ndarray
    clipped: np.ndarray

    @classmethod
    def empty(cls, labels: int = 1) -> Self:
        return cls(*np.zeros((6, GROUPS, labels, 2)))

    def add(self, scored: Scored, labels: np.ndarray | None = None) -> None:
        cell = scored.group if labels is None else scored.group * self.pairs.shape[1] + labels
        cell = 2 * cell + scored.sessions.treatment
        bought = np.flatnonzero(scored.sessions.outcome)
        for sums, cells, term in (
            (self.pairs, cell, None),
            (self.bought, cell[bought], None),
            (self.weight, cell, scored.weight),
            (self.weighted_bought, cell[bought], scored.weight[bought]),
            (self.effect, cell, scored.effect),
            (self.clipped, cell[scored.clipped], None),
        ):
            sums += np.bincount(cells, term, sums.size).reshape(sums.shape)

    @property
    def comparable(self) -> np.ndarray:
        """For each label, whether there are purchases and users enough to compare its arms."""
        groups = np.count_nonzero(self.pairs, axis=0).min(axis=1)
        return (self.bought.sum(axis=(0, 2)) >= MIN_PURCHASES) & (groups >= MIN_GROUPS)

    def predicted(self) -> np.ndarray:
        return mean_replicates(self.effect.sum(axis=2), self.pairs.sum(axis=2))

    def naive(self) -> np.ndarray:
        return self._difference(self.bought, self.pairs)

    def weighted(self) -> np.ndarray:
        return self._difference(self.weighted_bought, self.weight)

    def _difference(self, totals: np.ndarray, counts: np.ndarray) -> np.ndarray:
        difference = arm_difference(leave_groups_out(totals), leave_groups_out(counts))
        return np.where(self.comparable, difference, np.nan)


@dataclass(frozen=True)
class EffectSums:
    arms: ArmSums
    margin: MarginSums | None

    @classmethod
    def empty(cls, slots: Slots | None) -> Self:
        return cls(ArmSums.empty(), MarginSums.empty(slots, values=1) if slots else None)

    def add(self, scored: Scored) -> None:
        self.arms.add(scored)
        if self.margin and scored.placed:
            self.margin.add(scored.placed, values=scored.effect[:, None])

    def averages(self) -> Averages | None:
        if not (pairs := self.arms.pairs.sum()):
            return None
        predicted = self.arms.predicted().ravel()
        replicates = self.margin.replicates() if self.margin else np.full((2, 1 + GROUPS), np.nan)
        measured, at_margin = map(np.ravel, replicates)
        error = summarize(predicted - measured)
        return Averages(
            pairs=int(pairs),
            purchases=int(self.arms.bought.sum()),
            model_effect=predicted[0],
            model=summarize(predicted),
            naive=summarize(self.arms.naive().ravel()),
            weighted=summarize(self.arms.weighted().ravel()),
            rdd=summarize(measured),
            model_at_margin=summarize(at_margin),
            error=error,
            error_at_margin=summarize(at_margin - measured),
            absolute_error=abs(error.value) if error else None,
            clipped_share=self.arms.clipped.sum() / pairs,
        )
