"""The refutations, the grounds for elimination and the experiment's verdict, each on its own."""

import numpy as np
import pytest
from scipy import special

from causcf.split_treatment import refutation, validation
from causcf.split_treatment.crossfit import deal_folds
from causcf.split_treatment.result import Candidate, Confounded, Placebo
from causcf.split_treatment.sample import Sample, own_arm
from causcf.split_treatment.selection import objections


@pytest.fixture
def sample():
    random = np.random.default_rng(0)
    x = random.normal(size=(20_000, 2)).astype(np.float32)
    chance, expected = special.expit(x[:, 0]).astype(float), np.column_stack([x[:, 0], x[:, 0] + x[:, 1]])
    treated, noise = (random.random(len(x)) < chance).astype(float), random.normal(size=len(x))
    outcome, folds = own_arm(treated, expected) + noise, deal_folds(treated, random)
    return Sample(x, treated, outcome, "real", folds, chance, expected, noise, np.ones(len(x)))


def test_a_placebo_gets_a_propensity_of_its_own(sample):
    placebo = refutation.with_placebo(sample, "logistic", np.random.default_rng(1))
    assert (
        placebo.treated.sum() == sample.treated.sum()
        and abs(np.corrcoef(placebo.treated, sample.treated)[0, 1]) < 0.03
    )
    assert placebo.propensity.std() < 0.02 < 0.15 < sample.propensity.std()


def test_the_added_confounder_is_tied_to_both_proxy_and_outcome_by_the_strength_asked(sample):
    strongest = refutation.Confounder(0, imbalance=0.8, correlation=0.6)
    changed = refutation.with_confounder(sample, strongest, 0.5, np.random.default_rng(1))
    added, surprise = changed.x[:, 0], sample.treated - sample.propensity
    assert np.polyfit(surprise, added, 1)[0] == pytest.approx(0.4, abs=0.04)
    assert np.corrcoef(added, sample.residual)[0, 1] == pytest.approx(0.3, abs=0.02)
    assert abs((changed.treated - changed.propensity) @ added) < 0.1 * abs(surprise @ added)
    assert abs(changed.residual @ added) < 0.1 * abs(sample.residual @ added)


def candidate(learner, effect, spread, gain_kept, evidence):
    return Candidate(
        name="one",
        learner=learner,
        features="all",
        outcome_error=None,
        effect_loss=-1,
        evidence=evidence,
        placebo=Placebo(effect=effect, error=0.1, spread=spread, real_spread=1),
        confounding=[Confounded(strength=1, kept=0.6, gain_kept=gain_kept, shift=0)],
    )


@pytest.mark.parametrize(
    ("effect", "spread", "gain_kept", "evidence", "words"),
    [
        (0.1, 0.1, 0.95, 6, ""),
        (0.5, 0.1, 0.95, 6, "effect of 0.5 for a placebo"),
        (0, 0.9, 0.95, 6, "mostly noise"),
        (0, 0.1, 0.3, 6, "reshuffles"),
        (0, 0.1, 0.95, 0.2, "chance"),
    ],
)
def test_each_fault_eliminates_with_its_own_reason(effect, spread, gain_kept, evidence, words):
    reasons = objections(
        candidate("r-linear", effect, spread, gain_kept, evidence), people_differ=True, steadiest=0.97
    )
    assert len(reasons) == bool(words) and words in "".join(reasons)


def test_a_learner_that_ignores_confounding_is_eliminated_however_well_it_scores():
    lucky = candidate("unadjusted", effect=0, spread=0.1, gain_kept=1, evidence=9)
    assert "ignores confounding" in objections(lucky, people_differ=True, steadiest=1)[0]


def experiment(compliance, effect, size=30_000, seed=0):
    random = np.random.default_rng(seed)
    score, hidden, assigned = random.uniform(-1, 1, size), random.random(size), random.integers(2, size=size)
    treated = (hidden < 0.35 + assigned * compliance(score)).astype(float)
    outcome = treated * effect(score) + 2 * hidden + random.normal(size=size)
    return validation.Trial(assigned.astype(float), treated, outcome, np.zeros((size, 0))), score


@pytest.mark.parametrize(
    ("compliance", "effect", "verdict", "words"),
    [
        (lambda s: 0.4, lambda s: 1 + s, "confirmed", "Both"),
        (
            lambda s: np.where(s > 0.6, 0.1, 0.6),
            lambda s: 2 + 2 * s,
            "inconclusive",
            "less for the top fifth",
        ),
        (lambda s: 0.4, lambda s: 1 - s, "contradicted", "less for those"),
        (lambda s: 0.4, lambda s: 1, "inconclusive", "noise"),
        (lambda s: 0.3 + 0.25 * s, lambda s: 1, "inconclusive", "moving more of them"),
        (lambda s: 0.3 - 0.25 * s, lambda s: 3 + s, "contradicted", "Compliance falls"),
        (lambda s: -0.3, lambda s: 1 + s, "contradicted", "negative"),
        (lambda s: np.where(s < -0.6, -0.2, 0.5), lambda s: 1 + s, "contradicted", "a fifth of the ranking"),
        (lambda s: 0.004, lambda s: 1 + s, "inconclusive", "did not measurably"),
    ],
)
def test_verdicts(compliance, effect, verdict, words):
    checked = validation.validate(*experiment(compliance, effect))
    assert checked.verdict == verdict and words in " ".join(checked.reasons)
    assert all(cut.low.weak == (cut.low.f < 10) for cut in checked.cuts)


@pytest.mark.parametrize(("slope", "verdict"), [(0, "inconclusive"), (0.5, "confirmed")])
def test_an_experiment_on_the_proxy_itself(slope, verdict):
    trial, score = experiment(lambda s: 0, lambda s: 0)
    outcome = trial.outcome + trial.assigned * (3 + slope * score)
    checked = validation.validate(
        validation.Trial(trial.assigned, trial.assigned, outcome, trial.controls), score
    )
    assert checked.verdict == verdict and checked.proxy_trend == pytest.approx(
        checked.intervention_trend, rel=0.05
    )


def test_each_side_of_a_split_gets_its_own_effect():
    middle = validation.validate(*experiment(lambda s: 0.5, lambda s: 1 + 2 * s)).cuts[4]
    assert middle.low.proxy_effect.low < 0 < middle.low.proxy_effect.high < middle.high.proxy_effect.low < 2
    assert middle.high.proxy_effect.high > 2 and middle.high.compliance.value == pytest.approx(0.5, abs=0.03)


def test_a_group_that_defies_the_intervention_is_named():
    for floor, expected in (-0.15, "people below the average of 'age'"), (0, None):
        trial, score = experiment(lambda s, floor=floor: np.where(s < 0, floor, 0.5), lambda s: 1)
        counts = validation.side_counts(
            np.column_stack([np.roll(score, 1), score]), trial.assigned, trial.treated
        )
        assert validation.defiant_group(counts, ["plan", "age"]) == expected
