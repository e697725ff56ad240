"""Pulls noisy estimates towards a common value, by how much of their spread is noise."""

import numpy as np


def shrink(estimates: np.ndarray, variances: np.ndarray, centre: float) -> tuple[np.ndarray, np.ndarray]:
    """Posterior means and variances under a normal prior about `centre`.

    The prior's variance comes from DerSimonian and Laird's moment equation. The variances returned allow for
    its own error, so finding no spread in noisy data does not make every interval vanish.
    """
    precision = 1 / variances
    excess = (precision * (estimates - centre) ** 2).sum() - len(estimates)
    spread = max(excess / precision.sum(), 0)
    wide_spread = max(spread, np.sqrt(2 * len(estimates)) / precision.sum())
    means = centre + (estimates - centre) * spread / (spread + variances)
    return means, variances * wide_spread / (wide_spread + variances)
