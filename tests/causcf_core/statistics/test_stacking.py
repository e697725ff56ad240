import numpy as np
import pytest

from causcf_core.statistics.stacking import blend_weights


def test_shares_recover_a_mixture_and_split_between_twins():
    random = np.random.default_rng(0)
    predictions = random.normal(size=(5000, 3))
    target = predictions @ [0.7, 0.3, 0] + 0.3 * random.normal(size=5000)
    assert blend_weights(predictions, target, np.ones(5000)) == pytest.approx([0.7, 0.3, 0], abs=0.02)
    assert blend_weights(predictions[:, [0, 0]], target, np.ones(5000)) == pytest.approx([0.5, 0.5])


def test_only_weighted_rows_count():
    predictions = np.random.default_rng(1).normal(size=(400, 2))
    first = np.arange(400) < 200
    target = np.where(first, predictions[:, 0], predictions[:, 1])
    assert blend_weights(predictions, target, 1.0 * first) == pytest.approx([1, 0], abs=0.01)
