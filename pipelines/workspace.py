"""The folders of one run, and how its results replace those of the last."""

import contextlib
import threading
import uuid
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.parquet as pq

from causcf_core import files
from causcf_core.errors import InputError, RunError
from causcf_core.records.manifest import Manifest, manifest_path, write_manifest

_RUN_PREFIX = "run-"

# The local runner raises a thread's error, or an interrupt, while its other threads are still at work.
_tasks_in_this_process = Counter[str]()
_task_ended = threading.Condition()


@dataclass(frozen=True)
class Workspace:
    output: str
    records: str
    run: str = field(default_factory=lambda: _RUN_PREFIX + uuid.uuid4().hex[:12])

    def scratch(self, *names: str) -> str:
        return files.join(self._spill, self.run, *names)

    @property
    def _spill(self) -> str:
        return files.join(self.output, ".spill")

    def begin(self) -> None:
        """Clears what killed runs left. A run that is still going loses its marker, and stops."""
        try:
            files.remove(self._spill)
            files.write_atomic(self.scratch("running"), "")
        except OSError as error:
            raise InputError(f"{self.output}: cannot be written ({error}). Choose another output.") from None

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
            raise RunError(
                f"{self.output}: another `prepare` took over, or the workers do not share this folder."
            )

    def write_rejected(self, name: str, rows: pa.Table) -> None:
        # Parquet, because a spreadsheet would run a cell of a CSV file that begins with "=".
        with files.open_atomic(self.scratch("rejected", f"{name}.parquet")) as stream:
            pq.write_table(rows, stream)

    def publish_rejected(self) -> None:
        folder = files.join(self.output, "rejected")
        files.remove(folder)
        for name in files.list_names(self.scratch("rejected")):
            if name.endswith(".parquet"):
                files.move(self.scratch("rejected", name), files.join(folder, name))

    def publish(self, manifest: Manifest) -> None:
        self.check_running()
        self.publish_rejected()
        write_manifest(self.records, manifest)
        for name in files.list_names(self.records):
            if name.startswith(_RUN_PREFIX) and name != self.run:
                files.remove(files.join(self.records, name))

    def clean_up(self) -> None:
        """Removes the spill, and this run's records unless the manifest names them."""
        with contextlib.suppress(OSError):
            self.stop_tasks()
            manifest = manifest_path(self.records)
            if not (files.exists(manifest) and self.run.encode() in files.read_bytes(manifest)):
                files.remove(files.join(self.records, self.run))
            files.remove(self.scratch())
            if not files.list_names(self._spill):
                files.remove(self._spill)
