import json
import shutil
import subprocess
import sys

import pytest

import causcf
from causcf import stages
from causcf.comparison.results import current_comparison, write_comparison
from causcf_core import exports
from causcf_core.settings import load_job


@pytest.fixture
def job(trained, tmp_path):
    job = (
        shutil.copytree(trained.parent, tmp_path / "feed", ignore=shutil.ignore_patterns("out")) / "job.toml"
    )
    job.write_text(job.read_text().replace("epochs = 3", "epochs = 1"))
    return job


def test_both_tables_reach_the_terminal_the_json_and_the_report(job):
    command = [sys.executable, "-m", "causcf", "compare", job, "--models", "statistic, SNIPS,ncf,causcf"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    four, five = done.stdout.split("Table 5")
    assert all(f"\n{name} " in four for name in ("discontinuity", "statistic", "snips", "causcf"))
    assert "\nncf " in five and "ncf" not in four and "\nstatistic" not in five

    written = json.loads((job.parent / "out/comparison.json").read_text())
    metrics = json.loads((job.parent / "out/metrics.json").read_text())
    assert written["effects"][-1]["out_of_sample"]["effect"] == metrics["out_of_sample"]["model"]
    ncf, ours = written["rankings"]
    gap = ncf["top_n"][0]["uplift_snips"]["value"] - ours["top_n"][0]["uplift_snips"]["value"]
    assert ncf["behind_reference"]["value"] == pytest.approx(gap) and ours["behind_reference"] is None
    report = job.parent / "out/report.html"
    assert "Against other methods" in report.read_text() and "Measured effect" in report.read_text()

    # Nothing is trained again, and the tables stay in the report until a model in them changes.
    assert causcf.compare(job, ["ncf"]).reference == "ncf"
    assert exports.versions(load_job(job), "ncf") == [1]
    causcf.evaluate(job)
    assert "Against other methods" in report.read_text()
    shutil.rmtree(job.parent / "out/models/ncf")
    causcf.evaluate(job)
    assert "Against other methods" not in report.read_text()


def test_a_model_that_fails_is_named_and_the_rest_are_compared(prepared, monkeypatch):
    monkeypatch.setattr(stages, "prepare_if_changed", lambda _: None)
    job = prepared("learning_rate = 1e30\ntowers = [4]")
    comparison = causcf.compare(job, "statistic,causcf-u")
    assert [row.name for row in comparison.effects] == ["discontinuity", "statistic"]
    assert "causcf-u failed: Training diverged" in comparison.summary
    assert "causcf-u failed" in (job.parent / "out/report.html").read_text()


def test_tables_from_a_later_version_stay_out_of_the_report(prepared, monkeypatch):
    monkeypatch.setattr(stages, "prepare_if_changed", lambda _: None)
    comparison = causcf.compare(job_file := prepared(), "statistic")
    job = load_job(job_file)
    assert current_comparison(job) == comparison
    write_comparison(job, comparison.model_copy(update={"format_version": 2}))
    assert current_comparison(job) is None


@pytest.mark.parametrize(
    ("models", "words"), [("tarnet,cevea", "Did you mean 'cevae'"), (",", "Choose from")]
)
def test_an_unknown_model_is_refused_before_any_work(tmp_path, models, words):
    with pytest.raises(causcf.InputError, match=words):
        causcf.compare(tmp_path / "no job.toml", models)


def test_run_refuses_a_model_that_only_ranks_before_training_it(prepared):
    job = prepared('model = "ncf"')
    with pytest.raises(causcf.InputError, match="causcf compare"):
        causcf.run(job)
    assert not (job.parent / "out/models").exists()
