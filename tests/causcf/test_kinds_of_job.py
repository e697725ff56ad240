"""From simulated logs to scores, against the truth, for levels, amounts, sampled controls and history."""

import json
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pytest
from pytest import approx

import causcf
from causcf.datasets.store import Store, simulate
from causcf.scoring.origins import Origin, read_catalogue
from causcf_core.exports import Card
from causcf_core.records.items import read_items
from causcf_core.records.shards import read_shards
from causcf_core.tables.times import DAY
from pipelines.plan import Sizes
from pipelines.prepare import prepare
from tests.pipelines.messy_logs import messy_logs, write_job

SMALL = {"seed": 1000, "users": 2000, "items": 40, "days": 6, "base_rate": 0.05, "effect": 0.06}


def write(folder, settings="", **kind):
    job = Path(simulate(folder, Store(**SMALL | kind)))
    job.write_text(job.read_text() + settings + "\n[train]\nepochs = 3\n")
    return job, json.loads((folder / "truth.json").read_text())


@pytest.fixture(scope="module")
def with_everything(tmp_path_factory):
    kind = {"treatment": "count", "daily_sessions": 4, "shown_share": 0.3, "outcome": "amount"}
    job, truth = write(tmp_path_factory.mktemp("everything"), 'history = "3d"\n', **kind)
    return job, causcf.run(job), truth


def test_each_levels_effect_on_the_amount_is_near_the_truth(with_everything):
    job, metrics, truth = with_everything
    expected = {f"ite_{level}": truth[f"test_ite_{level}"] for level in ("1", "2", "3+")}
    assert {f"ite_{row.level}": row.model_effect for row in metrics.out_of_sample.levels} == approx(
        expected, rel=0.2
    )
    assert metrics.amount_fit.overall.predicted == approx(metrics.amount_fit.overall.observed, rel=0.1)
    assert causcf.run(job) == metrics

    # Given the times of the held-out pairs, `score` finds the history that they were evaluated with.
    served = pd.read_parquet(job.parent / "exposures.parquet", columns=["user_id", "item_id", "timestamp"])
    served = served[served.timestamp >= metrics.test_from].drop_duplicates(["user_id", "item_id"])
    scores = causcf.score(job, served)
    for row in metrics.out_of_sample.levels:
        assert scores[f"ite_{row.level}"].mean() == approx(row.model_effect, rel=1e-4)


def test_scoring_needs_the_history_that_the_model_was_trained_on(with_everything):
    job, *_ = with_everything
    assert len(causcf.score(job, top=2)) == 2 * SMALL["users"]
    without = job.with_name("without.toml")
    without.write_text(job.read_text().replace('history = "3d"', ""))
    with pytest.raises(causcf.InputError, match='trained with history = "3d"'):
        causcf.score(without, top=2)


def test_sampled_controls_give_the_effect_of_the_full_logs(tmp_path):
    kind = {"users": 1000, "items": 100, "shown_share": 0.06, "daily_sessions": 2}
    means = []
    for seen_only in False, True:
        job, truth = write(tmp_path / str(seen_only), **kind, seen_only=seen_only)
        causcf.prepare(job)
        causcf.train(job)
        pairs = pd.read_parquet(job.parent / "truth.parquet", columns=["user_id", "item_id"])[::7]
        means.append(causcf.score(job, pairs)[["p_control", "ite"]].mean().tolist())
    assert means[1] == approx(means[0], rel=0.1)
    assert means[1] == approx([truth["p_control"], truth["ite"]], rel=0.2)


@pytest.mark.parametrize("settings", [{}, {"item_level": "category"}, {"count_exposures": 1}])
def test_score_finds_the_features_that_the_records_hold(tmp_path, settings):
    job = write_job(tmp_path, messy_logs(), history="2d", **settings)
    manifest = prepare(job, sizes=Sizes(buckets=3))
    kept = {name: getattr(manifest, name) for name in ("user_features", "item_features", "item_level")}
    card, items = Card.model_construct(**kept), read_items(job.records, manifest)
    users, catalogue = Origin.open(job, "user", card.user_features).read(), read_catalogue(job, card)

    def found(directory, *asked):
        _, features, row = directory.find(*asked)
        return features.take(row).to_pandas().drop(columns="likes", errors="ignore")

    for _, sessions in read_shards(job.records, manifest):
        expected = sessions.user_features.to_pandas().drop(columns="likes")
        time = sessions.time + manifest.daily * (DAY - 1)  # any time of a merged day
        pd.testing.assert_frame_equal(found(users, sessions.user_id, time), expected)
        pairs = items.item_id.take(sessions.item_row), time[sessions.session_of_pair]
        pd.testing.assert_frame_equal(
            found(catalogue, *pairs), items.features.take(sessions.item_row).to_pandas()
        )
    latest = items.features.take(items.current_rows).to_pandas()
    pd.testing.assert_frame_equal(found(catalogue, items.item_id.take(items.current_rows)), latest)
    assert found(users, pa.array(["never came"])).filter(regex="_2d").to_numpy().tolist() == [[0] * 4]
