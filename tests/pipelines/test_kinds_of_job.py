"""Levels, amounts, sampled controls and history, against the slow join."""

from collections import Counter, defaultdict

import numpy as np
import pandas as pd
import pyarrow as pa
import pydantic
import pytest

from causcf_core.log_settings import Logs
from causcf_core.records.items import read_items
from causcf_core.records.manifest import read_manifest
from causcf_core.tables import fingerprint
from pipelines.arrays import nest
from pipelines.context import Context
from pipelines.controls import add_controls
from pipelines.events import Events
from pipelines.plan import Sizes
from pipelines.pool import Pool
from pipelines.prepare import prepare
from pipelines.reading import _find_levels
from tests.pipelines.messy_logs import HOUR, START, UNTIL, WINDOW, messy_logs, write_job
from tests.pipelines.slow_join import read_pairs, slow_join

TREATMENTS = ["", "banner", "7"]


def logs_for(settings, exposed=False):
    """Amounts are multiples of a quarter, so their sums are exact."""
    has_leaves = not (exposed or {"controls", "treatments"} & set(settings))
    logs, random = messy_logs(2, exposed=not has_leaves), np.random.default_rng(0)
    if not has_leaves and not exposed:
        del logs["exposures"]["exposed"]
    if "treatments" in settings:
        logs["exposures"]["treatment"] = random.choice(TREATMENTS, len(logs["exposures"]))
    if "controls" in settings:
        logs["exposures"] = logs["exposures"][logs["exposures"].position <= 2].dropna()
    bought = logs["purchases"].assign(amount=random.integers(-8, 400, len(logs["purchases"])) / 4)
    logs["purchases"] = pd.concat([bought, bought[10:60], bought[60:90].assign(amount=3.0)])
    return logs


def join_both_ways(folder, logs, settings, sizes=None, **files):
    job = write_job(folder, logs, **files, **settings)
    manifest = prepare(job, sizes=sizes or Sizes(buckets=3))
    assert manifest == read_manifest(job.records)
    assert manifest.format_version == 2
    expected = slow_join(logs, WINDOW, UNTIL, **settings).pairs
    return job, manifest, read_pairs(job.records, manifest), expected


def key(pair):
    return pair["session_id"], pair["item_id"]


@pytest.mark.parametrize(
    ("settings", "exposed"),
    [
        ({"count_exposures": 2, "outcome": "quantity"}, False),
        ({"count_exposures": 3, "item_level": "category", "history": "2d"}, True),
        ({"treatments": TREATMENTS}, False),
        ({"outcome": "amount", "history": "2d"}, False),
        ({"outcome": "amount", "item_level": "category"}, True),
    ],
)
def test_levels_amounts_and_history_equal_the_slow_join(tmp_path, settings, exposed):
    job, manifest, pairs, expected = join_both_ways(tmp_path, logs_for(settings, exposed), settings)
    items, early = read_items(job.records, manifest), [pair for pair in pairs if pair["split"] != "test"]
    arms = Counter((pair["item_id"], pair["treatment"]) for pair in early)
    assert items.supported_by_level.tolist() == [
        [min(arms[item, 0], arms[item, level]) >= 5 for level in range(1, len(manifest.levels))]
        for item in items.item_id.take(items.current_rows).to_pylist()
    ]
    assert [{name: pair[name] for name in expected[0]} for pair in pairs] == expected
    assert {pair["treatment"] for pair in pairs} == set(range(len(manifest.levels)))
    assert manifest.counts.treated == sum(pair["treatment"] > 0 for pair in pairs)
    assert all((pair.get("amount", pair["outcome"]) > 0) == pair["outcome"] for pair in pairs)
    if "outcome" in settings:
        amounts = np.array([pair["amount"] for pair in pairs])
        assert sum(shard.amount for shard in manifest.shards) == amounts.sum()
        assert manifest.typical_amount == pytest.approx(amounts @ amounts / amounts.sum())


@pytest.mark.parametrize(
    "settings",
    [
        {"controls": 2, "outcome": "amount", "history": "3d"},
        {"controls": 1, "count_exposures": 2},
        {"controls": 1, "item_level": "category", "treatments": TREATMENTS},
        {"controls": 100},
    ],
)
def test_sampled_controls_stand_for_the_whole_catalogue(tmp_path, settings):
    _, manifest, pairs, expected = join_both_ways(tmp_path, logs_for(settings), settings)
    whole, sampled = {key(pair): pair for pair in expected}, {key(pair): pair for pair in pairs}
    assert len(sampled) == len(pairs)
    assert all({name: pair[name] for name in expected[0]} == whole[key(pair)] for pair in pairs)
    # No seen pair and no purchase is lost or counts for more than one, though users come several times a day.
    assert all(sampled[key(pair)]["weight"] == 1 for pair in expected if pair["treatment"] or pair["outcome"])
    weights = defaultdict(float)
    for pair in pairs:
        weights[pair["session_id"]] += pair["weight"]
    assert weights == pytest.approx(Counter(pair["session_id"] for pair in expected))
    assert sum(shard.weight for shard in manifest.shards) == pytest.approx(len(expected))
    assert (len(pairs) == len(expected)) == (settings["controls"] == 100)


def test_controls_come_at_the_ratio_and_do_not_depend_on_files_or_buckets(tmp_path):
    settings = {"controls": 5, "history": "2d", "outcome": "amount"}
    logs = logs_for(settings)
    logs["items"] = pd.DataFrame({"item_id": [f"more {number}" for number in range(200)] + ["7"]})
    logs["purchases"] = logs["purchases"][:300]
    found = []
    for name, buckets, files in ("one", 1, {}), ("many", 50, {"suffix": "csv", "files": 3}):
        job = write_job(tmp_path / name, logs, **files, **settings)
        manifest = prepare(job, sizes=Sizes(buckets=buckets))
        found.append([pair | {"shard": None} for pair in read_pairs(job.records, manifest)])
        assert manifest.counts.pairs == pytest.approx(6 * manifest.counts.treated, rel=0.01)
    assert found[0] == found[1]


@pytest.mark.parametrize(
    ("treatments", "cells", "levels"),
    [
        ([False, True], ["False", "TRUE", "true", "", "maybe"], [0, 1, 1, -1, -1]),
        ([0, 0.1, 0.25], ["0.0", "0", "0.10", "0.25", "0.2"], [0, 0, 1, 2, -1]),
        (["", "ab", "AB", "7", "007"], ["", "AB", "Ab", "007", "07", "other"], [0, 2, -1, 4, -1, -1]),
    ],
)
def test_a_treatment_is_found_however_its_file_spells_it(treatments, cells, levels):
    logs = Logs(exposures="e", purchases="p", purchases_until=UNTIL, treatments=treatments)
    assert _find_levels(pa.array(cells), logs.treatments).tolist() == levels


def test_every_other_item_is_as_likely_to_be_drawn():
    count, units = 6000, 23
    sessions = pa.table(
        {
            "session_id": [str(number) for number in range(count)],
            "user": np.zeros(count, int),
            "time": np.zeros(count, int),
            "unit": nest(np.arange(count + 1) * 2, np.tile(np.int32([3, 20]), count)),
            "position": nest(np.arange(count + 1) * 2, np.zeros(2 * count, np.int32)),
        }
    )
    bought = Events(np.zeros(2, int), np.arange(2), np.array([3, 9]), 1, units)
    pool = Pool.of(pa.array(map(str, range(units))), np.arange(units), np.zeros(units, int))
    logs = Logs(exposures="unused", purchases="unused", purchases_until=UNTIL, controls=3)
    added = add_controls(sessions, bought, pool, Context(logs, *[None] * 7))
    unit, weight = (added[name].combine_chunks().flatten() for name in ("unit", "weight"))
    assert np.bincount(unit, weight) / count == pytest.approx(1, abs=0.08)


def test_history_does_not_look_ahead(tmp_path):
    """From noon of a day on, everything is different. Sessions up to that day's end must not know."""
    settings, noon = {"history": "2d", "outcome": "amount"}, START + 60 * HOUR
    logs, other = logs_for(settings), messy_logs(3)
    starts = logs["exposures"].groupby("session_id").timestamp.transform("min")
    later = other["exposures"].groupby("session_id").timestamp.transform("min") >= noon
    renamed = {
        name: other[name].assign(session_id="new " + other[name].session_id)
        for name in logs
        if name in ("exposures", "leaves")
    }
    changed = logs | {
        "exposures": pd.concat([logs["exposures"][starts < noon + 12 * HOUR], renamed["exposures"][later]]),
        "leaves": pd.concat([logs["leaves"], renamed["leaves"]]),
        "purchases": pd.concat(
            [
                logs["purchases"][logs["purchases"].timestamp < noon],
                other["purchases"][other["purchases"].timestamp >= noon].assign(amount=1e9),
            ]
        ),
    }
    found = []
    for name, tables in ("real", logs), ("changed", changed):
        job = write_job(tmp_path / name, tables, **settings)
        pairs = pd.DataFrame(read_pairs(job.records, prepare(job))).set_index(["session_id", "item_id"])
        found.append(pairs.filter(regex="_2d$|_since_|^time$"))
    real, other = found
    early = real[real.time < noon + 12 * HOUR]
    assert early.shape[1] == 11
    assert (early.time > noon).any()
    pd.testing.assert_frame_equal(early, other.loc[early.index])
    assert other.item_amount_2d.max() > 1e9 > real.item_amount_2d.max()


def test_the_latest_history_is_stored_for_serving(tmp_path):
    logs = logs_for({})
    del logs["users"]
    job = write_job(tmp_path, logs, history="3d")
    manifest = prepare(job, sizes=Sizes(buckets=3))
    bought = logs["purchases"][
        ~(logs["purchases"].quantity <= 0) & (logs["purchases"].timestamp >= UNTIL - 3 * WINDOW)
    ]
    bought = bought.dropna(subset="user_id").drop_duplicates(["user_id", "item_id", "timestamp"])
    for side in "user", "item":
        stored = pd.read_parquet([f"{job.records}/{path}" for path in manifest.history.tables[f"{side}s"]])
        counts = stored.set_index(f"{side}_id")[f"{side}_purchases_3d"]
        expected = bought[f"{side}_id"].value_counts().drop("unlisted", errors="ignore")
        assert counts[counts > 0].to_dict() == expected.to_dict()
    items = read_items(job.records, manifest)
    assert items.features["item_purchases_3d"].take(items.current_rows).to_pylist() == counts.tolist()


def test_jobs_without_these_settings_keep_their_format_and_fingerprint(tmp_path):
    logs = messy_logs()
    job = write_job(tmp_path, {name: logs[name] for name in ("exposures", "leaves", "purchases")})
    first_release = dict.fromkeys(["users", "items", "test_from", "item_level", "decimal", "day_first"]) | {
        "window": "P1D",
        "purchases_until": "2026-03-06T00:00:00Z",
        "grid": False,
        "leave_offset": 0,
        "categorical": [],
        "lists": [],
        "ignore": [],
        "columns": {},
    }
    tables = {name: str(tmp_path / name) for name in ("exposures", "leaves", "purchases")}
    assert job.logs.identity() == first_release | tables
    assert prepare(job).format_version == 1
    for change in {"outcome": "quantity"}, {"count_exposures": 2}, {"history": WINDOW}:
        assert fingerprint(job.logs.model_copy(update=change)) != fingerprint(job.logs)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"leaves": "l", "controls": 5}, "Remove one"),
        ({"leaves": "l", "treatments": ["a", "b"]}, "`treatments` and `leaves`"),
        ({"count_exposures": 2, "treatments": ["a", "b"]}, "`treatments` and `count_exposures`"),
        ({"treatments": [1, "1"]}, "twice"),
        ({"treatments": ["a"]}, "at least 2"),
        ({"count_exposures": 2, "test_from": START + HOUR}, "midnight"),
        ({"history": "36h"}, "whole days"),
        ({"controls": 0}, "greater than or equal to 1"),
        ({"controls": True}, "valid integer"),
    ],
)
def test_settings_that_contradict_each_other(settings, message):
    with pytest.raises(pydantic.ValidationError, match=message):
        Logs(exposures="e", purchases="p", purchases_until=UNTIL, **settings)
