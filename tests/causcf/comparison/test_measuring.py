"""The rows of both tables against pandas and known truth, with models that need no training."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pytest import approx

from causcf.comparison import snips
from causcf.comparison.measuring import assess, measure
from causcf.comparison.tables import as_text
from causcf.evaluation.design import Design
from tests.causcf.evaluation.stand_ins import by_item, item_truth, simulated_pairs, write_records

EFFECT = 0.03


def gap(pairs):
    return pairs.outcome[pairs.seen].mean() - pairs.outcome[~pairs.seen].mean()


@pytest.fixture(scope="module")
def pairs():
    return simulated_pairs()


@pytest.fixture(scope="module")
def records(tmp_path_factory, pairs):
    return write_records(tmp_path_factory.mktemp("feed"), pairs)


def test_the_statistic_is_the_difference_of_rates_and_its_error_is_against_the_discontinuity(records, pairs):
    comparison = measure(records.job, ["statistic"], {})
    measured, statistic = comparison.effects
    assert (measured.name, statistic.name, comparison.rankings) == ("discontinuity", "statistic", ())
    for period, own in ("within_sample", pairs[~pairs.held_out]), ("out_of_sample", pairs[pairs.held_out]):
        found, reference = getattr(statistic, period), getattr(measured, period).effect
        assert found.effect.value == approx(gap(own))
        assert found.error.value == approx(gap(own) - reference.value) and found.error.low > 0
    table = comparison.frames()[0]["Average effect, held-out days"]
    assert table.loc["statistic", "value"] == approx(gap(pairs[pairs.held_out]))
    assert f"+{100 * gap(pairs[pairs.held_out]):.2f} ±" in as_text(comparison)


def test_a_models_rows_are_those_of_evaluate(records, pairs):
    model = by_item(*item_truth(pairs))
    design = Design.fit(records.job.records, records.manifest, records.items)
    effect, ranking, replicates = assess(design, "known", model.predict, yields_effect=True)
    metrics = records.measure(model)
    assert effect.within_sample.error == metrics.within_sample.error
    assert effect.out_of_sample.effect == metrics.out_of_sample.model
    assert ranking.top_n == metrics.top_n and replicates[0] == approx(ranking.top_n[0].uplift_snips.value)

    base, gain = item_truth(pairs)
    backwards = assess(design, "backwards", by_item(base, gain.max() - gain).predict, yields_effect=False)
    assert backwards[0] is None and backwards[1].top_third.value < ranking.top_third.value


@pytest.mark.parametrize("rows", [250_000, 20_000], ids=["all pairs", "a sample"])
def test_snips_undoes_confounding_by_a_user_and_an_item_together(tmp_path, monkeypatch, rows):
    monkeypatch.setattr(snips, "_ROWS_PER_OUTCOME", rows)
    random, users, items = np.random.default_rng(0), 8000, 20
    user, item = np.divmod(np.arange(users * items), items)
    taste, kind = random.integers(2, size=users), np.arange(items) % 2
    likes = taste[user] == kind[item]
    seen = random.random(len(user)) < np.where(likes, 0.8, 0.2)
    outcome = random.random(len(user)) < np.where(likes, 0.2, 0.02) + EFFECT * seen
    pairs = pd.DataFrame(
        {
            "session": user,
            "user": user,
            "item": item,
            "seen": seen,
            "outcome": outcome,
            "held_out": user >= 6000,
        }
    )
    features = {
        "users": pa.table({"taste": np.array(["sweet", "sour"])[taste]}),
        "items": pa.table(
            {
                "tags": [
                    [["sweet", "any"], ["sour"], []][number % 2 + (number == 1)] for number in range(items)
                ]
            }
        ),
    }
    job = write_records(tmp_path, pairs, positions=False, **features).job
    statistic, weighted = measure(job, ["statistic", "snips"], {}).effects
    assert statistic.within_sample.effect.value > 4 * EFFECT and statistic.within_sample.error is None
    for period in weighted.within_sample, weighted.out_of_sample:
        assert period.effect.error < 0.006 and period.effect.value == approx(EFFECT, abs=0.012)
