import numpy as np
import pytest

from causcf_core.statistics.homogeneity import (
    chance_difference,
    gated_effects,
    moments,
    standardized_difference,
)


def difference(first, second):
    return standardized_difference(*(moments(np.array(side)).sum(axis=0) for side in (first, second)))


def test_equation_14_by_hand():
    # Means 1 and 4 with variances 2 and 8 give 3 / sqrt(5). The constant dimension gives 0.
    assert difference([[0, 0.1], [2, 0.1]], [[2, 0.1], [6, 0.1]]) == pytest.approx(3 / 5**0.5 / 2)


def test_it_is_undefined_for_one_row_or_no_dimensions():
    assert np.isnan(difference([[1]], [[1], [2]]))
    assert np.isnan(difference([[], []], [[], []]))


def test_the_chance_level_is_what_two_samples_of_one_population_give():
    first, second = np.split(np.random.default_rng(0).normal(size=(300, 4000)), [100])
    assert difference(first, second) == pytest.approx(chance_difference(np.array(100), np.array(200)), 0.04)


def test_algorithm_1_by_hand():
    # The first item: 0.2 on 20 rows and 0.1 on 60, with its third cutoff gated out. The second: all gated.
    pairs = np.array([[[10, 10], [20, 40], [10, 10]]] * 2)
    bought = np.array([[[3, 1], [4, 4], [10, 0]]] * 2)
    effects = gated_effects(pairs, bought, np.array([[0.05, 0.09, 0.1], [0.3, np.nan, 0.2]]))
    np.testing.assert_allclose(effects, [(4 + 6) / 80, np.nan])
