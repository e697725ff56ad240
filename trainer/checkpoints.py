"""Weights and Adagrad's accumulators on disk. They restore onto any number of servers."""

import time
import uuid

import tensorflow as tf

from causcf_core import files
from causcf_core.errors import InputError
from causcf_core.settings import Job
from causcf_core.training_state import TrainingState, checkpoint_folder, write_state
from trainer.models.base import Model

# On a cluster TensorFlow traces its own saver afresh for each checkpoint, and then warns of having done so.
tf.get_logger().addFilter(lambda record: "MultiDeviceSaver" not in record.getMessage())

_TRAINING_PER_SAVE = 20  # in time; all workers stand still during a save


class Checkpoints:
    def __init__(self, job: Job, model: Model) -> None:
        self._job = job
        self._folder = checkpoint_folder(job)
        self._checkpoint = tf.train.Checkpoint(model=model)
        self._due = 0.0

    def save_if_due(self, state: TrainingState) -> None:
        if time.monotonic() >= self._due:
            self.save(state)

    def save(self, state: TrainingState, best: bool = False) -> None:
        """The state is written last and atomically, so an interruption leaves the previous one whole."""
        started = time.monotonic()
        state.latest = uuid.uuid4().hex[:12]
        if best:
            state.best = state.latest
        self._checkpoint.write(files.join(self._folder, state.latest, "weights"))
        write_state(self._job, state)
        for name in set(files.list_names(self._folder)) - {state.latest, state.best, "state.json"}:
            files.remove(files.join(self._folder, name))
        self._due = time.monotonic() + _TRAINING_PER_SAVE * (time.monotonic() - started)

    def restore(self, name: str) -> None:
        if not files.exists(files.join(self._folder, name, "weights.index")):
            raise InputError(
                f"The checkpoint in {self._folder} is incomplete. Pass --restart to train afresh."
            )
        status = self._checkpoint.read(files.join(self._folder, name, "weights"))
        status.expect_partial().assert_existing_objects_matched()
