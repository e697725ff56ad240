"""Whether asynchronous updates from 201 workers are safe, tried in one process by applying gradients late.

    python benchmarks/stale_gradients.py [MODEL]

Batches have 65,536 pairs and the learning rate stays put, as in the first epoch of a
huge log. The ramp reaches 201 workers only after hours of steps on one machine. So after its start the run
skips there: Adagrad's accumulators are set to what they would have reached at their latest rate of growth.
Exits 1 unless the ramp keeps 90% of what one worker gains in held-out loss, both before and after the skip.
"""

import itertools
import sys
import tempfile
from collections import deque

import numpy as np

import causcf

# isort: split
import tensorflow as tf

from causcf_core.settings import Train, load_job
from trainer.data import Data
from trainer.inputs import Reader
from trainer.loop import build_model
from trainer.optimizer import Adagrad
from trainer.pairing import IndexedForTraining
from trainer.ramp import workers_at_once

WORKERS, BATCH_PAIRS, STEPS, TARGET = 201, 65_536, 800, 0.9


def _any_length(column):
    if column is None:
        return tf.type_spec_from_value(None)
    return tf.TensorSpec([None, *column.shape[1:]], column.dtype)


class LateTrainer:
    def __init__(self, data, name):
        model = build_model(data, Train(model=name, batch_pairs=BATCH_PAIRS))
        variables = model.trainable_variables
        optimizer = Adagrad(model.default_learning_rate, variables)
        self.accumulators = [optimizer.get_slot(variable, "accumulator") for variable in variables]
        self._start = [(variable, variable.numpy()) for variable in [*variables, *optimizer.variables()]]
        self._training, self._held_out = (read_batches(data, part) for part in (data.train, data.validation))
        self._held_out_pairs = sum(shard.pairs for shard in data.validation)

        def loss(batch, training=False):
            return model.compute_loss(batch._replace(pairs=IndexedForTraining(*batch.pairs)), training)

        def apply(gradients):
            optimizer.apply_gradients(zip(gradients, variables, strict=True))

        spec = tf.nest.map_structure(_any_length, self._training[0])
        self._loss = tf.function(lambda batch: loss(batch), input_signature=[spec], autograph=False)
        self._gradients = tf.function(
            lambda batch: tf.gradients(loss(batch, True), variables), input_signature=[spec], autograph=False
        )
        self._apply = tf.function(apply, reduce_retracing=True, autograph=False)
        self.reset()

    def reset(self):
        for variable, value in self._start:
            variable.assign(value)
        self._under_way, self._random = deque(), np.random.default_rng(0)

    def train(self, workers_by_step):
        """Returns the mean held-out loss over the last quarter of these steps."""
        losses = []
        for step, workers in enumerate(workers_by_step, 1):
            self._under_way.append(
                self._gradients(self._training[self._random.integers(len(self._training))])
            )
            while len(self._under_way) >= workers:
                self._apply(self._under_way.popleft())
            if step > 0.75 * len(workers_by_step) and step % 25 == 0:
                losses.append(self.held_out_loss())
        return np.mean(losses)

    def held_out_loss(self):
        return sum(float(self._loss(batch)) for batch in self._held_out) / self._held_out_pairs


def read_batches(data, shards):
    reader, batches = Reader(data), []

    def keep(state, batch):
        batches.append(batch._replace(pairs=(batch.pairs.user_row, batch.pairs.item_row)))
        return state

    for shard in shards:
        reader.fold(tf.constant(data.path(shard)), tf.constant([0, 0], tf.int64), BATCH_PAIRS, keep, 0)
    return batches


def main(name="causcf"):
    with tempfile.TemporaryDirectory() as folder:
        job = causcf.simulate(folder, seed=1000)
        causcf.prepare(job)
        trainer = LateTrainer(Data(load_job(job).records), name)

    untrained = trainer.held_out_loss()
    losses = {"One worker": trainer.train([1] * STEPS)}
    trainer.reset()
    losses[f"{WORKERS} from the start"] = trainer.train([WORKERS] * STEPS)

    trainer.reset()
    ramp = [workers_at_once(step, BATCH_PAIRS, 1.0) for step in range(STEPS)]
    trainer.train(ramp[: STEPS // 2])
    halfway = [accumulator.numpy() for accumulator in trainer.accumulators]
    losses[f"The ramp, up to {ramp[-1]}"] = early = trainer.train(ramp[STEPS // 2 :])
    full = next(step for step in itertools.count() if workers_at_once(step, BATCH_PAIRS, 1.0) >= WORKERS)
    for accumulator, before in zip(trainer.accumulators, halfway, strict=True):
        accumulator.assign_add((accumulator - before) * (full - STEPS) / (STEPS // 2))
    losses[f"The ramp, at {WORKERS} (step {full:,})"] = late = trainer.train([WORKERS] * 8 * WORKERS)

    gain = untrained - losses["One worker"]
    print(f"{name}: untrained held-out loss {untrained:.5f}")
    for plan, loss in losses.items():
        print(f"{plan:<36} {loss:9.5f}   {(untrained - loss) / gain:9.0%} of one worker's gain")
    sys.exit(int(untrained - max(early, late) < TARGET * gain))


if __name__ == "__main__":
    main(*sys.argv[1:])
