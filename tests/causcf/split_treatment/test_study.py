import json
import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy import special

import causcf
from causcf import InputError
from causcf.datasets import proxy_study
from causcf.split_treatment import analysis, rank_people, split
from causcf_core import locks
from tests.causcf.split_treatment.studies import QUICK, people, ranking, write_study

SETTINGS = {
    "people": 3000,
    "experiment": 8000,
    "effect": "curved",
    "effect_size": 0.8,
    "messy": True,
    "nudge": 0.6,
}


def command(*arguments):
    return subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "causcf", *map(str, arguments)],
        capture_output=True,
        text=True,
    )


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    """A study with default settings, run through the command line."""
    folder = tmp_path_factory.mktemp("study")
    done = command("split", proxy_study.simulate(folder, proxy_study.Population(features=8, **SETTINGS)))
    assert done.returncode == 0, done.stderr[-2000:]
    return folder, done, json.loads((folder / "out/result.json").read_text())


def test_a_default_study_ranks_everyone_and_is_confirmed(finished):
    folder, done, result = finished
    ranked, truth = ranking(folder), pd.read_parquet(folder / "truth.parquet")
    assert list(ranked) == ["account", "effect", "rank"] and ranked.account.equals(truth.account)
    assert (
        sorted(ranked["rank"]) == list(range(1, 3001))
        and ranked.sort_values("rank").effect.is_monotonic_decreasing
    )
    assert ranked.effect.corr(truth.effect, method="spearman") > 0.88
    assert result["ate_low"] < truth.effect.mean() < result["ate_high"] < result["naive"]
    assert result["validation"]["verdict"] == "confirmed" and "confirmed" in done.stdout
    assert all(
        cut["low"]["proxy_effect"]["value"] < cut["high"]["proxy_effect"]["value"]
        for cut in result["validation"]["cuts"]
    )
    assert "tensorflow" not in done.stderr and "Warning" not in done.stderr
    report = (folder / "out/report.html").read_text()
    assert all(title in report for title in ("Outcome error", "Stability", "Overlap", "Low against high"))


def test_the_estimator_that_ignores_confounding_loses(finished):
    _, _, result = finished
    candidates = {one["name"]: one for one in result["candidates"]}
    unadjusted, selected = candidates["unadjusted"], candidates[result["selected"]]
    assert (
        selected["effect_loss"] < min(3 * unadjusted["effect_loss"], 0) and unadjusted["ensemble_share"] == 0
    )


def test_effects_carry_no_trace_of_a_persons_own_noise(finished):
    folder, _, _ = finished
    logs, error = (
        pd.read_parquet(folder / "logs.parquet"),
        ranking(folder).effect - pd.read_parquet(folder / "truth.parquet").effect,
    )
    rerun = rank_people(
        folder / "study.toml", logs
    ).effect  # by all folds' models, most of which saw the person
    luck = (logs.usage - logs.groupby("tried").usage.transform("mean")) * (logs.tried - logs.tried.mean())
    assert (rerun - ranking(folder).effect).corr(luck) > 0.1
    assert abs(error.corr(luck)) < 0.1


def test_the_saved_model_ranks_new_people(finished, tmp_path):
    folder, _, _ = finished
    new, truth = people(**SETTINGS | {"seed": 5})
    new = new.drop(columns=["tried", "usage"]).assign(account=lambda rows: "=u" + rows.account.astype(str))
    new.loc[0, ["plan", "x0", "x1"]] = "unheard of", 1e30, np.nan
    ranked = rank_people(folder / "study.toml", new)
    assert ranked.effect.corr(truth.effect, method="spearman") > 0.88 and ranked.effect.abs().max() < 10

    new.to_csv(tmp_path / "new.csv", index=False)
    done = command(
        "split", folder / "study.toml", "--people", tmp_path / "new.csv", "--out", tmp_path / "ranked.csv"
    )
    assert done.returncode == 0, done.stderr[-2000:]
    written = pd.read_csv(tmp_path / "ranked.csv")
    assert np.allclose(written.effect, ranked.effect, atol=1e-4) and written.account[0] == "'=u0"
    with pytest.raises(InputError, match="overwrite"):
        rank_people(folder / "study.toml", tmp_path / "new.csv", tmp_path / "new.csv")
    with pytest.raises(InputError, match="no column 'x3'"):
        rank_people(folder / "study.toml", new.drop(columns="x3"))


@pytest.mark.parametrize(("effect", "words"), [("none", "neither"), ("constant", "has an effect")])
def test_with_nothing_to_rank_no_ranking_is_claimed_and_a_stale_one_goes(tmp_path, effect, words):
    assert split(write_study(tmp_path, people()[0])).selected
    logs, truth = people(effect=effect)
    result = split(
        write_study(tmp_path, logs, more="", experiment=people(True, effect=effect, experiment=500)[0])
    )
    assert (
        result.selected is None and words in result.conclusion and result.validation.verdict == "inconclusive"
    )
    assert all(one.eliminated and one.reasons for one in result.candidates)
    assert result.ate_low < truth.effect.mean() < result.ate_high
    assert sorted(name for name in os.listdir(tmp_path / "out") if name[0] != ".") == [
        "report.html",
        "result.json",
    ]
    with pytest.raises(InputError, match="only if one is selected"):
        rank_people(tmp_path / "study.toml", logs)


@pytest.mark.parametrize(
    ("broken", "words"),
    [
        ({"compliance": "negative"}, "Compliance is negative"),
        ({"hidden": 2.0}, "less for those"),
        ({"compliance": "falling"}, "falls"),
    ],
)
def test_a_broken_assumption_is_not_confirmed(tmp_path, broken, words):
    settings = {"experiment": 30_000, "nudge": 0.8} | broken
    result = split(write_study(tmp_path, people(**settings)[0], experiment=people(True, **settings)[0]))
    assert result.validation.verdict != "confirmed" and words in " ".join(result.validation.reasons)


def test_hillstroms_lift_is_recovered_from_a_confounded_subsample(tmp_path):
    if "CAUSCF_TEST_DATA" not in os.environ:
        pytest.skip("CAUSCF_TEST_DATA is unset")
    rows = pd.read_csv(os.path.join(os.environ["CAUSCF_TEST_DATA"], "hillstrom.csv.gz")).query(
        "segment != 'Mens E-Mail'"
    )
    tried = rows.segment == "Womens E-Mail"
    keen = special.expit(
        0.25 * (6 - rows.recency) + 0.6 * np.log(rows.history / 160) - 1.2 * (rows.newbie - 0.5)
    )
    kept = np.random.default_rng(0).random(len(rows)) < np.where(tried, keen, 1 - keen)
    logs = rows.drop(columns=["segment", "visit", "conversion", "spend"]).assign(
        account=rows.index, tried=tried, usage=rows.visit
    )[kept]
    result = split(write_study(tmp_path, logs, more=""))
    assert result.naive > 1.5 * 0.0452 and result.ate_low < 0.0452 < result.ate_high
    first = ranking(tmp_path)["rank"].to_numpy() <= len(logs) / 2
    assert logs.womens[first].mean() > 0.9


def test_feature_sets_compete_and_all_of_them_undo_confounding(tmp_path):
    logs, truth = people(people=4000)
    result = split(
        write_study(tmp_path, logs, covariates='{causes = ["x0", "x2", "x4"], gains = ["x0", "x1", "x7"]}')
    )
    assert {one.features for one in result.candidates} == {"causes", "gains", "all", None}
    losses = {one.name: one.effect_loss for one in result.candidates}
    assert losses["r-linear/gains"] < losses["r-linear/causes"]
    assert result.ate_low < truth.effect.mean() < result.ate_high


def test_thinning_a_common_arm_keeps_every_rare_person_and_the_answer(tmp_path, monkeypatch):
    monkeypatch.setattr(analysis, "_ROWS_NEVER_THINNED", 1000)
    logs, truth = people(people=30_000, proxy_share=0.023, outcome="count")
    result = split(write_study(tmp_path, logs))
    assert result.fitted_on == 8 * logs.tried.sum() and result.ate_low < truth.effect.mean() < result.ate_high
    assert ranking(tmp_path).effect.corr(truth.effect, method="spearman") > 0.85
    assert max(abs(row.after) for row in result.overlap.balance) < 0.2


def test_text_files_other_units_and_hostile_names_change_nothing(tmp_path):
    logs, _ = people(messy=True)
    split(write_study(tmp_path, logs))
    clean = ranking(tmp_path)
    hostile = "<script>$x^{{7*7}}$"
    other = logs.rename(columns={"x0": hostile}).assign(
        account=[f"{id:05}" for id in logs.account],
        tried=logs.tried.map({0: "no", 1: "Yes"}),
        usage=logs.usage * 1e6,
    )
    split(write_study(tmp_path, other, name="logs.csv"))
    assert ranking(tmp_path).account[7] == "00007" and np.allclose(
        ranking(tmp_path).effect / 1e6, clean.effect, atol=0.01
    )
    report = (tmp_path / "out/report.html").read_text()
    assert "<script>" not in report and "&lt;script&gt;$x^{{7*7}}$" in report


@pytest.mark.parametrize(
    ("change", "settings", "words"),
    [
        (lambda logs: logs.assign(tried=logs.tried * 2), {}, "tried is not 0 or 1: '2'.*must be binary"),
        (lambda logs: logs.assign(tried=1), {}, "'tried' never varies"),
        (lambda logs: logs.assign(tried=logs.account < 3), {}, "At least 20"),
        (lambda logs: logs.assign(usage=4), {}, "'usage' never varies"),
        (lambda logs: logs.assign(usage=logs.usage.where(logs.account != 9)), {}, "row 10: usage is missing"),
        (lambda logs: logs.assign(usage=logs.usage.where(logs.account != 9, np.inf)), {}, "inf for '9'"),
        (lambda logs: logs.assign(account=logs.account.clip(0, 1400)), {}, "repeated, such as '1400'"),
        (lambda logs: logs, {"covariates": '["x0", "Usage"]'}, "outcome 'Usage' is among the covariates"),
        (lambda logs: logs, {"covariates": '["x0", "tried"]'}, "proxy 'tried' is among the covariates"),
        (lambda logs: logs.assign(hours=24 * logs.usage), {}, "'hours' is a copy of the outcome"),
        (lambda logs: logs.assign(tried=logs.x3 > 0.2), {}, "no overlap.*'x3'"),
        (lambda logs: logs.assign(tried=logs.x3 + logs.x4 - logs.x1 > 0), {}, "no overlap"),
        (lambda logs: logs.assign(tried=logs.x3.abs() > 0.7), {}, r"no overlap.*in common\. Remove"),
        (lambda logs: logs.assign(seat=logs.tried.map({0: "a", 1: "b"})), {}, "no overlap.*seat"),
        (lambda logs: logs, {"covariates": '["x00"]'}, r"no column 'x00'.*Did you mean 'x0'\?$"),
        (lambda logs: logs.assign(x0=1), {"covariates": '["x0"]'}, "no covariate .* varies"),
        (lambda logs: logs, {"covariates": "[]"}, "covariates"),
        (lambda logs: logs, {"more": "sead = 1"}, "Did you mean 'seed'"),
        (lambda logs: logs, {"more": 'learners = ["iptw-cnn"]'}, "needs sequences"),
        (lambda logs: logs, {"more": 'learners = ["unadjusted"]'}, "never selected"),
        (lambda logs: logs, {"experiment": people()[0].assign(nudged=0)}, "'nudged' never varies"),
    ],
)
def test_bad_input_is_refused_with_its_cause_and_loses_nothing(tmp_path, change, settings, words):
    study = write_study(tmp_path, change(people()[0]), **settings)
    (tmp_path / "out").mkdir()
    (tmp_path / "out/ranking.parquet").write_text("earlier")
    with pytest.raises(InputError, match=words):
        split(study)
    assert (tmp_path / "out/ranking.parquet").read_text() == "earlier"


def test_bad_input_exits_2_before_any_learner_is_imported(tmp_path):
    done = command("split", write_study(tmp_path, people()[0].assign(tried=0)))
    assert done.returncode == 2 and "never varies" in done.stderr
    assert "Traceback" not in done.stderr and "lightgbm" not in done.stderr


def test_outputs_that_are_in_use_or_not_ours_are_spared(tmp_path):
    study = write_study(tmp_path, people()[0])
    with locks.hold(str(tmp_path / "out"), "study"), pytest.raises(InputError, match="Another run"):
        split(study)
    with pytest.raises(InputError, match="overwrite"):
        split(write_study(tmp_path, people()[0], QUICK + 'output = "."', name="ranking.parquet"))
    (tmp_path / "out/metrics.json").touch()
    with pytest.raises(InputError, match="feed's report"):
        split(write_study(tmp_path, people()[0]))


@pytest.mark.parametrize(
    ("text", "words"),
    [('{"format_version": 2}', "later causcf"), ('{"format_version": 1}', "damaged"), ("[", "damaged")],
)
def test_a_model_that_cannot_be_opened_says_why(tmp_path, text, words):
    study = write_study(tmp_path, logs := people()[0])
    (tmp_path / "out").mkdir()
    (tmp_path / "out/model.json").write_text(text)
    with pytest.raises(InputError, match=words):
        rank_people(study, logs)


def test_the_demo_shows_each_assumption_holding_and_broken(tmp_path):
    rows = [line.split() for line in causcf.demo("split", tmp_path).splitlines()[-3:]]
    (_, naive, estimated, true, sound, _), hidden, negative = rows
    assert float(naive) > 2 * float(true) and float(estimated) == pytest.approx(float(true), abs=0.1)
    assert float(sound) > 0.8 and float(hidden[4]) < 0 and float(negative[4]) < 0
    assert [row[-1] for row in rows] == ["confirmed", "contradicted", "contradicted"]
    assert (tmp_path / "out/report.html").exists()


@pytest.mark.parametrize(
    ("settings", "selected"),
    [({}, "outcome-linear"), ({"effect": "curved"}, "ensemble"), ({"outcome": "heavy-tailed"}, "r-linear")],
)
def test_least_squares_is_preferred_only_where_it_is_the_right_model(tmp_path, settings, selected):
    more = 'learners = ["outcome-linear", "r-linear"]\n[refutation]\nplacebos = 1\nstrengths = [1.0]'
    logs = people(people=2000, effect_size=1, **settings)[0]
    assert split(write_study(tmp_path, logs, more)).selected == selected
