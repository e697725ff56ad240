"""Deadlines for a cluster's chief, since TensorFlow would wait for a missing or frozen task for ever."""

import contextlib
import faulthandler
import time
from collections.abc import Iterator, Sequence

from causcf_core import progress
from causcf_core.cluster_settings import Cluster
from causcf_core.errors import Interruption, RunError, abort
from causcf_core.liveness import Pulse
from causcf_core.repeating import repeating
from causcf_core.roles import Placement

_MOST_NAMED = 8
_NOTICE_SECONDS = 60


def name_some(tasks: Sequence[str]) -> str:
    more = len(tasks) - _MOST_NAMED
    return ", ".join(tasks[:_MOST_NAMED]) + (f" and {more} more" if more > 0 else "")


class Watchdog:
    def __init__(self, placement: Placement, settings: Cluster) -> None:
        self._settings, self._silence_timeout = settings, settings.silence_timeout.total_seconds()
        self._servers, self._workers = (
            {f"{role} {index} at {address}": Pulse(address) for index, address in enumerate(addresses)}
            for role in ("ps", "worker")
            for addresses in [placement.cluster[role]]
        )
        self._lost_workers: set[str] = set()
        self._progressed = time.monotonic()

    def await_tasks(self, all_workers: bool) -> list[str]:
        """Returns the addresses of the workers that are there. A run under way can do without some."""
        started = noticed = enough_since = time.monotonic()
        timeout, grace = self._settings.start_timeout.total_seconds(), 2 * self._silence_timeout
        pulses = self._servers | self._workers
        while absent := [task for task, pulse in pulses.items() if not pulse.started or self._lost(pulse)]:
            now = time.monotonic()
            if all_workers or not set(absent) < self._workers.keys():
                enough_since = now
            elif now - enough_since > grace or now - started > timeout:
                progress.say(f"Going on without {name_some(absent)}.")
                break
            if now - started > timeout:
                raise RunError(
                    f"No answer within {timeout:g} s from {name_some(absent)}. Start every task that "
                    "TF_CONFIG lists, or raise cluster.start_timeout."
                )
            if now - noticed > _NOTICE_SECONDS:
                progress.say(f"Waiting for {name_some(absent)}.")
                noticed = now
            time.sleep(0.1)
        for task in absent:
            self._workers.pop(task).stop()
        return [pulse.address for pulse in self._workers.values()]

    @contextlib.contextmanager
    def watch(self) -> Iterator[None]:
        """Ends the process if a server is lost or nothing moves, as a blocked call cannot be interrupted."""
        self.note_progress()
        try:
            with repeating(self._check, 0.5):
                yield
        finally:
            faulthandler.cancel_dump_traceback_later()
            for pulse in (self._servers | self._workers).values():
                pulse.stop()

    def note_progress(self) -> None:
        self._progressed = time.monotonic()

    def _lost(self, pulse: Pulse) -> bool:
        return pulse.gone or pulse.silence > self._silence_timeout

    def _check(self) -> None:
        timeout = self._settings.progress_timeout.total_seconds()
        # This fires even if a blocked call keeps Python's lock, and with it this thread, from running.
        faulthandler.dump_traceback_later(timeout + 1, file=2, exit=True)
        if lost := [task for task, pulse in self._servers.items() if self._lost(pulse)]:
            abort(Interruption(f"Lost {name_some(lost)}."))

        lost = [task for task, pulse in self._workers.items() if self._lost(pulse)]
        for task in self._lost_workers.symmetric_difference(lost):
            progress.say(f"Lost {task}; its shards go to others." if task in lost else f"{task} is back.")
        self._lost_workers = set(lost)

        if time.monotonic() - self._progressed > timeout:
            cause = f" No answer from {name_some(lost)}." if lost else ""
            abort(Interruption(f"Nothing has moved for {timeout:g} s (cluster.progress_timeout).{cause}"))
