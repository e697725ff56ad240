"""Predicted, naive, weighted and measured effects within labelled subsets of pairs."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from causcf.evaluation.design import Scored
from causcf.evaluation.metrics import Averages
from causcf.evaluation.rdd_margin import MIN_GROUPS, MIN_PURCHASES, MarginSums
from causcf.evaluation.rdd_slots import Additive, Slots
from causcf_core.statistics.jackknife import GROUPS, leave_groups_out, summarize
from causcf_core.statistics.uplift import arm_difference
from causcf_core.statistics.weights import ratio


def mean_replicates(totals: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """From sums by group of users, [groups, ...]. With too few users only row 0, the mean, is defined."""
    replicates = ratio(leave_groups_out(totals), leave_groups_out(counts))
    replicates[1:] += np.where(np.count_nonzero(counts, axis=0) >= MIN_GROUPS, 0, np.nan)
    return replicates


class Effects(NamedTuple):
    """Each is replicates, [1 + groups, labels], and NaN where the data are too few."""

    predicted: np.ndarray
    naive: np.ndarray
    weighted: np.ndarray
    measured: np.ndarray
    predicted_at_margin: np.ndarray


@dataclass(frozen=True)
class ArmSums(Additive):
    """Each is [groups, labels, unseen then seen]."""

    pairs: np.ndarray
    bought: np.ndarray
    weight: np.ndarray
    weighted_bought: np.ndarray
    effect: np.ndarray
    clipped: np.ndarray

    def add(self, scored: Scored, labels: np.ndarray | None) -> None:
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

    def difference(self, totals: np.ndarray, counts: np.ndarray) -> np.ndarray:
        enough = (self.bought.sum(axis=(0, 2)) >= MIN_PURCHASES) & (
            np.count_nonzero(self.pairs, axis=0).min(axis=1) >= MIN_GROUPS
        )
        return np.where(enough, arm_difference(leave_groups_out(totals), leave_groups_out(counts)), np.nan)


@dataclass(frozen=True)
class EffectSums:
    arms: ArmSums
    margin: MarginSums | None

    @classmethod
    def empty(cls, slots: Slots | None, labels: int = 1) -> Self:
        margin = MarginSums.empty(slots, labels, values=1) if slots else None
        return cls(ArmSums(*np.zeros((6, GROUPS, labels, 2))), margin)

    def add(self, scored: Scored, labels: np.ndarray | None = None) -> None:
        self.arms.add(scored, labels)
        if self.margin and scored.placed:
            self.margin.add(scored.placed, labels, scored.effect[:, None])

    def effects(self) -> Effects:
        arms = self.arms
        predicted = mean_replicates(arms.effect.sum(axis=2), arms.pairs.sum(axis=2))
        unknown = np.full_like(predicted, np.nan)
        measured, at_margin = self.margin.replicates() if self.margin else (unknown, unknown[..., None])
        return Effects(
            predicted=predicted,
            naive=arms.difference(arms.bought, arms.pairs),
            weighted=arms.difference(arms.weighted_bought, arms.weight),
            measured=measured,
            predicted_at_margin=at_margin[..., 0],
        )

    def averages(self) -> Averages | None:
        """Of sums with one label; `None` if they are empty."""
        if not (pairs := self.arms.pairs.sum()):
            return None
        predicted, naive, weighted, measured, at_margin = (effect[:, 0] for effect in self.effects())
        error = summarize(predicted - measured)
        return Averages(
            pairs=int(pairs),
            purchases=int(self.arms.bought.sum()),
            model_effect=predicted[0],
            model=summarize(predicted),
            naive=summarize(naive),
            weighted=summarize(weighted),
            rdd=summarize(measured),
            model_at_margin=summarize(at_margin),
            error=error,
            error_at_margin=summarize(at_margin - measured),
            absolute_error=abs(error.value) if error else None,
            clipped_share=self.arms.clipped.sum() / pairs,
        )
