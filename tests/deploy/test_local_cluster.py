import os
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pandas as pd
import pytest
import tensorflow as tf

import causcf
from causcf_core import exports
from causcf_core.records.manifest import read_manifest
from causcf_core.settings import load_job
from causcf_core.training_state import TrainingState
from deploy import namespace
from tests.deploy.processes import listening_ports, needs_namespace, roles_of, wait_for
from tests.trainer.test_export import assert_stock_tensorflow_gives_the_same_scores

EPOCHS = 16


@contextmanager
def start(job, workers, ps):
    """The run, and a function that gives what it has said so far."""
    command = [sys.executable, "-m", "causcf", "train", job, "--workers", str(workers), "--ps", str(ps)]
    log = job.with_name("stderr.txt")
    with log.open("w") as stderr, subprocess.Popen(command, stderr=stderr, stdout=subprocess.DEVNULL) as run:
        try:
            yield run, log.read_text
        finally:
            run.kill()


@needs_namespace
def test_a_run_survives_each_role_being_killed_and_frozen(prepared, tmp_path):
    settings = f"epochs = {EPOCHS}\npatience = {EPOCHS}\n[cluster]\nsilence_timeout = '6s'\n"
    job = prepared(settings)
    state = tmp_path / "out/models/causcf/checkpoints/state.json"

    # The first run is killed outright, with no chance to tidy up, once it has a checkpoint.
    with start(job, workers=1, ps=1) as (first, said):
        wait_for(lambda: state.exists() or first.poll() is not None)
        assert list(listening_ports(first.pid).values()) == [False] * 3, said()
        with pytest.raises(causcf.InputError, match="Another run is using the model"):
            causcf.train(job, restart=True)
    wait_for(lambda: not roles_of(job), 10)
    assert not exports.versions(load_job(job), "causcf")

    with start(job, workers=2, ps=2) as (run, said):

        def wait_for_training():
            before = said().count("Epoch")
            wait_for(lambda: said().count("Epoch") > before or run.poll() is not None)
            assert run.poll() is None, said()

        def harm(role, how):
            wait_for_training()
            victim = roles_of(job)[role]
            os.kill(victim, how)
            wait_for(lambda: roles_of(job).get(role, victim) != victim or run.poll() is not None)

        wait_for_training()
        job.write_text("an edit that the tasks must not read")
        harm("worker 0", signal.SIGSTOP)
        harm("worker 1", signal.SIGKILL)
        wait_for_training()
        assert said().count("Resuming") == 1 and "chief 0" not in said(), said()
        harm("ps 1", signal.SIGKILL)
        wait_for(lambda: said().count("Resuming") == 2)
        harm("ps 0", signal.SIGSTOP)
        wait_for(lambda: said().count("Resuming") == 3)
        harm("chief 0", signal.SIGKILL)
        harm("chief 0", signal.SIGSTOP)
        reached = len(TrainingState.model_validate_json(state.read_bytes()).epochs)
        assert run.wait(300) == 0, said()
    prepared(settings)
    assert reached < EPOCHS and said().count("Resuming") == 5 and "Traceback" not in said(), said()
    assert said().count("Epoch 2:") <= 1 and not roles_of(job) and not state.parent.exists()

    card = exports.read_card(exports.latest_export(load_job(job), "causcf"))
    shards = read_manifest(load_job(job).records).shards_of(["train"])
    once = sum(shard.sessions for shard in shards), sum(shard.pairs for shard in shards)
    assert [(epoch.sessions, epoch.pairs) for epoch in card.epochs] == [once] * EPOCHS
    pairs = pd.read_parquet(tmp_path / "truth.parquet", columns=["user_id", "item_id"])[::997]
    pairs = pd.concat([pairs, pd.DataFrame({"user_id": ["new"], "item_id": ["new"]})], ignore_index=True)
    assert_stock_tensorflow_gives_the_same_scores(job, pairs, tmp_path)

    undisturbed = exports.read_card(causcf.train(job))
    assert card.epochs[-1].validation_loss == pytest.approx(undisturbed.epochs[-1].validation_loss, rel=0.005)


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
def test_a_task_that_keeps_dying_ends_the_run_with_a_message_and_no_process_left(prepared):
    job = prepared("[cluster]\nrestarts = 2")
    with start(job, workers=1, ps=1) as (run, said):
        killed = [None]
        for _ in range(3):
            killed.append(wait_for(lambda: (found := roles_of(job).get("ps 0")) not in killed and found))
            os.kill(killed[-1], signal.SIGKILL)
        assert run.wait(60) == 1
    assert "ps 0 was killed by signal 9, after 2 restart(s)" in said() and "Traceback" not in said()
    wait_for(lambda: not roles_of(job), 10)


def test_without_a_namespace_a_cluster_needs_consent(prepared, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(causcf.InputError, match=r"unshare.*--open-ports"):
        causcf.train(prepared(), workers=1)
