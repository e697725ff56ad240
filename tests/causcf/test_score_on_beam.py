"""Beam gives what one process gives."""

import os
import subprocess
import sys

import pandas as pd
import pytest

import causcf
from tests.deploy.processes import needs_namespace
from tests.trainer.shop import ITEMS, write_shop

OWN = pd.DataFrame({"user_id": ["u1", "u1", "u1", "u305", "stranger"], "item_id": ITEMS[:5]})


def read_parts(folder):
    return pd.read_parquet(folder).sort_values(["user_id", "rank"], ignore_index=True)


@pytest.fixture
def small_buckets(monkeypatch):
    monkeypatch.setattr("causcf.scoring.on_beam._USERS_PER_BUCKET", 40)


@pytest.mark.parametrize("candidates", [None, OWN[["item_id"]], OWN], ids=["all", "shared", "own"])
def test_the_parts_hold_the_top_of_one_process(shop, tmp_path, small_buckets, candidates):
    causcf.score(shop, top=2, candidates=candidates, out=tmp_path / "top.parquet", beam_flags=[])
    expected = causcf.score(shop, top=2, candidates=candidates)
    pd.testing.assert_frame_equal(read_parts(tmp_path / "top.parquet"), expected, atol=1e-6)
    assert os.listdir(tmp_path) == ["top.parquet"]
    assert len(os.listdir(tmp_path / "top.parquet")) > 2 and (tmp_path / "top.parquet/_SUCCESS").exists()


def test_history_follows_each_user_into_their_bucket(tmp_path, monkeypatch):
    job = write_shop(tmp_path, sessions=700, train='model = "causcf-paper"\ntowers = [4]\nepochs = 1\n')
    job.write_text(job.read_text().replace("[train]", 'history = "2d"\n[train]'))
    causcf.prepare(job)
    causcf.train(job)
    monkeypatch.setattr("causcf.scoring.on_beam._USERS_PER_BUCKET", 8)
    causcf.score(job, top=2, out=tmp_path / "top.parquet", beam_flags=[])
    pd.testing.assert_frame_equal(read_parts(tmp_path / "top.parquet"), causcf.score(job, top=2), atol=1e-6)


def test_a_result_is_replaced_only_by_a_whole_one_and_other_files_are_kept(shop, tmp_path):
    out = tmp_path / "top.csv"
    out.mkdir()
    (out / "part-00077.csv").write_text("old")
    (tmp_path / "bad.csv").write_text("user_id,item_id\nu1,7\n,7\n")
    with pytest.raises(causcf.InputError, match=r"bad\.csv, row"):
        causcf.score(shop, top=1, candidates=tmp_path / "bad.csv", out=out, beam_flags=[])
    assert os.listdir(out) == ["part-00077.csv"] and sorted(os.listdir(tmp_path)) == ["bad.csv", "top.csv"]

    causcf.score(shop, top=1, candidates=OWN, out=out, beam_flags=[])
    assert sorted(pd.concat(map(pd.read_csv, out.glob("*.csv")))["user_id"]) == ["stranger", "u1", "u305"]
    with pytest.raises(causcf.InputError, match="also an input"):
        causcf.score(shop, top=1, candidates=out, out=out, beam_flags=[])
    (out / "notes.txt").write_text("mine")
    with pytest.raises(causcf.InputError, match=r"notes\.txt"):
        causcf.score(shop, top=1, out=out, beam_flags=[])
    (out / "notes.txt").unlink()
    (out / "part-9.csv").mkdir()
    with pytest.raises(causcf.InputError, match=r"part-9\.csv"):
        causcf.score(shop, top=1, out=out, beam_flags=[])
    with pytest.raises(causcf.InputError, match="order of --pairs"):
        causcf.score(shop, OWN, out=out, beam_flags=[])


@needs_namespace
def test_worker_processes_give_the_same_top(shop, tmp_path):
    flags = ["--beam", "--", "--direct_running_mode=multi_processing", "--direct_num_workers=2"]
    command = [sys.executable, "-m", "causcf", "score", shop, "--top=2", "--out=top.parquet", *flags]
    subprocess.run(command, cwd=tmp_path, check=True, timeout=240)
    pd.testing.assert_frame_equal(read_parts(tmp_path / "top.parquet"), causcf.score(shop, top=2), atol=1e-6)
