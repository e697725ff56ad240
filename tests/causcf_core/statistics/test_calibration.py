import numpy as np
from pytest import approx

from causcf_core.statistics.calibration import FINE_BINS, entropy, fine_bins, log_loss, merge_bins


def test_log_loss_stays_finite():
    losses = log_loss(np.array([0.25, 0.25, 0, 1]), np.array([1, 0, 1, 1]))
    assert losses == approx(np.log([4, 4 / 3, 1e7, 1]))
    assert (entropy(0.5), entropy(0)) == approx((np.log(2), 0))


def test_certainties_fall_in_the_end_bins():
    assert fine_bins(np.array([0, 0.5, 1])).tolist() == [0, FINE_BINS // 2, FINE_BINS - 1]


def test_merged_bins_are_even_and_never_empty():
    pairs = np.array([0, 10, 10, 0, 20, 5, 15, 0])
    assert (pairs @ merge_bins(pairs, 3)).tolist() == [20, 20, 20]
    assert (np.array([0, 9, 0]) @ merge_bins(np.array([0, 9, 0]), 3)).tolist() == [9]
