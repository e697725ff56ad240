import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
import pytest
import tensorflow as tf

import causcf
from causcf_core import exports
from causcf_core.records.manifest import read_manifest
from causcf_core.settings import load_job
from deploy import namespace
from tests.trainer.test_export import assert_stock_tensorflow_gives_the_same_scores

needs_namespace = pytest.mark.skipif(bool(namespace.obstacle(".")), reason="no private namespace here")


def roles_of(job):
    """The ids of this job's role processes, by their TF_CONFIG."""
    found = {}
    for process in Path("/proc").glob("[0-9]*"):
        try:
            command, environment = (
                (process / name).read_bytes().split(b"\0") for name in ("cmdline", "environ")
            )
        except OSError:
            continue
        if b"trainer.task" in command and os.fsencode(job) in command:
            found[next(line for line in environment if line.startswith(b"TF_CONFIG")).decode()] = int(
                process.name
            )
    return found


def wait_for(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


def start(job, workers, ps):
    command = [sys.executable, "-m", "causcf", "train", job, "--workers", str(workers), "--ps", str(ps)]
    return subprocess.Popen(command, stderr=subprocess.PIPE, stdout=subprocess.DEVNULL, text=True)


@needs_namespace
def test_two_workers_and_two_servers_train_resume_and_export(prepared, trained, tmp_path):
    job = prepared("epochs = 3")
    checkpoints = tmp_path / "out/models/causcf/checkpoints"

    # The first run is killed outright, with no chance to tidy up, once it has a checkpoint.
    with start(job, workers=1, ps=1) as first:
        try:
            wait_for(lambda: (checkpoints / "state.json").exists() or first.poll() is not None)
            roles = roles_of(job)
            networks = {os.readlink(f"/proc/{process}/ns/net") for process in roles.values()}
        finally:
            first.kill()
    assert len(roles) == 3 and len(networks) == 1 and os.readlink("/proc/self/ns/net") not in networks
    wait_for(lambda: not roles_of(job), 10)
    assert not exports.versions(load_job(job), "causcf")

    with start(job, workers=2, ps=2) as second:
        wait_for(lambda: len(roles_of(job)) == 5, 30)
        messages = second.communicate(timeout=300)[1]
    assert second.returncode == 0, messages
    assert "Resuming" in messages and not roles_of(job) and not checkpoints.exists()

    card, alone = (
        exports.read_card(exports.latest_export(load_job(path), "causcf")) for path in (job, trained)
    )
    shards = read_manifest(load_job(job).records).shards_of(["train"])
    once = sum(shard.sessions for shard in shards), sum(shard.pairs for shard in shards)
    assert [(epoch.sessions, epoch.pairs) for epoch in card.epochs] == [once] * 3
    assert card.epochs[-1].validation_loss == pytest.approx(alone.epochs[-1].validation_loss, rel=0.01)

    pairs = pd.read_parquet(tmp_path / "truth.parquet", columns=["user_id", "item_id"])[::997]
    pairs = pd.concat([pairs, pd.DataFrame({"user_id": ["new"], "item_id": ["new"]})], ignore_index=True)
    assert_stock_tensorflow_gives_the_same_scores(job, pairs, tmp_path)


@needs_namespace
def test_tables_are_split_over_servers_and_restore_with_their_accumulators(prepared):
    job = prepared("epochs = 1")
    script = Path(__file__).with_name("inspect_cluster.py")
    assert namespace.run([sys.executable, str(script), str(job)]) == 0
    sharded, whole = (tf.train.load_checkpoint(str(job.parent / name)) for name in ("sharded", "whole"))
    accumulators = [name for name in whole.get_variable_to_shape_map() if "accumulator" in name]
    assert any("user_tower/ids" in name for name in accumulators)
    for name in accumulators:
        assert whole.get_tensor(name).max() > 10
        assert (sharded.get_tensor(name) == whole.get_tensor(name)).all()


@needs_namespace
def test_a_dead_server_ends_the_run_with_a_message_and_no_process_left(prepared):
    job = prepared()
    with start(job, workers=1, ps=1) as run:
        wait_for(lambda: len(roles_of(job)) == 3, 30)
        os.kill(
            next(process for config, process in roles_of(job).items() if '"type": "ps"' in config),
            signal.SIGKILL,
        )
        messages = run.communicate(timeout=30)[1]
    assert run.returncode == 1 and "ps 0 ended" in messages and "Traceback" not in messages
    assert not roles_of(job)


def test_without_a_namespace_a_cluster_needs_consent(prepared, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(causcf.InputError, match=r"unshare.*--open-ports"):
        causcf.train(prepared(), workers=1)
