import json

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special

import causcf
from tests.trainer.shop import EFFECT, ITEMS
from trainer.models.causcf import fitting
from trainer.models.causcf.link import Coefficients, Link, Scores, join_levels


def test_it_finds_the_one_item_that_needs_showing(shop):
    pairs = pd.MultiIndex.from_product([[f"u{n}" for n in range(100)], ITEMS], names=["user_id", "item_id"])
    by_item = causcf.score(shop, pairs.to_frame(index=False)).groupby("item_id")[["ite", "p_control"]].mean()
    assert by_item["ite"][ITEMS[0]] == pytest.approx(EFFECT, abs=0.05)
    assert by_item["ite"].drop([ITEMS[0], "never shown"]).abs().max() < 0.03
    np.testing.assert_allclose(by_item["p_control"], 0.05, atol=0.025)


@pytest.mark.parametrize("feed", [{"effect_kind": "log-odds"}, {"found_exit": 0.3, "found_delay": 1}])
def test_it_removes_the_bias_of_hidden_intent_and_of_leaving_after_a_find(tmp_path, feed):
    size = {"sessions": 40_000, "users": 40_000, "items": 300, "slots": 20, "depth": 7}
    job = causcf.simulate(tmp_path, seed=11, base_rate=0.06, effect=0.03, **size, **feed)
    with open(job, "a") as settings:
        settings.write("[train]\nepochs = 3\n")
    causcf.prepare(job)
    causcf.train(job)
    truth = pd.read_parquet(tmp_path / "truth.parquet")[::7]
    scores = causcf.score(job, truth[["user_id", "item_id"]])

    assert json.loads((tmp_path / "truth.json").read_text())["naive_effect"] > 3 * truth["ite"].mean()
    assert scores["ite"].mean() == pytest.approx(truth["ite"].mean(), rel=0.3)
    assert scores["p_control"].mean() == pytest.approx(truth["p_control"].mean(), rel=0.1)
    assert np.corrcoef(scores["ite"], truth["ite"])[0, 1] > 0.35


def test_the_link_on_a_worked_example():
    # Odds of 1 to 9 double to 2 to 9, so q = 2/11. Then s = 0.5 of the rate 0.1 adds 9/11 of 0.05.
    scores = Scores(*np.zeros((4, 1), "f4"), *np.zeros((3, 1, 1), "f4"))
    chances = Link(np.array(Coefficients(shift=np.log(2), added=0.5)), np.full(2, 0.1)).at_serving(scores)
    np.testing.assert_allclose(np.ravel(chances), [0.1, 2 / 11 + 9 / 11 * 0.05], rtol=1e-6)


def test_the_link_gives_probabilities_whatever_the_scores():
    random = np.random.default_rng(0)
    for _ in range(20):
        scores = Scores(
            *np.float32(random.normal(0, 20, (4, 500))), *np.float32(random.normal(0, 20, (3, 2, 500)))
        )
        coefficients = join_levels(random.normal(0, 2, (2, len(Coefficients._fields))))
        chances = np.array(Link(coefficients, np.full(3, 0.2)).at_serving(scores))
        assert ((chances >= 0) & (chances <= 1)).all()


def test_fisher_scoring_agrees_with_a_general_optimiser():
    random = np.random.default_rng(0)
    inputs, weight = random.normal(size=(2000, 3)), random.uniform(1, 3, 2000)
    outcome = random.random(2000) < special.expit(inputs @ [2, -1, 0.5])
    start, spreads = np.array([0, 0, 0.5]), np.array([3, 0.1, 0])

    def loss(free):
        odds = inputs @ [*free, 0.5]
        return weight @ (np.logaddexp(0, odds) - outcome * odds) + np.sum((free / spreads[:2]) ** 2) / 2

    fitted = fitting.most_probable(
        lambda values: special.expit(inputs @ values), outcome, weight, start, spreads
    )
    np.testing.assert_allclose(fitted, [*optimize.minimize(loss, [0, 0]).x, 0.5], atol=5e-3)
