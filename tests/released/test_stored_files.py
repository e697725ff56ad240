"""Each archive holds what a release wrote for a tiny simulated feed.

That is its records, its metrics, an export with its scores, and the checkpoint of a run that was stopped.
"""

import tarfile
from pathlib import Path

import pandas as pd
import pytest

import causcf
from causcf.evaluation import outputs
from causcf_core import exports
from causcf_core.settings import load_job


@pytest.mark.parametrize(
    "archive", sorted(Path(__file__).parent.glob("*.tar.xz")), ids=lambda path: path.name
)
def test_what_a_release_stored_opens_whole(archive, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("trainer.optimizer._WARM_UP_STEPS", 1)  # the stored losses are from runs with none
    with tarfile.open(archive) as stored:
        stored.extractall(tmp_path, filter="data")
    job, scores = tmp_path / "job.toml", pd.read_parquet(tmp_path / "scores.parquet")
    pairs = scores[["user_id", "item_id"]]

    assert causcf.score(job, pairs)["ite"].to_numpy() == pytest.approx(scores["ite"], abs=1e-6)
    assert causcf.rdd(job).naive_effect == pytest.approx(outputs.read_metrics(load_job(job)).naive_effect)

    before = exports.read_card(exports.latest_export(load_job(job), "causcf"))
    resumed = exports.read_card(causcf.train(job))
    assert "Resuming in epoch 2" in capsys.readouterr().err
    assert resumed.epochs[1].validation_loss == pytest.approx(before.epochs[1].validation_loss, rel=1e-4)
