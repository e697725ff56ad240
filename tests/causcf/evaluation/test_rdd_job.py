import json

import numpy as np
import pandas as pd
import pytest

from causcf.datasets.feed import Feed, draw_visits, simulate
from causcf.datasets.feed.sessions import buying, to_sessions
from causcf.evaluation.rdd import LeaveRows, measure, rdd
from causcf.evaluation.rdd_balance import feature_vectors
from causcf_core.errors import InputError
from causcf_core.margin.sums import margin_effect
from causcf_core.records.manifest import read_manifest
from causcf_core.records.shards import read_shards
from causcf_core.settings import load_job
from pipelines.prepare import prepare

FEED = Feed(sessions=8000, users=3000, slots=20, items=60, depth=7, effect=0.06, lost_leaves=0.05)


def with_logs(job, **changes):
    return job.model_copy(update={"logs": job.logs.model_copy(update=changes)})


def written(job):
    with open(f"{job.output}/rdd.json") as file:
        return json.load(file, parse_constant=pytest.fail)


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    job = load_job(simulate(tmp_path_factory.mktemp("feed"), FEED))
    prepare(job)
    return job


def test_records_give_the_same_result_as_sessions_built_in_memory(job):
    chunks, manifest = list(draw_visits(FEED)), read_manifest(job.records)
    leave_rows = LeaveRows(buying(chunks, True), buying(chunks, False))
    assert leave_rows == LeaveRows(manifest.with_leave_row, manifest.without_leave_row)
    result, expected = rdd(job), measure(lambda: map(to_sessions, chunks), leave_rows)
    for name in "effect", "low", "high", "paper_effect", "naive_effect", "verdict":
        assert written(job)[name] == getattr(result, name) == pytest.approx(getattr(expected, name))
    assert [check.gap for check in result.checks] == pytest.approx([check.gap for check in expected.checks])
    assert result.seen_elsewhere_share > 0
    assert {item.item_id for item in result.items} == {f"i{number}" for number in range(60)}


def test_the_effect_on_chosen_splits(job):
    manifest = read_manifest(job.records)
    whole, held_out = margin_effect(job.records, manifest), margin_effect(job.records, manifest, ["test"])
    assert whole.value == pytest.approx(rdd(job).effect)
    assert held_out.error > 1.5 * whole.error


def test_balance_uses_the_features_or_the_callers_vectors(job):
    manifest = read_manifest(job.records)
    _, sessions = next(read_shards(job.records, manifest))
    vectors = feature_vectors(sessions, manifest.user_features)
    assert vectors.shape[1] >= FEED.user_features
    assert (vectors.std(axis=0) > 0).all()
    assert 0 < np.median([point.difference for point in rdd(job).balance]) < 0.2
    constant = rdd(job, user_vectors=lambda sessions: np.ones((len(sessions), 4)))
    assert {point.difference for point in constant.balance} == {0}
    assert constant.items[0].paper_effect != "not estimable"


def test_the_suggested_offset_repairs_late_leave_positions(tmp_path):
    job = load_job(simulate(tmp_path, FEED.model_copy(update={"leave_error": 2})))
    prepare(job)
    late = rdd(job)
    assert (late.verdict, late.suggested_leave_offset) == ("suspect", -2)
    assert "leave_offset = -2" in late.summary
    job = with_logs(job, leave_offset=late.suggested_leave_offset)
    prepare(job)
    assert rdd(job).verdict == "trusted"


def test_logs_without_positions_say_so(tmp_path):
    job = load_job(simulate(tmp_path, FEED.model_copy(update={"sessions": 500})))
    pairs = pd.read_parquet(job.logs.exposures)
    pairs.assign(exposed=pairs.position <= 5).drop(columns="position").to_parquet(job.logs.exposures)
    job = with_logs(job, leaves=None)
    manifest = prepare(job)
    assert "no leave positions" in rdd(job).summary
    assert [written(job)[name] for name in ("effect", "low", "paper_effect")] == [None] * 3
    assert written(job)["verdict"] == "underpowered"
    assert written(job)["naive_effect"] > 0
    assert margin_effect(job.records, manifest) is None


def test_it_asks_for_prepare_first(job, tmp_path):
    with pytest.raises(InputError, match="causcf prepare"):
        rdd(job.model_copy(update={"output": str(tmp_path)}))
