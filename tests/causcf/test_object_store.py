"""URIs in place of paths. No operating-system call understands them, as none would understand `gs://`."""

import os

import pandas as pd
import pytest

import causcf
from causcf_core import exports, files
from causcf_core.settings import load_job


def test_a_whole_job_runs_on_uris(trained, tmp_path, monkeypatch):
    store, elsewhere = tmp_path / "a bucket 100%25 é", tmp_path / "elsewhere"
    store.mkdir()
    for entry in [*trained.parent.glob("*.parquet"), trained]:
        (store / entry.name).symlink_to(entry)
    elsewhere.mkdir()
    monkeypatch.chdir(elsewhere)

    job = f"file://{store}/job.toml"
    metrics = causcf.run(job)
    causcf.score(job, top=3, out=f"file://{store}/top.parquet")

    assert load_job(job).output == f"file://{store}/out" and not os.listdir(elsewhere)
    assert (store / "out/report.html").exists() and metrics.model_effect > 0
    on_disk = causcf.score(trained, top=3)
    assert pd.read_parquet(store / "top.parquet")["ite"].to_numpy() == pytest.approx(on_disk["ite"], abs=1e-4)


def test_an_export_is_no_version_until_its_last_file_has_arrived(trained, tmp_path, monkeypatch):
    job = load_job(trained).model_copy(update={"output": f"file://{tmp_path}"})
    move, seen = files.move, []

    def move_and_look(source, target):
        seen.append(exports.versions(job, "m"))
        move(source, target)

    for name in exports.GRAPH, "variables/data", "variables/index", "assets.extra/card.json":
        files.write_atomic(f"{job.output}/partial/{name}", name)
    monkeypatch.setattr(files, "move", move_and_look)
    version = exports.publish(f"{job.output}/partial", job, "m")
    assert seen == [[]] * 4 and exports.latest_export(job, "m") == version
    assert files.read_bytes(f"{version}/variables/index") == b"variables/index"


def test_an_unknown_kind_of_store_is_named():
    with pytest.raises(causcf.InputError, match="Cannot open nosuch://bucket"):
        causcf.prepare("nosuch://bucket/job.toml")
