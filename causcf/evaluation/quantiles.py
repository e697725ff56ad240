"""Predicted and measured effects on the held-out days, by quantile of predicted effect."""

import numpy as np

from causcf.evaluation.design import HELD_OUT, Design, Scored
from causcf.evaluation.effect_sums import ArmSums
from causcf.evaluation.predictor import Predict
from causcf.evaluation.rdd_items import ItemSums, pair_tables
from causcf_core.margin.sums import MIN_PURCHASES
from causcf_core.statistics.bands import band_edges, band_of
from causcf_core.statistics.jackknife import GROUPS, leave_groups_out
from causcf_core.statistics.weights import ratio

_SAMPLE_PAIRS = 200_000
_PURCHASES_PER_QUANTILE = 5000
_ROUNDING = 1e-7  # predictions closer than this differ by float32 arithmetic alone


def quantile_edges(design: Design, predict: Predict, bands: int | None = None) -> np.ndarray:
    """From the first held-out shards, which hold a random sample of users.

    Sampled controls count once each here, which spreads the seen pairs more evenly over the quantiles.
    """
    sample: list[np.ndarray] = []
    for scored in design.score(predict, HELD_OUT):
        sample.append(scored.effect)
        if sum(map(len, sample)) >= _SAMPLE_PAIRS:
            break
    if not sample or np.ptp(effects := np.concatenate(sample)) < _ROUNDING * design.terms.typical_amount:
        return np.empty(0)
    purchases = sum(shard.purchased for shard in design.manifest.shards_of(HELD_OUT))
    return band_edges(effects, bands or min(max(purchases // _PURCHASES_PER_QUANTILE, 3), 10))


class QuantileSums:
    """Quantiles share the shape of the overall baseline, each at the level of its own unseen pairs.

    A baseline fitted to each quantile of a single day is mostly noise, and would hide a sound ranking.
    """

    def __init__(self, design: Design, edges: np.ndarray) -> None:
        self.by_weighting = design.slots is None
        self._edges, self._margin, self._count = edges, design.margin, len(edges) + 1
        self._tables = pair_tables(design.margin) if design.margin else None
        self._arms = ArmSums.empty(self._count, len(design.terms.levels))
        self._at_margin = ItemSums.empty(GROUPS * self._count)
        self._effect_at_margin = np.zeros(GROUPS * self._count)

    @property
    def pairs(self) -> np.ndarray:
        return self._arms.pairs.sum(axis=(0, 2))

    def add(self, scored: Scored) -> None:
        quantile = band_of(scored.effect, self._edges)
        self._arms.add(scored, quantile)
        if self._tables and scored.placed:
            cell = scored.group * self._count + quantile
            self._at_margin.add(scored.placed, cell, *self._tables)
            weight = self._tables[0][1, scored.placed.slot] * scored.sessions.treatment
            self._effect_at_margin += np.bincount(cell, weight * scored.effect, GROUPS * self._count)

    def replicates(self) -> tuple[np.ndarray, np.ndarray]:
        """Predicted and measured effects on the same pairs, each [1 + groups, quantiles]."""
        predicted = self._arms.predicted()
        if self.by_weighting:
            return predicted, self._arms.weighted()
        if self._margin is None:
            return predicted, np.full_like(predicted, np.nan)

        shape = predicted.shape
        sums = ItemSums(
            *(
                leave_groups_out(term.reshape(GROUPS, -1)).reshape(-1, 2)
                for term in vars(self._at_margin).values()
            )
        )
        measured = sums.unshrunk(0)[0].reshape(shape)
        # An error in the shared baseline scales with the purchase rate of each quantile: a false trend.
        baseline = self._margin.average(self._margin.unseen_rates)
        unseen_rate = ratio(sums.outcome, sums.weight)[: self._count, 1] - measured[0]
        measured = measured - np.outer(baseline / baseline[0] - 1, unseen_rate)

        enough = self._arms.comparable() & (self._arms.purchases.sum(axis=0).min(axis=1) >= MIN_PURCHASES)
        enough &= np.isfinite(measured).all(axis=0)
        effect = leave_groups_out(self._effect_at_margin.reshape(GROUPS, -1))
        at_margin = ratio(effect, sums.weight[:, 1].reshape(shape))
        return np.where(enough, at_margin, predicted), np.where(enough, measured, np.nan)
