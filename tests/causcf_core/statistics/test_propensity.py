import numpy as np
from pytest import approx

from causcf_core.statistics.propensity import inverse_weights, is_clipped, level_shares, relative_clips


def test_shares_lean_towards_the_overall_one():
    # Overall (7 + 0.5) / (14 + 1) = 0.5, which counts for two pairs.
    assert level_shares(np.array([[1, 7], [6, 0], [0, 0]]))[:, 1] == approx([8 / 10, 1 / 8, 0.5])


def test_weights_are_clipped():
    shares = np.array([[0.75, 0.25], [0.999, 0.001]])
    assert inverse_weights(shares).ravel() == approx([4 / 3, 4, 1 / 0.98, 50])
    assert is_clipped(shares).tolist() == [False, True]


def test_a_rare_level_is_clipped_only_where_it_is_rare_for_itself():
    pairs = np.array([[1e6, 2000], [1e6, 1000], [1e6, 1]])
    assert is_clipped(level_shares(pairs), relative_clips(pairs)).tolist() == [False, False, True]
