"""The temporary folder of one Beam run, through which its tasks and its launcher hear of each other."""

import contextlib
import threading
import uuid
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from causcf_core import files
from causcf_core.errors import InputError, RunError

if TYPE_CHECKING:
    import apache_beam as beam

RUN_PREFIX = "run-"

# The local runner raises a thread's error, or an interrupt, while its other threads are still at work.
_tasks_in_this_process = Counter[str]()
_task_ended = threading.Condition()


@dataclass(frozen=True)
class Scratch:
    folder: str  # the same for all runs that have one result, so that the latest takes over
    run: str = field(default_factory=lambda: RUN_PREFIX + uuid.uuid4().hex[:12], kw_only=True)

    @property
    def output(self) -> str:
        return files.parent(self.folder)

    def scratch(self, *names: str) -> str:
        return files.join(self.folder, self.run, *names)

    def begin(self) -> None:
        """Clears what killed runs left. A run that is still going loses its marker, and stops."""
        try:
            files.remove(self.folder)
            files.write_atomic(self.scratch("running"), "")
        except OSError as error:
            raise InputError(f"{self.output}: cannot be written ({error}). Choose another output.") from None

    def execute(self, pipeline: "beam.Pipeline", result: str) -> None:
        """Returns once the pipeline has written `result`, or raises what a task found wrong with input."""
        try:
            state = pipeline.run().wait_until_finish()
        except Exception:
            if message := self.bad_input():
                self.stop_tasks()
                raise InputError(message) from None
            self.check_running()
            raise
        if not files.exists(result):
            raise RunError(f"The Beam job ended in the state {state} with no result. See the runner's log.")

    @contextlib.contextmanager
    def task(self) -> Iterator[None]:
        """Runners wrap and reword exceptions, so the message for bad input travels in a file."""
        with _task_ended:
            _tasks_in_this_process[self.run] += 1
        try:
            self.check_running()
            if message := self.bad_input():
                raise InputError(message)
            yield
        except InputError as error:
            files.write_atomic(self.scratch("bad_input"), str(error))
            raise
        finally:
            with _task_ended:
                _tasks_in_this_process[self.run] -= 1
                _task_ended.notify_all()

    def stop_tasks(self) -> None:
        """No task starts after this, and those that this process was running have ended."""
        files.remove(self.scratch("running"))
        with _task_ended:
            _task_ended.wait_for(lambda: not _tasks_in_this_process[self.run])

    def bad_input(self) -> str | None:
        path = self.scratch("bad_input")
        return files.read_bytes(path).decode() if files.exists(path) else None

    def check_running(self) -> None:
        if not files.exists(self.scratch("running")):
            raise RunError(f"{self.output}: another run took over, or the workers do not share this folder.")

    def clean_up(self) -> None:
        with contextlib.suppress(OSError):
            self.stop_tasks()
            files.remove(self.scratch())
            if not files.list_names(self.folder):
                files.remove(self.folder)
