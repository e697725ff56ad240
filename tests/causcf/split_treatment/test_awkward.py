"""Every learner at once, on data that are legal but awkward."""

import json
import warnings

import numpy as np
import pandas as pd
import pytest

from causcf import InputError
from causcf.split_treatment import rank_people, split
from causcf.split_treatment.inputs import read_inputs
from causcf.split_treatment.study import Study
from causcf_core.sections import load
from tests.causcf.split_treatment.studies import people, ranking, write_study

QUICK = "[refutation]\nplacebos = 1\nstrengths = [1.0]\n"


def run(folder, logs, **more):
    with warnings.catch_warnings(action="error", category=RuntimeWarning):
        result = split(write_study(folder, logs, QUICK, **more))
    assert type(result).model_validate(json.loads((folder / "out/result.json").read_text())) == result
    return result


def test_odd_columns_no_noise_and_one_wild_outcome(tmp_path):
    random = np.random.default_rng(0)
    logs = people(people=600)[0][["account", "x0", "x1", "tried"]]
    liked = random.random(600) < 0.4
    logs = logs.assign(
        twin=logs.x0,
        same=7,
        empty=np.nan,
        flag=logs.x1 > 2,
        email=[f"{id}@example.org" for id in logs.account],
        joined=pd.Timestamp("2026-01-01") + pd.to_timedelta(random.integers(900, size=600), "D"),
        tags=[["a", "b"] if one else ["b"] for one in liked],
        usage=1e9 + logs.x0.astype(float) + logs.tried * (logs.x1.astype(float) + 2 * liked),
    )
    logs.loc[5, "usage"] += 1e5
    assert run(tmp_path, logs, experiment=logs.assign(nudged=logs.tried)[:100]).selected
    assert ranking(tmp_path).effect.corr(logs.x1 + 2 * liked, method="spearman") > 0.95
    assert rank_people(tmp_path / "study.toml", logs).effect.corr(ranking(tmp_path).effect) > 0.98


def test_the_smallest_study_with_an_outcome_that_is_almost_never_seen(tmp_path):
    logs = pd.DataFrame(
        {"account": range(40), "tried": [0, 1] * 20, "plan": list("aabb") * 10, "usage": [1] + [0] * 39}
    )
    result = run(tmp_path, logs, experiment=logs.assign(nudged=[0, 0, 1, 1] * 10, tried=0, usage=0))
    assert result.selected is None and result.ate == pytest.approx(-0.05, abs=0.02)


def test_an_outcome_that_only_users_of_the_proxy_can_have(tmp_path):
    logs = people(people=800, proxy_share=0.8)[0][["account", "x0", "x1", "tried"]]
    logs["usage"] = logs.tried * np.random.default_rng(0).poisson(np.exp(0.5 * logs.x1))
    assert run(tmp_path, logs).ate == pytest.approx(np.exp(0.5 * logs.x1).mean(), abs=0.15)
    assert ranking(tmp_path).effect.corr(logs.x1, method="spearman") > 0.97


def test_an_outcome_of_yes_and_no(tmp_path):
    logs = people(outcome="binary")[0]
    words = logs.assign(usage=logs.usage.map({0: "No", 1: "yes"}))
    read = read_inputs(load(Study, write_study(tmp_path, words, name="logs.csv")))
    assert read.logs.outcome.tolist() == logs.usage.tolist()
    with pytest.raises(InputError, match="row 10: usage is not 0 or 1: 'maybe'"):
        split(write_study(tmp_path, words.assign(usage=words.usage.mask(logs.index == 9, "maybe"))))


def test_a_confounder_with_words_among_its_numbers_is_not_lost(tmp_path):
    logs, gaps = people()[0], np.arange(1500) % 25 == 0
    clean = split(write_study(tmp_path, logs.assign(x0=logs.x0.mask(gaps))))
    result = split(
        write_study(tmp_path, logs.assign(x0=logs.x0.astype(str).mask(gaps, "unknown")), name="logs.csv")
    )
    assert result.ate == pytest.approx(clean.ate, abs=0.01)
    assert "&#39;unknown&#39; is missing" in (tmp_path / "out/report.html").read_text()


def test_an_assignment_that_was_not_random_confirms_nothing(tmp_path):
    chosen = people(seed=1, people=5000)[0].assign(nudged=lambda rows: rows.tried)
    checked = split(write_study(tmp_path, people()[0], experiment=chosen)).validation
    assert checked.verdict == "inconclusive" and "depends on 'x0'" in checked.reasons[0]


def test_a_ranking_on_thin_evidence_is_called_tentative_in_the_headline(tmp_path):
    logs = people(people=500, effect_size=0.4, seed=1)[0]
    result = split(write_study(tmp_path, logs.assign(usage=logs.usage + logs.tried)))
    assert result.selected and result.evidence < 3.6 and "tentative" in result.conclusion
    assert "but the ranking is tentative" in (tmp_path / "out/report.html").read_text()
