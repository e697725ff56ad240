"""A training run from records to export. Alone it does the work itself; on a cluster it directs it."""

import tensorflow as tf

from causcf_core import progress
from causcf_core.errors import InputError
from causcf_core.settings import Job
from causcf_core.training_state import clear_state, read_state
from trainer.checkpoints import Checkpoints
from trainer.data import Data
from trainer.executors import Executor
from trainer.export import export
from trainer.loop import Loop, build_model


def train(job: Job, executor: Executor) -> str:
    """Resumes an unfinished run if there is one. Returns the export's folder. Hold the job's `claim`."""
    name = job.train.model
    data = Data(job.records)
    state = read_state(job, data.manifest)
    try:
        Loop(job, data, executor, state).run()
    except tf.errors.DataLossError as error:
        raise InputError(
            "A record or checkpoint is damaged. Run `causcf prepare` again, then train with --restart.\n"
            + error.message[:300]
        ) from None

    # A fresh model has whole local variables and no optimiser, which an export must not carry.
    model = build_model(data, job.train)
    assert state.best
    Checkpoints(job, model).restore(state.best)
    model.calibrate(data)
    folder = export(job, data, model, state)
    clear_state(job)
    progress.say(f"Exported epoch {state.best_epoch} of {name} to {folder}")
    if model.caveat:
        progress.say(f"Warning: {model.caveat}")
    return folder
