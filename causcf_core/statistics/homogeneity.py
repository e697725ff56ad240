"""The paper's population homogeneity test (Equation 14) and its gated average (Algorithm 1)."""

import numpy as np

from causcf_core.statistics.weights import ratio

BALANCED_BELOW = 0.1


def moments(vectors: np.ndarray) -> np.ndarray:
    """[n, 1 + 2k]: a one, the vector and its squares. Sums of these rows describe a population."""
    return np.hstack([np.ones((len(vectors), 1)), vectors, np.square(vectors, dtype=float)])


def standardized_difference(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Equation 14 for two sums of `moments`, [..., 1 + 2k]. NaN if k is 0 or a side has under 2 rows."""
    dimensions = first.shape[-1] // 2
    means, variances = [], []
    for sums in first.astype(float), second.astype(float):
        count = sums[..., :1]
        means.append(ratio(sums[..., 1 : 1 + dimensions], count))
        variances.append(ratio(sums[..., 1 + dimensions :] - count * means[-1] ** 2, count - 1))
    # The floor is rounding error: a dimension that is the same for everyone counts as balanced.
    floor = 1e-7 * (means[0] ** 2 + means[1] ** 2) + 1e-30
    spread = np.sqrt(np.maximum((variances[0] + variances[1]) / 2, floor))
    return ratio((np.abs(means[0] - means[1]) / spread).sum(axis=-1), np.array(dimensions))


def chance_difference(first_count: np.ndarray, second_count: np.ndarray) -> np.ndarray:
    """What Equation 14 gives on average for two samples of one population: 0.1 at 127 rows a side."""
    return np.sqrt(2 / np.pi * ratio(first_count + second_count, first_count * second_count))


def gated_effects(pairs: np.ndarray, bought: np.ndarray, differences: np.ndarray) -> np.ndarray:
    """Algorithm 1: each item's effect, or NaN where no cutoff passes the gate.

    Args:
        pairs, bought: [items, cutoffs, 2], for the last seen slot and then the first unseen one.
        differences: [items, cutoffs], from Equation 14.
    """
    rates = ratio(bought, pairs, 0)
    weights = np.where(differences < BALANCED_BELOW, pairs.sum(axis=2), 0)
    return ratio((weights * (rates[..., 0] - rates[..., 1])).sum(axis=1), weights.sum(axis=1))
