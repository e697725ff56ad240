"""Log-loss, and bins of predicted probability that are fixed in advance, so that their sums add."""

import numpy as np
from scipy import special

FINE_BINS = 640
_LOG_ODDS_LIMIT = 16
_NEAREST_CERTAINTY = 1e-7


def log_loss(probability: np.ndarray, outcome: np.ndarray) -> np.ndarray:
    """For each pair, in nats. A certain and wrong prediction costs about 16."""
    return -np.log(np.where(outcome, probability, 1 - probability).clip(_NEAREST_CERTAINTY))


def entropy(rate: float) -> float:
    """The log-loss of predicting the overall rate for every pair."""
    return float(special.entr(rate) + special.entr(1 - rate))


def fine_bins(probability: np.ndarray) -> np.ndarray:
    """Even in log-odds, since purchase rates span orders of magnitude."""
    place = (special.logit(probability) + _LOG_ODDS_LIMIT) * (FINE_BINS / (2 * _LOG_ODDS_LIMIT))
    return place.clip(0, FINE_BINS - 1).astype(np.int64)


def merge_bins(pairs: np.ndarray, bins: int) -> np.ndarray:
    """[fine bins, at most `bins`] of zeros and ones: joins neighbours into bins of about equal size."""
    target = np.minimum((pairs.cumsum() - pairs / 2) * bins // pairs.sum(), bins - 1)
    return (target[:, None] == np.unique(target[pairs > 0])).astype(float)
