import numpy as np
import pytest
import tensorflow as tf

import causcf
from causcf_core import exports
from causcf_core.settings import load_job
from causcf_core.training_state import Epoch, TrainingState, read_state
from trainer import loop
from trainer.checkpoints import Checkpoints
from trainer.data import Data
from trainer.executors import InProcess

SMALL = 'model = "causcf-paper"\ntowers = [8]\n'


def run_loop(job_file):
    job = load_job(job_file)
    data = Data(job.records)
    state = read_state(job, data.manifest)
    running = loop.Loop(job, data, InProcess(), state)
    running.run()
    return running.model, state


def test_an_interrupted_run_resumes_to_the_same_weights_and_accumulators(prepared, monkeypatch):
    monkeypatch.setattr(loop, "_SHARDS_PER_ROUND", 4)
    monkeypatch.setattr(loop, "_SHARDS_PER_WORKER", 4)
    monkeypatch.setattr(Checkpoints, "save_if_due", lambda self, state: self.save(state))
    job = prepared(SMALL + "epochs = 2")
    save = Checkpoints.save

    def save_and_stop(self, state, best=False):
        save(self, state, best)
        if state.epochs and state.current.shards:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Checkpoints, "save", save_and_stop)
        causcf.train(job)
    assert not exports.versions(load_job(job), "causcf-paper")
    with pytest.raises(causcf.InputError, match="unfinished run with other data or"):
        causcf.train(prepared(SMALL + "seed = 1"))

    resumed, state = run_loop(prepared(SMALL + "epochs = 2"))
    sessions = sum(shard.sessions for shard in Data(load_job(job).records).train)
    assert [epoch.sessions for epoch in state.epochs] == [sessions] * 2

    (job.parent / "out/models/causcf-paper/checkpoints/state.json").unlink()
    straight, _ = run_loop(job)
    for ours, expected in zip(resumed.trainable_variables, straight.trainable_variables, strict=True):
        np.testing.assert_allclose(ours, expected, atol=1e-5)
        slots = (
            resumed.optimizer.get_slot(ours, "accumulator"),
            straight.optimizer.get_slot(expected, "accumulator"),
        )
        np.testing.assert_allclose(*slots, rtol=1e-4)


@pytest.mark.parametrize("rate", [1e30, 30], ids=["not finite", "finite, but worse than untrained"])
def test_a_diverged_model_is_not_exported(prepared, rate):
    job = prepared(f"{SMALL}learning_rate = {rate}\nepochs = 1")
    with pytest.raises(causcf.RunError, match="learning_rate"):
        causcf.train(job)
    assert not exports.versions(load_job(job), "causcf-paper")


@pytest.mark.parametrize(
    ("losses", "best", "waited"),
    [([], 0, 0), ([3, 2, 2.5, 2.1], 2, 2), ([3, 2, 1.99999], 3, 1), ([3, 4, 1], 3, 0)],
)
def test_patience_counts_epochs_since_a_real_gain(losses, best, waited):
    epochs = [Epoch(training_loss=1, validation_loss=loss, sessions=1, pairs=1, seconds=1) for loss in losses]
    state = TrainingState(identity="", epochs=epochs)
    assert (state.best_epoch, state.epochs_without_gain) == (best, waited)


def test_training_stops_early_and_logs_each_epoch_to_tensorboard(shop):
    job = load_job(shop)
    card = exports.read_card(exports.latest_export(job, "causcf"))
    losses = [epoch.validation_loss for epoch in card.epochs]
    assert len(losses) < job.train.epochs and card.best_epoch == 1 + np.argmin(losses)

    (log,) = (shop.parent / "out/models/causcf/tensorboard").iterdir()
    values = [
        value for event in tf.compat.v1.train.summary_iterator(str(log)) for value in event.summary.value
    ]
    logged = [tf.make_ndarray(value.tensor) for value in values if value.tag == "loss/validation"]
    np.testing.assert_allclose(logged, losses, rtol=1e-6)
