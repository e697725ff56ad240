"""The chance that a served pair is seen, and the weights that undo it."""

import numpy as np

CLIP = 0.02  # so that no pair counts for more than fifty
_PRIOR_PAIRS = 2


def seen_shares(seen: np.ndarray, served: np.ndarray) -> np.ndarray:
    """Each stratum's share of pairs seen, pulled a little towards the overall share, which new ones get."""
    overall = (seen.sum() + 0.5) / (served.sum() + 1)
    return (seen + _PRIOR_PAIRS * overall) / (served + _PRIOR_PAIRS)


def inverse_weights(propensity: np.ndarray) -> np.ndarray:
    """[strata, unseen then seen]: `1 / (1 - e)` and `1 / e`, after clipping."""
    clipped = propensity.clip(CLIP, 1 - CLIP)
    return 1 / np.column_stack([1 - clipped, clipped])


def is_clipped(propensity: np.ndarray) -> np.ndarray:
    return (propensity < CLIP) | (propensity > 1 - CLIP)
