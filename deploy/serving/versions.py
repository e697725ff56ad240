"""Keeps the newest export that loads in service, and changes over without dropping a request."""

import collections
import contextlib
import gc
import threading
import time
from collections.abc import Iterator
from typing import NamedTuple

from causcf_core import exports, files, progress
from causcf_core.errors import InputError
from causcf_core.settings import Job
from deploy.serving.refusals import Refusal
from deploy.serving.servable import LoadedExport

POLL_SECONDS = 1.0
_RETRY_SECONDS = 300  # for an unchanged export, in case the fault lay with the storage or with memory

Stamp = list[tuple[str, int | None, int | None]]


class State(NamedTuple):
    name: str  # LOADING, AVAILABLE, UNLOADING or END
    error: str = ""


class Served(NamedTuple):
    number: int
    export: LoadedExport


class Versions:
    def __init__(self, job: Job) -> None:
        self.name = job.train.model
        self.states: dict[int, State] = {}
        self._job, self._folder = job, exports.export_folder(job, self.name)
        self._served: Served | None = None
        self._stamp: Stamp = []
        self._broken: dict[int, tuple[Stamp, float]] = {}
        self._holders: collections.Counter[LoadedExport] = collections.Counter()
        self._change = threading.Condition()
        self._refresh()
        if not self._served:
            raise InputError(f"No export in {self._folder} loads. Run `causcf train --model {self.name}`.")

    @contextlib.contextmanager
    def hold(self, name: str, number: int | None) -> Iterator[Served]:
        """The version in service, which stays loaded until the block ends."""
        with self._change:
            served = self._served
            if not served or name != self.name or number not in (None, served.number):
                wanted = f"Latest({name})" if number is None else f"Specific({name}, {number})"
                raise Refusal(f"Servable not found for request: {wanted}", 404)
            self._holders[served.export] += 1
        try:
            yield served
        finally:
            with self._change:
                self._holders[served.export] -= 1
                self._change.notify_all()

    def watch(self, stop: threading.Event) -> None:
        complaint = ""
        while not stop.wait(POLL_SECONDS):
            try:
                self._refresh()
                complaint = ""
            except Exception as error:  # the version in service needs no storage
                if complaint != (complaint := f"Cannot look for new exports: {error}"):
                    progress.say(complaint)

    def close(self) -> None:
        self._replace(None)

    def _refresh(self) -> None:
        for number in reversed(exports.versions(self._job, self.name)):
            # Taken before loading, so that a copy which ends meanwhile counts as a change.
            stamp = _stamp(files.join(self._folder, str(number)))
            in_service = self._served is not None and number == self._served.number
            if in_service and stamp == self._stamp:
                return
            broken_stamp, retry_at = self._broken.get(number, (None, 0.0))
            worth_trying = stamp != broken_stamp or time.monotonic() > retry_at
            if (worth_trying and self._load(number, stamp, in_service)) or in_service:
                return

    def _load(self, number: int, stamp: Stamp, in_service: bool) -> bool:
        if not in_service:
            self._set(number, State("LOADING"))
        try:
            export = LoadedExport(files.join(self._folder, str(number)))
        except Exception as error:  # damaged files fail in many ways, and none may stop the server
            reason = _reason(error)
        else:
            self._stamp = stamp
            self._broken.pop(number, None)
            self._replace(Served(number, export))
            return True
        self._broken[number] = stamp, time.monotonic() + _RETRY_SECONDS
        if not in_service:
            self._set(number, State("END", reason))
        kept = f" Version {self._served.number} stays in service." if self._served else ""
        progress.say(f"Version {number} of {self.name} does not load: {reason}{kept}")
        gc.collect()
        return False

    def _replace(self, new: Served | None) -> None:
        with self._change:
            old, self._served = self._served, new
            if old:
                self._set(old.number, State("UNLOADING"))
            if new:
                self._set(new.number, State("AVAILABLE"))
                progress.say(f"Loaded version {new.number} of {self.name}.")
            if not old:
                return
            while self._holders[old.export]:
                self._change.wait()
            del self._holders[old.export]
        number = old.number
        old.export.close()
        old = None
        gc.collect()  # a graph is full of cycles
        if not new or new.number != number:
            self._set(number, State("END"))

    def _set(self, number: int, state: State) -> None:
        self.states = self.states | {number: state}  # a new dict, since other threads iterate over it


def _stamp(export: str) -> Stamp:
    folders = export, files.join(export, "variables"), files.join(export, "assets.extra")
    try:
        entries = [entry for folder in folders for entry in files.list_entries(folder)]
    except OSError:
        return []  # loading it will give the reason
    return [(entry.path, entry.size, entry.mtime_ns) for entry in entries if entry.is_file]


def _reason(error: Exception) -> str:
    """TensorFlow wraps the cause in pages of advice and traceback."""
    lines = str(getattr(error, "message", error)).strip().splitlines() or [type(error).__name__]
    return lines[0][:300].rstrip(". ") + "."
