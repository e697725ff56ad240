import numpy as np

from causcf_core.statistics.shrinkage import shrink


def test_hand_worked_example():
    # Deviations of 2 have variance 4, of which 1 is noise, so three quarters of each is kept.
    means, variances = shrink(np.array([-1.0, 3.0]), np.ones(2), centre=1)
    np.testing.assert_allclose(means, [-0.5, 2.5])
    np.testing.assert_allclose(variances, 0.75)


def test_pure_noise_is_pooled_but_stays_uncertain():
    means, variances = shrink(np.array([0.5, 1.5]), np.ones(2), centre=1)
    np.testing.assert_allclose(means, 1)
    np.testing.assert_allclose(variances, 0.5)
