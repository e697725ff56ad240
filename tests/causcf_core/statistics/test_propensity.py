import numpy as np
from pytest import approx

from causcf_core.statistics.propensity import inverse_weights, is_clipped, seen_shares


def test_shares_lean_towards_the_overall_one():
    # Overall (7 + 0.5) / (14 + 1) = 0.5, which counts for two pairs.
    assert seen_shares(np.array([7, 0, 0]), np.array([8, 6, 0])) == approx([8 / 10, 1 / 8, 0.5])


def test_weights_are_clipped():
    propensity = np.array([0.25, 0.001])
    assert inverse_weights(propensity).ravel() == approx([4 / 3, 4, 1 / 0.98, 50])
    assert is_clipped(propensity).tolist() == [False, True]
