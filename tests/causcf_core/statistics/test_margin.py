import numpy as np
import pytest
from scipy import optimize, special, stats

from causcf_core.statistics.baseline import design, fit_baseline, penalty_matrix
from causcf_core.statistics.depth import depth_scores, is_paged
from causcf_core.statistics.margin import fit_margin


def cells(depth, p_control, p_treated, served=None):
    """The sums that `fit_margin` takes, with expected purchases in place of drawn ones."""
    count, slots = p_control.shape
    served = np.full(count, slots) if served is None else served
    depth, slot = np.minimum(depth, served).astype(int), np.arange(slots)
    row = (depth == served).astype(int), depth
    pairs, bought = np.zeros((2, 2, slots + 1, slots))
    sessions = np.zeros((2, slots + 1))
    np.add.at(sessions, row, 1)
    np.add.at(pairs, row, 1.0 * (slot < served[:, None]))
    np.add.at(bought, row, np.where(slot < depth[:, None], p_treated, p_control) * (slot < served[:, None]))
    return pairs[None], bought[None], np.diag(pairs[0])[None], sessions


def test_hand_worked_example():
    # Unseen, the three slots sell 10%, 8% and 5% at any depth. Seen, they sell 14%, 10% and 6%.
    # 1000 sessions stop at each depth, so 3000, 2000 and 1000 see the slots and 1000 just miss each.
    # The weights are 750, 666.7 and 500, and the effect (30 + 13.33 + 5) / 1916.7.
    depth = np.repeat([0, 1, 2, 3], 1000)
    margin = fit_margin(*cells(depth, np.tile([0.1, 0.08, 0.05], (4000, 1)), np.array([0.14, 0.1, 0.06])))
    np.testing.assert_allclose(margin.slot_effects[0], [0.04, 0.02, 0.01], atol=1e-5)
    assert margin.effect[0] == pytest.approx(48.333 / 1916.67, abs=1e-5)


def test_the_baseline_maximises_its_penalised_likelihood():
    random = np.random.default_rng(0)
    scores, pairs = np.linspace(-2, 2, 9), np.triu(np.full((9, 8), 500))
    bought = random.binomial(pairs, special.expit(-2 - np.arange(8) / 5 + 0.3 * scores[:, None] ** 2))
    fit = fit_baseline(pairs[None], bought[None], scores)
    terms = design(scores[:, None], fit.rarity, fit.damped)

    def log_odds(values):
        return values[:8] + terms @ values[8:]

    def loss(values):
        likelihood = (bought * log_odds(values) - pairs * np.logaddexp(0, log_odds(values))).sum()
        return values[8:] @ penalty_matrix() @ values[8:] / 2 - likelihood

    best = optimize.minimize(loss, np.zeros(8 + terms.shape[2]), method="BFGS", jac="3-point").x
    np.testing.assert_allclose(fit.rates(scores[:, None])[0], special.expit(log_odds(best)), rtol=2e-3)


DEPTHS = {
    "geometric": lambda random, mood: random.geometric(np.minimum(np.exp(-0.5 * mood) / 12, 1)),
    "a quarter reach the end": lambda random, mood: random.geometric(np.exp(-0.5 * mood) / 30),
    "gamma": lambda random, mood: np.ceil(random.gamma(3, 5 * np.exp(0.4 * mood))),
    "poisson": lambda random, mood: random.poisson(15 * np.exp(0.4 * mood)),
    "unrelated to mood": lambda random, mood: random.integers(0, 45, len(mood)),
    "many bounce": lambda random, mood: (
        4 + (mood + random.normal(size=len(mood)) > -0.6) * random.geometric(np.exp(-0.3 * mood) / 12)
    ),
}


def other_feed(depths="gamma", strength=0.4, intercept=-4.2, background=0.0):
    """A feed that shares no code with the simulator. Its effect is 0.006 everywhere."""
    random = np.random.default_rng(0)
    mood = random.normal(size=50_000)
    relevance = stats.norm.isf((np.arange(40) + 0.5) / 40)
    p_control = background + special.expit(intercept + relevance + strength * mood[:, None])
    return DEPTHS[depths](random, mood), p_control, p_control + 0.006


@pytest.mark.parametrize(
    "settings",
    [{"depths": name} for name in DEPTHS]
    + [{"strength": 0.8}, {"strength": -0.3}, {"intercept": -3}, {"intercept": -6}, {"background": 0.005}],
    ids=str,
)
def test_bias_is_small_on_feeds_unlike_the_simulators(settings):
    assert fit_margin(*cells(*other_feed(**settings))).effect[0] == pytest.approx(0.006, rel=0.15)


@pytest.mark.parametrize("paged", [False, True])
def test_it_is_unbiased_when_served_lengths_differ(paged):
    depth, *chances = other_feed()
    served = np.minimum(np.ceil(depth / 10) * 10, 40) if paged else 8 + np.arange(len(depth)) % 33
    pairs, bought, just_missed, sessions = cells(depth, *chances, served)
    assert is_paged(sessions, pairs[0]) == paged
    assert fit_margin(pairs, bought, just_missed, sessions).effect[0] == pytest.approx(0.006, rel=0.1)


def test_a_session_that_ran_out_scores_like_those_that_went_further():
    # Half leave at depth 0. The mean of either half of a standard normal is sqrt(2 / pi) from zero.
    sessions, half = np.array([[50.0, 0, 25], [0, 25, 0]]), (2 / np.pi) ** 0.5
    scores = depth_scores(sessions, paged=False)
    np.testing.assert_allclose([scores[0, 0], scores[1, 1], scores[0, 2]], [-half, half, half], atol=1e-6)
    assert depth_scores(sessions, paged=True)[1, 1] == pytest.approx(stats.truncnorm.mean(0, 0.67449), 1e-4)
