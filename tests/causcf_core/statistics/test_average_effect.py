import numpy as np
import pytest
from scipy import special

from causcf_core.statistics.average_effect import average_effect
from causcf_core.statistics.margin import fit_margin

SLOTS = 12
DEPTH = np.arange(SLOTS + 1)[:, None]
SEEN = np.arange(SLOTS) < DEPTH
UNSEEN_CHANCE = special.expit(-2.5 - np.arange(SLOTS) / 5) + 0 * DEPTH


def estimate(seen_chance, shape=None):
    """From the expected counts of ten million sessions at each depth. Everyone sees the first slot."""
    sessions = np.zeros((2, SLOTS + 1))
    sessions[0, 1:-1] = sessions[1, -1] = 1e7
    pairs = sessions[..., None] + np.zeros(SLOTS)
    bought = pairs * np.where(SEEN, seen_chance, UNSEEN_CHANCE)
    margin = fit_margin(pairs[None], bought[None], sessions[:1, :-1], sessions)
    return average_effect(margin, np.triu(bought[0]).sum(axis=0), shape)


@pytest.mark.parametrize(("added", "shift"), [(0, 0), (0.01, 0), (0, 0.3), (0.02, -0.1)])
def test_it_recovers_the_means_over_all_pairs_and_the_kind_of_effect(added, shift):
    seen_chance = UNSEEN_CHANCE + (1 - UNSEEN_CHANCE) * (added + shift * UNSEEN_CHANCE)
    average = estimate(seen_chance)
    assert average.p_control == pytest.approx(UNSEEN_CHANCE.mean(), rel=1e-3)
    assert average.p_treated == pytest.approx(seen_chance.mean(), rel=1e-3)
    assert (average.added, average.shift) == pytest.approx((added, shift), abs=2e-3)


def test_a_models_shape_supplies_what_the_jump_cannot_show():
    effect = np.where(np.arange(SLOTS) == 0, 0.07, 0.01)
    blind = estimate(UNSEEN_CHANCE + effect)
    told = estimate(UNSEEN_CHANCE + effect, np.array([effect, effect]) + 0.005)  # the level is the jump's
    assert blind.p_treated - blind.p_control == pytest.approx(0.01, rel=0.02)
    assert told.p_treated - told.p_control == pytest.approx(effect.mean(), rel=0.02)
