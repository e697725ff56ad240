"""The one training loop, for a single process and for a cluster."""

import math
import time
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np
import tensorflow as tf

from causcf_core import files, progress
from causcf_core.errors import RunError
from causcf_core.records.manifest import Shard
from causcf_core.settings import Job, Train
from causcf_core.training_state import Epoch, Sums, TrainingState, clear_state
from trainer.checkpoints import Checkpoints
from trainer.data import Data
from trainer.executors import Executor
from trainer.inputs import SHARD_SIGNATURE, Batch, Reader
from trainer.models import create
from trainer.models.base import Model
from trainer.optimizer import Adagrad
from trainer.ramp import workers_at_once

_RATE_DECAY = 0.8  # each epoch; by itself Adagrad settles too slowly to show small gains on validation
_SHARDS_PER_ROUND = 32  # at least
_SHARDS_PER_WORKER = 16  # in a round, at whose end each waits for the slowest
_VALIDATION_BATCH_PAIRS = 65_536
_RUINED = 1.05  # times the untrained model's validation loss
_LUCK_IN_NATS = 20.0  # what a few validation sessions may add to their summed loss by chance


def build_model(data: Data, settings: Train) -> Model:
    """The model, with every variable created."""
    model = create(data, settings)
    model.user_vectors(data.user_encoder.encode(data.user_encoder.unknown()))
    model.item_vectors(data.item_encoder.encode(data.item_encoder.unknown()))
    return model


class Loop:
    def __init__(self, job: Job, data: Data, executor: Executor, state: TrainingState) -> None:
        self._job, self._data, self._executor, self._state = job, data, executor, state
        self._held_out = data.validation or data.train  # for logs too small to have validation sessions
        with executor.scope():
            self.model = model = build_model(data, job.train)
            self._reader = Reader(data)
            model.optimizer = Adagrad(model.learning_rate, model.trainable_variables)
        self._checkpoints = Checkpoints(job, model)
        if state.latest:
            self._checkpoints.restore(state.latest)
            progress.say(f"Resuming in epoch {len(state.epochs) + 1}, after {state.current.shards} shards.")
        self._train = self._over_shard(lambda batch: model.train_step(batch)["loss"], model.batch_pairs)
        self._validate = self._over_shard(model.compute_loss, _VALIDATION_BATCH_PAIRS)

    def run(self) -> None:
        """Trains until `epochs` or `patience` runs out. The state then names the best checkpoint."""
        settings, state = self._job.train, self._state
        logs = files.join(self._job.model_folder(settings.model), "tensorboard")
        if not state.latest:
            files.remove(logs)
            state.untrained_loss = self._validation_loss()
        summaries = tf.summary.create_file_writer(logs)
        while len(state.epochs) < settings.epochs and state.epochs_without_gain < settings.patience:
            epoch = self._run_epoch()
            with summaries.as_default(step=len(state.epochs)):
                tf.summary.scalar("loss/training", epoch.training_loss)
                tf.summary.scalar("loss/validation", epoch.validation_loss)
                tf.summary.scalar("pairs_per_second", epoch.pairs / epoch.seconds)
            summaries.flush()
            progress.say(
                f"Epoch {len(state.epochs)}: validation loss {epoch.validation_loss:.6f}, "
                f"{epoch.pairs / epoch.seconds:,.0f} pairs/s"
            )
        summaries.close()
        # Probabilities are clipped, so a model can be ruined while its loss stays finite.
        best = state.epochs[state.best_epoch - 1].validation_loss
        luck = _LUCK_IN_NATS / sum(shard.pairs for shard in self._held_out)
        if state.untrained_loss and best > _RUINED * state.untrained_loss + luck:
            self._diverge()

    def _run_epoch(self) -> Epoch:
        state, sums = self._state, self._state.current
        self.model.optimizer.learning_rate.assign(self._learning_rate())
        random = np.random.default_rng([self._job.train.seed, len(state.epochs)])
        shards = [self._data.train[index] for index in random.permutation(len(self._data.train))]
        with progress.bars() as bars:
            bar = bars.add_task(f"Epoch {len(state.epochs) + 1}", total=self._data.pairs)
            while True:
                started = time.monotonic()
                busy = min(self._at_once(), self._executor.workers)
                calls = self._calls(
                    shards[sums.shards :][: max(_SHARDS_PER_ROUND, _SHARDS_PER_WORKER * busy)]
                )
                for loss, sessions, pairs in self._executor.map(self._train, calls, self._at_once):
                    sums.shards += 1
                    sums.sessions += int(sessions)
                    sums.pairs += int(pairs)
                    sums.loss += self._finite(loss)
                    bars.update(bar, completed=sums.pairs)
                sums.seconds += time.monotonic() - started
                if sums.shards == len(shards):
                    break
                self._checkpoints.save_if_due(state)

        epoch = Epoch(
            training_loss=sums.loss / sums.pairs,
            validation_loss=self._validation_loss(),
            **sums.model_dump(include={"sessions", "pairs", "seconds"}),
        )
        state.epochs.append(epoch)
        state.current = Sums()
        self._checkpoints.save(state, best=state.best_epoch == len(state.epochs))
        return epoch

    def _validation_loss(self) -> float:
        sums = self._executor.map(self._validate, self._calls(self._held_out), lambda: self._executor.workers)
        loss, _, pairs = np.sum(list(sums), axis=0)
        return self._finite(loss) / float(pairs)

    def _learning_rate(self) -> float:
        return self.model.learning_rate * _RATE_DECAY ** len(self._state.epochs)

    def _at_once(self) -> int:
        model, state = self.model, self._state
        steps = (len(state.epochs) * self._data.pairs + state.current.pairs) // model.batch_pairs
        return workers_at_once(steps, model.batch_pairs, self._learning_rate() / model.default_learning_rate)

    def _calls(self, shards: Sequence[Shard]) -> list[tuple[str, np.ndarray]]:
        seed = np.array([self._job.train.seed, len(self._state.epochs)], np.int64)
        return [(self._data.path(shard), seed) for shard in shards]

    def _over_shard(self, loss_of: Callable[[Batch], tf.Tensor], batch_pairs: int) -> Callable[..., Any]:
        """A function that adds up the loss, the sessions and the pairs of one shard."""

        def step(sums: tf.Tensor, batch: Batch) -> tf.Tensor:
            loss = self._executor.run(lambda: loss_of(batch), self.model.trainable_variables)
            parts = loss, tf.size(batch.users.id), tf.size(batch.outcome)
            return sums + tf.stack([tf.cast(part, tf.float64) for part in parts])

        def over_shard(path: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
            return self._reader.fold(path, seed, batch_pairs, step, tf.zeros(3, tf.float64))

        return tf.function(over_shard, input_signature=SHARD_SIGNATURE, autograph=False)

    def _finite(self, loss: float) -> float:
        if not math.isfinite(loss):
            self._diverge()
        return float(loss)

    def _diverge(self) -> NoReturn:
        clear_state(self._job)
        raise RunError("Training diverged, so nothing was exported. Lower `learning_rate` under [train].")
