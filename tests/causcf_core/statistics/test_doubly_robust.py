import numpy as np
import pytest
from scipy import special

from causcf_core.statistics import doubly_robust


def test_stabilised_weights_are_the_papers():
    weights = doubly_robust.stabilised_weights(np.array([1.0, 0, 0, 0]), np.array([0.5, 0.5, 0.25, 0.1]))
    assert weights == pytest.approx([0.25 / 0.5, 0.75 / 0.5, 0.75 / 0.75, 0.75 / 0.9])


@pytest.mark.parametrize(("right_choice", "right_outcome"), [(True, True), (True, False), (False, True)])
def test_one_right_model_is_enough_and_the_interval_covers(right_choice, right_outcome):
    random, estimates = np.random.default_rng(0), []
    for _ in range(200):
        x = random.normal(size=1500)
        chance, means = special.expit(0.7 * x), np.column_stack([x, 1 + 1.5 * x])
        treated = (random.random(1500) < chance).astype(float)
        outcome = np.where(treated, means[:, 1], means[:, 0]) + random.normal(size=1500)
        propensity = chance if right_choice else np.full(1500, 0.5)
        estimates.append(doubly_robust.average_effect(treated, outcome, propensity, means * right_outcome))
    assert np.mean([one.value for one in estimates]) == pytest.approx(1, abs=0.02)
    assert np.mean([one.low < 1 < one.high for one in estimates]) > 0.9
