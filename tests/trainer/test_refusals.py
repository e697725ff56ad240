import json
import re

import pandas as pd
import pytest

import causcf
from tests.trainer.shop import write_shop

CLUSTER = {"chief": ["127.0.0.1:1"], "worker": ["127.0.0.1:2"], "ps": ["127.0.0.1:3"]}


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ("{", "not JSON"),
        (json.dumps({"cluster": CLUSTER, "task": {"type": "master", "index": 0}}), "task.type = 'master'"),
        (json.dumps({"cluster": CLUSTER, "task": {"type": "ps", "index": 1}}), "no ps with index 1"),
        (json.dumps({"cluster": CLUSTER | {"ps": []}, "task": {"type": "chief", "index": 0}}), "one ps"),
        (
            json.dumps({"cluster": CLUSTER | {"ps": ["host"]}, "task": {"type": "ps", "index": 0}}),
            "HOST:PORT",
        ),
        (
            json.dumps({"cluster": CLUSTER | {"ps": CLUSTER["worker"]}, "task": {"type": "ps", "index": 0}}),
            "same",
        ),
        (json.dumps({"cluster": CLUSTER, "task": {"type": "ps"}}), "task.index"),
    ],
)
def test_a_mistaken_tf_config_is_named(tmp_path, monkeypatch, config, message):
    monkeypatch.setenv("TF_CONFIG", config)
    with pytest.raises(causcf.InputError, match=message):
        causcf.train(write_shop(tmp_path, sessions=10))


def test_training_days_without_a_purchase_are_refused(tmp_path):
    job = write_shop(tmp_path, sessions=900)
    purchases = pd.read_parquet(tmp_path / "purchases.parquet")
    purchases[purchases["timestamp"] >= "2026-01-03"].to_parquet(tmp_path / "purchases.parquet")
    causcf.prepare(job)
    with pytest.raises(causcf.InputError, match="purchase log covers those days"):
        causcf.train(job)


def test_features_that_differ_only_in_case_are_refused_before_training(tmp_path):
    job = write_shop(tmp_path, sessions=10)
    pd.read_parquet(tmp_path / "users.parquet").assign(Size=1, size=2).to_parquet(tmp_path / "users.parquet")
    with pytest.raises(causcf.InputError, match="letter case"):
        causcf.prepare(job)


@pytest.mark.parametrize("damage", [lambda path: path.unlink(), lambda path: path.write_bytes(b"x" * 99)])
def test_a_missing_or_damaged_shard_is_named(prepared, damage):
    job = prepared('model = "causcf-paper"\ntowers = [4]')
    manifest = json.loads((job.parent / "out/records/manifest.json").read_text())
    damage(job.parent / "out/records" / next(s["path"] for s in manifest["shards"] if s["split"] == "train"))
    with pytest.raises(causcf.InputError, match="causcf prepare"):
        causcf.train(job)


@pytest.mark.parametrize(
    ("feed", "reason"),
    [({"sessions": 3000, "depth_spread": 0}, "vary|just missed"), ({"sessions": 40}, "too few")],
)
def test_effects_that_no_jump_backs_come_with_a_warning(tmp_path, capsys, feed, reason):
    job = causcf.simulate(tmp_path, users=500, items=50, slots=20, depth=8, **feed)
    with open(job, "a") as settings:
        settings.write("[train]\nepochs = 1\n")
    metrics = causcf.run(job)
    assert (metrics.overlap.supported, metrics.overlap.supported_share) == (0, 0)
    assert "No item is supported" in metrics.summary
    capsys.readouterr()
    scores = causcf.score(job, top=1)
    assert scores["ite"].notna().all() and not scores["supported"].any()
    assert re.search(f"Warning: .*({reason})", capsys.readouterr().err)
