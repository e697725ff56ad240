"""On made-up files in the challenge's format."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import causcf
from causcf.datasets import xing
from causcf.importing import import_xing
from causcf_core.records.shards import read_shards

DAY = 86_400
FIRST = 17_170 * DAY


def write_files(folder, prefix=False, rows=4000):
    random = np.random.default_rng(0)
    tables = {
        "interactions": {
            "user_id": random.geometric(0.04, rows),
            "item_id": random.geometric(0.02, rows),
            "interaction_type": random.choice(6, rows, p=[0.6, 0.15, 0.05, 0.05, 0.1, 0.05]),
            "created_at": FIRST + random.integers(14 * DAY, size=rows),
        },
        "users": {
            "id": range(2, 200),
            "jobroles": random.choice(["1000,234", "7", "0"], 198),
            "career_level": random.integers(6, size=198),
            "country": random.choice(["de", "at"], 198),
            "experience_years_experience": random.integers(7, size=198),
        },
        "items": {
            "id": range(1, 400),
            "title": random.choice(["12,345", "99", ""], 399),
            "career_level": random.integers(6, size=399),
            "latitude": random.choice(["52.5", "48.125", "NULL"], 399),
            "created_at": [FIRST + 3 * DAY + 50, *["NULL"] * 398],
        },
    }
    folder.mkdir()
    for name, columns in tables.items():
        table = pd.DataFrame(columns).add_prefix(f"recsyschallenge_v2017_{name}_final." * prefix)
        table.to_csv(folder / f"{name}.csv", sep="\t", index=False)
    return pd.DataFrame(tables["interactions"])


def test_files_saved_again_by_a_german_spreadsheet(tmp_path):
    write_files(folder := tmp_path / "xing")
    clean = xing.read_logs(str(folder))
    for path in folder.iterdir():
        path.write_text(
            "\ufeff" + path.read_text().replace("\t", ";").replace(".", ","), "utf-8", newline="\r\n"
        )
    assert xing.read_logs(str(folder)) == clean


@pytest.mark.parametrize("prefix", [False, True])
def test_the_papers_filters_and_a_job_that_prepares(tmp_path, monkeypatch, prefix):
    monkeypatch.setattr(xing, "_ROWS_BETWEEN_MERGES", 0)
    rows = write_files(tmp_path / "xing", prefix)
    job = import_xing(tmp_path / "xing", tmp_path / "logs")

    rows["day"] = rows.created_at // DAY
    active = rows.groupby("user_id").day.transform("nunique") >= 10
    popular = rows.groupby("item_id").user_id.transform("nunique") >= 10
    assert not (active.all() or popular.all())
    expected = {}
    for name, kinds in ("exposures", [0]), ("purchases", [1, 2, 3]):
        kept = rows[active & popular & rows.interaction_type.isin(kinds)]
        expected[name] = {(str(row.user_id), str(row.item_id), row.day * DAY) for row in kept.itertuples()}
        log = pd.read_parquet(tmp_path / "logs" / f"{name}.parquet")
        found = zip(log.user_id, log.item_id, log.timestamp.map(pd.Timestamp.timestamp), strict=True)
        assert sorted(found) == sorted(expected[name])

    manifest = causcf.prepare(job)
    visits = {(user, time) for user, _, time in expected["exposures"]}
    assert manifest.counts.treated == len(expected["exposures"])
    assert manifest.counts.purchased == sum((user, time) in visits for user, _, time in expected["purchases"])
    assert all(
        sessions.weight.min() >= 1 for _, sessions in read_shards(f"{tmp_path}/logs/out/records", manifest)
    )
    users, items = manifest.user_features, manifest.item_features
    assert [feature.name for feature in users.numbers + items.numbers] == [
        "user_experience_years_experience",
        "item_latitude",
    ]
    assert [feature.name for feature in users.categories] == ["user_career_level", "user_country"]
    assert [set(feature.vocabulary) for feature in users.lists + items.lists] == [
        {"1000", "234", "7", "0"},
        {"12", "345", "99"},
    ]
    launches = pd.read_parquet(tmp_path / "logs" / "items.parquet").valid_from.dropna()
    assert launches.map(pd.Timestamp.timestamp).tolist() == [FIRST + 3 * DAY]


def test_bad_input_names_its_cause_and_nothing_is_overwritten(tmp_path):
    source, logs = tmp_path / "xing", tmp_path / "logs"
    rows = write_files(source)
    with pytest.raises(causcf.InputError, match=r"no interactions\.csv"):
        import_xing(tmp_path, logs)
    with pytest.raises(causcf.InputError, match="Lower --min-days"):
        import_xing(source, logs, min_days=15)
    logs.mkdir()
    (logs / "job.toml").write_text("mine")
    with pytest.raises(causcf.InputError, match="would be overwritten"):
        import_xing(source, logs)
    for spoilt, message in (
        (rows.assign(interaction_type=9), "interaction_type is 9"),
        (rows.drop(columns="created_at"), "no column 'created_at'"),
    ):
        spoilt.to_csv(source / "interactions.csv", sep="\t", index=False)
        with pytest.raises(causcf.InputError, match=message):
            import_xing(source, tmp_path / "other")


def test_the_command_needs_only_the_interactions(tmp_path):
    write_files(tmp_path / "xing")
    for name in "users", "items":
        (tmp_path / "xing" / f"{name}.csv").unlink()
    command = [sys.executable, "-m", "causcf", "import-xing", "xing", "logs", "--min-days", "2"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert "no users.csv" in done.stderr
    assert "controls = 5" in (tmp_path / done.stdout.strip()).read_text()
