import numpy as np
import pytest
from scipy import stats

from causcf_core.statistics.jackknife import covariance, leave_groups_out, slope, summarize, user_groups


def test_a_mean_gets_the_textbook_error_and_interval():
    values = np.array([1.0, 2, 4, 9])
    estimate = summarize(leave_groups_out(values) / leave_groups_out(np.ones(4)))
    assert (estimate.value, estimate.error) == pytest.approx((4, stats.sem(values)))
    assert (estimate.low, estimate.high) == pytest.approx(stats.t.interval(0.95, 3, 4, stats.sem(values)))


def test_covariance_of_means():
    values = np.random.default_rng(0).normal(size=(20, 3))
    means = leave_groups_out(values) / leave_groups_out(np.ones((20, 1)))
    np.testing.assert_allclose(covariance(means), np.cov(values.T) / 20)


def test_an_undefined_replicate_gives_no_estimate():
    assert summarize(np.array([1.0, 1.0, np.nan])) is None


def test_slope_is_weighted_least_squares_over_the_defined_estimates():
    replicates = np.random.default_rng(1).normal(size=(11, 5)) * [1, 2, 3, 4, 5]
    replicates[3, 4] = np.nan
    weights = np.diag(covariance(replicates[:, :4])) ** -0.5
    expected = np.polyfit(np.arange(4), replicates[:, :4].T, 1, w=weights)[0]
    np.testing.assert_allclose(slope(replicates, np.arange(5)), expected)
    assert summarize(slope(replicates[:, 3:], np.arange(2))) is None


def test_groups_are_stable_and_even():
    assert user_groups(["123456789"])[0] == 0xCBF43926 % 50  # CRC-32's published check value
    assert np.ptp(np.bincount(user_groups(map(str, range(50_000))))) < 250
