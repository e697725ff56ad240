from collections import Counter

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from causcf_core.records.items import read_items
from causcf_core.records.manifest import read_manifest
from causcf_core.settings import Job
from causcf_core.tables import fingerprint
from pipelines.arrays import hash_ids
from pipelines.plan import Sizes
from pipelines.prepare import prepare
from tests.pipelines.messy_logs import HOUR, START, UNTIL, WINDOW, messy_logs, write_job
from tests.pipelines.slow_join import read_pairs, slow_join


def assert_equals_slow_join(job, manifest, logs, **settings):
    expected = slow_join(logs, WINDOW, UNTIL, **settings)
    pairs = read_pairs(job.records, manifest)
    assert [{key: pair[key] for key in expected.pairs[0]} for pair in pairs] == expected.pairs
    assert manifest.counts.left_out == expected.left_out
    assert manifest.counts.sessions == len({pair["session_id"] for pair in pairs})
    assert manifest.counts.pairs == len(pairs)
    assert manifest.counts.treated == sum(pair["treatment"] for pair in pairs)
    assert manifest.counts.purchased == sum(pair["outcome"] for pair in pairs)
    lost = manifest.without_leave_row
    assert lost.sessions == len(expected.purchased_without_leave_row)
    assert lost.purchased_squared == sum(count**2 for count in expected.purchased_without_leave_row)
    return pairs


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    job = write_job(tmp_path_factory.mktemp("plain"), messy_logs())
    manifest = prepare(job, ["--direct_num_workers=1"], Sizes(buckets=1, sampled_users=25))
    return job, manifest, read_pairs(job.records, manifest)


def test_the_join_equals_the_slow_one(plain):
    job, manifest, _ = plain
    pairs = assert_equals_slow_join(job, manifest, messy_logs())
    for flag in ("treatment", "outcome", "bought_before", "seen_elsewhere"):
        assert {pair[flag] for pair in pairs} == {False, True}
    assert set(manifest.counts.left_out) == {"window_incomplete", "no_leave_row"}
    assert manifest == read_manifest(job.records)
    assert manifest.fingerprint == fingerprint(job.logs)
    assert (manifest.positions.first, manifest.positions.last) == (0, max(pair["position"] for pair in pairs))


@pytest.mark.parametrize(
    ("suffix", "files", "workers", "sizes"),
    [
        ("parquet", 3, 2, {"buckets": 5, "task_cells": 1000, "shard_pairs": 40}),
        ("csv.gz", 4, 3, {"buckets": 7, "fan_out": 3}),
        ("jsonl", 2, 2, {"buckets": 24}),
    ],
)
def test_records_do_not_depend_on_files_buckets_or_workers(plain, tmp_path, suffix, files, workers, sizes):
    job = write_job(tmp_path, messy_logs(), suffix, files)
    flags = ["--runner=DirectRunner", f"--direct_num_workers={workers}"]
    manifest = prepare(job, flags, Sizes(**sizes, sampled_users=25))
    pairs = assert_equals_slow_join(job, manifest, messy_logs())
    differing = {"shards", "items", "fingerprint"}
    assert manifest.model_dump(exclude=differing) == plain[1].model_dump(exclude=differing)
    assert [pair["split"] for pair in pairs] == [pair["split"] for pair in plain[2]]
    homes = {(pair["split"], pair["user_id"], pair["shard"]) for pair in pairs}
    assert len(homes) == len({home[:2] for home in homes}) == sum(shard.users for shard in manifest.shards)


@pytest.mark.parametrize(
    ("shape", "settings"),
    [
        ({"exposed": True}, {}),
        ({"exposed": True}, {"item_level": "category"}),
        ({"grid": True}, {"leave_offset": -1}),
        ({}, {"item_level": "category"}),
    ],
)
def test_other_kinds_of_logs(tmp_path, shape, settings):
    logs = messy_logs(1, **shape)
    job = write_job(tmp_path, logs, grid="grid" in shape, **settings)
    manifest = prepare(job)
    assert_equals_slow_join(job, manifest, logs, **settings)
    assert (manifest.positions is None) == ("exposed" in shape)


def test_splits_and_shards(plain):
    job, manifest, pairs = plain
    last_day = max(pair["time"] for pair in pairs).floor("D")
    assert manifest.test_from == last_day
    assert all((pair["split"] == "test") == (pair["time"] >= last_day) for pair in pairs)
    sessions = Counter(split for _, split in {(pair["session_id"], pair["split"]) for pair in pairs})
    assert 0.04 < sessions["validation"] / (sessions["validation"] + sessions["train"]) < 0.18
    assert len(manifest.shards_of(["train"])) == 8

    items = read_items(job.records, manifest)
    early = [pair for pair in pairs if pair["split"] != "test"]
    for arm, counts in ((True, items.treated), (False, items.control)):
        totals = pd.Series(counts).groupby(items.item_id.to_pylist()).sum()
        assert totals[totals > 0].to_dict() == Counter(
            pair["item_id"] for pair in early if pair["treatment"] == arm
        )
    assert "never served" in items.item_id.to_pylist()


def test_rejected_rows_are_counted_and_kept(plain):
    job, manifest, _ = plain
    assert manifest.counts.rejected == {
        "exposures": {"item_id is missing": 2, "timestamp is missing": 1},
        "purchases": {"user_id is missing": 1},
    }
    rows = pq.read_table(f"{job.output}/rejected/exposures-00000-0000.parquet").sort_by("row").to_pylist()
    assert [(row["row"], row["reason"]) for row in rows] == [
        (4, "item_id is missing"),
        (51, "item_id is missing"),
        (71, "timestamp is missing"),
    ]


def test_features_come_from_the_training_days_and_may_share_our_names(tmp_path, capsys):
    logs = messy_logs()
    late = {
        "session_id": "late",
        "user_id": "new",
        "item_id": "fresh",
        "position": 1,
        "timestamp": START + 90 * HOUR,
    }
    logs["exposures"].loc[len(logs["exposures"])] = late
    logs["leaves"].loc[len(logs["leaves"])] = ["late", 1]
    logs["users"] = pd.DataFrame(
        {"user_id": ["7", "007", "new"], "time": ["1", "3", "many"], "rank": ["a", "a", "z"]}
    )
    logs["items"] = pd.DataFrame(
        {"item_id": ["7", "007", "fresh"], "treated": [2, 4, 999], "reason": ["x", "y", "z"]}
    )
    job = write_job(tmp_path, logs, "tsv", test_from=(START + 80 * HOUR).to_pydatetime())
    manifest = prepare(job)

    (time,), (treated,) = manifest.user_features.numbers, manifest.item_features.numbers
    assert (time.mean, time.std, time.levels, treated.mean) == (2, 1, (1, 3), 3)
    assert time.missing_share > 0.9  # most users have no row
    assert manifest.user_features.categories[0].vocabulary == ("a",)
    assert manifest.item_features.categories[0].vocabulary == ("x", "y")
    (pair,) = (pair for pair in read_pairs(job.records, manifest) if pair["session_id"] == "late")
    assert (pair["time"], pair["rank"], pair["treated"], pair["reason"]) == (None, "z", 999, "z")
    assert "'many'" in capsys.readouterr().err


def test_a_level_sums_up_the_items_that_it_had_at_the_time(tmp_path):
    logs = messy_logs()
    moved = START + 40 * HOUR
    logs["items"] = pd.DataFrame(
        [
            ("i1", None, "7", 1.0, "acme", ["x"]),
            ("i2", None, "7", 2.0, "zeta", ["y", "x"]),
            ("i3", None, "7", 6.0, "zeta", []),
            ("i3", moved, "toys", 8.0, "zeta", []),
        ],
        columns=["item_id", "valid_from", "shelf", "price", "brand", "tags"],
    )
    job = write_job(tmp_path, logs, item_level="shelf")
    items = read_items(job.records, prepare(job))
    versions = {}
    for name, features in zip(items.item_id.to_pylist(), items.features.to_pylist(), strict=True):
        versions.setdefault(name, []).append(tuple(features.values()))
    assert versions["7"] == [(3.0, "zeta", ["x", "y"]), (1.5, "acme", ["x", "y"])]
    assert versions["toys"] == [(None, None, None), (8.0, "zeta", None)]
    assert versions["item:7"] == versions["i4"] == [(None, None, None)]


def test_logs_of_one_day_hold_out_its_last_fifth(tmp_path, capsys):
    logs = messy_logs()
    logs["exposures"]["timestamp"] = START + (logs["exposures"].timestamp - START) / 5
    job = write_job(tmp_path, {name: logs[name] for name in ("exposures", "leaves", "purchases")})
    manifest = prepare(job)
    assert (
        0.1 < sum(shard.sessions for shard in manifest.shards_of(["test"])) / manifest.counts.sessions < 0.3
    )
    assert "one usable day" in capsys.readouterr().err


def test_one_session_given_by_uri_is_enough(tmp_path):
    names = pa.array([f"s{number}" for number in range(100)])
    session = names[int(np.argmax(hash_ids(names) % 10 == 0))].as_py()  # one that validation would take
    tables = {
        "exposures": f"session_id,user_id,item_id,position,timestamp\n{session},7,a,1,2026-03-01\n"
        f"{session},7,b,2,2026-03-01\n",
        "leaves": f"session_id,leave_position\n{session},1\n",
        "purchases": "user_id,item_id,timestamp\n7,b,2026-03-01\n",
        "users": "user_id\n7\n",
        "items": "item_id,shelf\na,top\n",
    }
    for name, content in tables.items():
        (tmp_path / f"{name} 1.csv").write_text(content)
    logs = {name: f"{tmp_path.as_uri()}/{name}*" for name in tables}
    job = Job(
        output=f"{tmp_path.as_uri()}/out", logs=logs | {"purchases_until": UNTIL, "item_level": "shelf"}
    )
    pairs = read_pairs(job.records, prepare(job))
    assert [(pair["split"], pair["item_id"], pair["treatment"], pair["outcome"]) for pair in pairs] == [
        ("train", "top", True, False),
        ("train", "b", False, True),
    ]
