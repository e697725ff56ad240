"""The chance that a served pair gets each level of treatment, and the weights that undo it."""

import numpy as np

CLIP = 0.02  # so that no pair counts for more than fifty
_PRIOR_PAIRS = 2


def level_shares(pairs: np.ndarray, prior_scale: float = 1.0) -> np.ndarray:
    """From [strata, levels] to shares, pulled a little towards the overall ones, which new strata get.

    `prior_scale` is how many pairs each one in the records stands for, on average.
    """
    overall, prior = (pairs.sum(axis=0) + 1 / pairs.shape[1]) / (pairs.sum() + 1), _PRIOR_PAIRS * prior_scale
    return (pairs + prior * overall) / (pairs.sum(axis=1, keepdims=True) + prior)


def relative_clips(pairs: np.ndarray) -> np.ndarray:
    """[levels]: `CLIP` as it is for two even arms, scaled to each level's share, which may be far less."""
    return np.minimum(2 * CLIP * (pairs.sum(axis=0) + 1) / pairs.sum(), CLIP)


def inverse_weights(shares: np.ndarray, least: np.ndarray | float = CLIP) -> np.ndarray:
    """[strata, levels], after clipping."""
    return 1 / shares.clip(least, 1 - np.min(least))


def is_clipped(shares: np.ndarray, least: np.ndarray | float = CLIP) -> np.ndarray:
    """[strata]"""
    return np.asarray((shares < least).any(axis=1))
