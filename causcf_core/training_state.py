"""How far an unfinished training run has come. It is saved beside the checkpoints that it names."""

import contextlib
import hashlib
import math
from collections.abc import Iterator

import pydantic

from causcf_core import files, locks
from causcf_core.errors import InputError
from causcf_core.records.manifest import Manifest, read_whole_manifest
from causcf_core.settings import Job

FORMAT_VERSION = 1
_LEAST_GAIN = 1e-4  # of the validation loss; less than this does not renew patience


class Epoch(pydantic.BaseModel, frozen=True):
    training_loss: float  # per pair
    validation_loss: float
    sessions: int  # read for training
    pairs: int
    seconds: float


class Sums(pydantic.BaseModel):
    """Of the epoch under way."""

    shards: int = 0
    sessions: int = 0
    pairs: int = 0
    loss: float = 0.0
    seconds: float = 0.0


class TrainingState(pydantic.BaseModel):
    format_version: int = FORMAT_VERSION
    identity: str
    untrained_loss: float | None = None  # on validation, per pair
    epochs: list[Epoch] = []
    current: Sums = Sums()
    latest: str | None = None  # checkpoint names
    best: str | None = None

    @property
    def best_epoch(self) -> int:
        """Counted from 1; 0 before the first has ended."""
        losses = [math.inf, *(epoch.validation_loss for epoch in self.epochs)]
        return losses.index(min(losses))

    @property
    def epochs_without_gain(self) -> int:
        mark, waited = math.inf, 0
        for epoch in self.epochs:
            gained = epoch.validation_loss < mark * (1 - _LEAST_GAIN)
            mark, waited = (epoch.validation_loss, 0) if gained else (mark, waited + 1)
        return waited


def identity(job: Job, manifest: Manifest) -> str:
    """Equal for runs that may continue one another. `epochs` and `patience` only say when to stop."""
    settings = job.train.model_dump_json(exclude={"epochs", "patience"}, exclude_defaults=True)
    return hashlib.sha256(f"{manifest.fingerprint} {settings}".encode()).hexdigest()


def checkpoint_folder(job: Job) -> str:
    return files.join(job.model_folder(job.train.model), "checkpoints")


def _path(job: Job) -> str:
    return files.join(checkpoint_folder(job), "state.json")


def write_state(job: Job, state: TrainingState) -> None:
    files.write_atomic(_path(job), state.model_dump_json(indent=1))


def clear_state(job: Job) -> None:
    files.remove(_path(job))  # first, so that it never names a checkpoint that is gone
    files.remove(checkpoint_folder(job))


def read_state(job: Job, manifest: Manifest) -> TrainingState:
    """The state to resume from, or a fresh one. Refuses a checkpoint of other data or settings."""
    fresh = TrainingState(identity=identity(job, manifest))
    if not files.exists(_path(job)):
        return fresh
    try:
        state = TrainingState.model_validate_json(files.read_bytes(_path(job)))
    except pydantic.ValidationError:
        raise InputError(f"{_path(job)} is damaged. Pass --restart to train afresh.") from None
    if state.identity != fresh.identity or state.format_version > FORMAT_VERSION:
        raise InputError(
            f"{checkpoint_folder(job)} holds an unfinished run with other data or [train] settings. "
            "Restore them to resume it, or pass --restart to discard it."
        )
    return state


@contextlib.contextmanager
def claim(job: Job, restart: bool = False, wait: float = 0) -> Iterator[None]:
    """Keeps other runs off the model and its records, and finds what is wrong without TensorFlow."""
    for code in filter(None, (job.train.user_tower, job.train.item_tower)):
        code.check_found()
    with locks.hold(job.output, "records", shared=True, wait=wait):
        manifest = read_whole_manifest(job.records)
        if not any(shard.purchased for shard in manifest.shards_of(["train"])):
            raise InputError(
                f"No pair to train on, before {manifest.test_from:%Y-%m-%d %H:%M}, was purchased. "
                "Check that the purchase log covers those days, or set a later logs.test_from."
            )
        with locks.hold(job.model_folder(job.train.model), "model", wait=wait):
            if restart:
                clear_state(job)
            read_state(job, manifest)
            yield
