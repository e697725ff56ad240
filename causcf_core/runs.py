"""How a chief tells the other roles, through `output`, that it is alive or that the run has ended."""

import contextlib
import hashlib
import json
import os
import time
import uuid
from collections.abc import Iterator

import pydantic

from causcf_core import files, locks, progress
from causcf_core.errors import InputError, Interruption, RunError
from causcf_core.repeating import repeating
from causcf_core.roles import Placement
from causcf_core.settings import Job

RUN_ID = "CAUSCF_RUN_ID"  # the variable that a launcher sets alike for every role, and anew for every run


class Status(pydantic.BaseModel, frozen=True):
    beat: str = pydantic.Field(default_factory=lambda: uuid.uuid4().hex)  # so that no clocks need agree
    code: int | None = None  # the run's exit code, once it has ended for good
    message: str = ""  # the export's folder, or why there is none
    settings: str = ""  # the [train] section that it ended with


class Run:
    """One run of a cluster, across restarts of its tasks."""

    def __init__(self, job: Job, name: str, unique: bool = True) -> None:
        """A name that is not `unique` may have been an earlier run's, so only new endings count."""
        key = hashlib.sha256(os.fsencode(name)).hexdigest()[:16]
        self.folder = files.join(job.output, ".runs", key)
        self._path = files.join(self.folder, "status.json")
        self._timeout = job.cluster.start_timeout.total_seconds()
        self._settings = job.train.model_dump_json(exclude_defaults=True)
        # A dead host's locks can outlive it for a while, and its replacement must not give up on them.
        self.lock_wait = self._timeout if unique else 0.0
        self._earlier = None if unique else self._read()

    @classmethod
    def of(cls, job: Job, placement: Placement) -> "Run":
        name = os.environ.get(RUN_ID)
        return cls(job, name or json.dumps(placement.cluster, sort_keys=True), unique=bool(name))

    def status(self) -> Status | None:
        """None until this run's chief has started."""
        status = self._read()
        return None if status == self._earlier else status

    def result(self) -> str | None:
        """The export's folder, for a chief that starts again after the run has ended well."""
        if not (status := self.status()) or status.code is None:
            return None
        ending = f"in an error: {status.message}" if status.code else f"with the export {status.message}"
        if status.code or status.settings != self._settings or not files.exists(status.message):
            raise InputError(f"This run has already ended, {ending}\nStart all tasks with a new {RUN_ID}.")
        progress.say(f"This run has already ended, {ending}")
        return status.message

    def was_interrupted(self) -> bool:
        """Whether a chief has come before, and left the run unfinished."""
        return (status := self._read()) is not None and status.code is None

    @contextlib.contextmanager
    def lead(self) -> Iterator[None]:
        """The chief's part. An error ends the run for every role, unless starting again may cure it."""
        # Without this lock, a chief started twice would be refused and would end the first one's run.
        with locks.hold(self.folder, "run", wait=self.lock_wait):
            try:
                yield
            except (Interruption, OSError):
                raise
            except Exception as error:
                if not (status := self.status()) or status.code is None:
                    known = isinstance(error, InputError | RunError)
                    self.end(2 if isinstance(error, InputError) else 1, str(error) if known else repr(error))
                raise

    def beating(self) -> contextlib.AbstractContextManager[None]:
        self._write(Status())
        return repeating(lambda: self._write(Status()), min(5.0, self._timeout / 10))

    def end(self, code: int, message: str) -> None:
        self._write(Status(code=code, message=message, settings=self._settings))

    def follow(self) -> Status:
        """The part of a worker or server: returns when the run has ended."""
        last, changed = None, time.monotonic()
        if self._earlier and self._earlier.code and not self.status():
            progress.say(f"Waiting for a new chief, as the last one failed: {self._earlier.message}")
        while not (status := self.status()) or status.code is None:
            if status and status != last:
                last, changed = status, time.monotonic()
            if time.monotonic() - changed > self._timeout:
                raise InputError(
                    f"The chief has not written to {self.folder} for {self._timeout:g} s. Check that it is "
                    "running, and that every task has `output` on the same storage; or raise "
                    "cluster.start_timeout."
                )
            time.sleep(0.5 if files.is_local(self.folder) else 5)  # object stores charge for each read
        return status

    def _read(self) -> Status | None:
        try:
            return Status.model_validate_json(files.read_bytes(self._path))
        except (OSError, pydantic.ValidationError):
            return None

    def _write(self, status: Status) -> None:
        files.write_atomic(self._path, status.model_dump_json())
