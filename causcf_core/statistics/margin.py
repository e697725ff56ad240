"""The forward-looking discontinuity estimate: the effect at the slots where users leave.

For each slot it takes *every* session that saw the slot, since how much further a session went may depend on
what it found there. From their purchase rate it subtracts what the baseline expects of those same sessions,
had they not seen it. Slots are then averaged by how many users leave just before them.
"""

from dataclasses import dataclass

import numpy as np

from causcf_core.statistics.baseline import Baseline, fit_baseline
from causcf_core.statistics.depth import depth_scores, is_paged
from causcf_core.statistics.weights import ratio, slot_weights


@dataclass(frozen=True)
class Margin:
    """Arrays are [replicates, slots] unless noted."""

    weights: np.ndarray  # sum to 1 over slots; NaN if no slot was both seen and just missed
    unseen_pairs: np.ndarray
    seen_pairs: np.ndarray
    seen_rates: np.ndarray
    unseen_rates: np.ndarray  # expected of the pairs that were seen, had they not been
    baseline: Baseline
    scores: np.ndarray  # [2, depths]
    unit: float = 1.0  # what `baseline` counts as one purchase

    def baseline_rates(self, scores: np.ndarray) -> np.ndarray:
        """`Baseline.rates` in the outcome's units."""
        return self.unit * self.baseline.rates(scores)

    @property
    def slot_effects(self) -> np.ndarray:
        return self.seen_rates - self.unseen_rates

    @property
    def effect(self) -> np.ndarray:
        """[replicates]"""
        return self.average(self.slot_effects)

    def average(self, by_slot: np.ndarray) -> np.ndarray:
        return (self.weights * by_slot).sum(axis=1)


def measurable_mood(bought: np.ndarray) -> float:
    """The unseen purchases that tell depths apart: in each slot, all but those of its commonest depth."""
    unseen = np.triu(bought[0])
    return float((unseen.sum(axis=0) - unseen.max(axis=0)).sum())


def fit_margin(
    pairs: np.ndarray, bought: np.ndarray, just_missed: np.ndarray, sessions: np.ndarray, unit: float = 1.0
) -> Margin:
    """Slot `j`, counted from 0, is seen at depths above `j`.

    Args:
        pairs, bought: [replicates, 2, depths, slots]. Sessions that ran out of slots come second on axis 1.
        just_missed: [replicates, slots], the pairs that were the first unseen of their session.
        sessions: [2, depths].
        unit: if `bought` sums amounts, their `Manifest.typical_amount`. In that unit they vary as counts of
            purchases do, so the same baseline fits them, as a quasi-likelihood.
    """
    scores = depth_scores(sessions, is_paged(sessions, pairs[0]))
    unseen, counts = np.triu(pairs[:, 0]), np.triu(bought[:, 0]) / unit
    # One large order in a slot that few missed could make its rate exceed 1.
    counts *= np.minimum(ratio(unseen.sum(axis=1), counts.sum(axis=1), 1), 1)[:, None]
    baseline = fit_baseline(unseen, counts, scores[0])
    seen = np.tril(pairs, -1).reshape(len(pairs), scores.size, -1)
    used = seen[0].any(axis=1)
    expected = unit * (seen[:, used] * baseline.rates(scores.reshape(-1, 1)[used])).sum(axis=1)
    viewers = seen.sum(axis=1)
    weights = slot_weights(just_missed, viewers)
    return Margin(
        weights=ratio(weights, weights.sum(axis=1, keepdims=True)),
        unseen_pairs=unseen.sum(axis=1),
        seen_pairs=viewers,
        seen_rates=ratio(np.tril(bought.sum(axis=1), -1).sum(axis=1), viewers, 0),
        unseen_rates=ratio(expected, viewers, 0),
        baseline=baseline,
        scores=scores,
        unit=unit,
    )
