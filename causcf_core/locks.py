"""Keeps two runs from writing one output at once."""

import contextlib
import fcntl
import itertools
import time
import uuid
from collections.abc import Iterator

from causcf_core import files, progress
from causcf_core.errors import InputError, RunError, abort
from causcf_core.repeating import repeating

LEASE_SECONDS = 60.0
_RENEWALS_PER_LEASE = 12


@contextlib.contextmanager
def hold(folder: str, name: str, shared: bool = False, wait: float = 0) -> Iterator[None]:
    """Readers share a lock and a writer has it alone. It comes free however the process ends."""
    lock = _lock_file if files.is_local(folder) else _lease
    deadline, taken = time.monotonic() + wait, f"Another run is using the {name} in {folder}."
    with contextlib.ExitStack() as stack:
        for attempt in itertools.count():
            try:
                stack.enter_context(lock(files.join(folder, f".{name}.lock"), shared))
                break
            except BlockingIOError:
                if time.monotonic() >= deadline:
                    raise InputError(f"{taken} Wait for it to end.") from None
                if not attempt:
                    progress.say(f"{taken} Waiting up to {wait:g} s.")
                time.sleep(1)
            except OSError as error:
                raise InputError(f"Cannot write to {folder}: {error}") from None
        yield


@contextlib.contextmanager
def _lock_file(path: str, shared: bool) -> Iterator[None]:
    files.make_folder(files.parent(path))
    with open(path, "a+") as lock:
        fcntl.flock(lock, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
        yield


@contextlib.contextmanager
def _lease(path: str, shared: bool) -> Iterator[None]:
    """For object stores, which have no locks. Each claimant writes a file and then looks for others' files.

    Of two that overlap, the later must see the earlier. A file that is not renewed was left by a dead run.
    """
    folder, name = f"{path}s", f"{'reader' if shared else 'writer'}-{uuid.uuid4().hex}"
    lease, interval = files.join(folder, name), LEASE_SECONDS / _RENEWALS_PER_LEASE

    def renew() -> None:
        if not files.exists(lease):
            abort(RunError(f"This run stood still for so long that another took over {folder}."))
        files.write_atomic(lease, "")

    files.write_atomic(lease, "")
    try:
        with repeating(renew, interval):
            if first := _rivals(folder, name):
                progress.say(f"Waiting up to {LEASE_SECONDS:g} s to see if another run still holds {folder}")
            while first and (rivals := _rivals(folder, name)):
                if any(first.setdefault(rival, renewed) != renewed for rival, renewed in rivals.items()):
                    raise BlockingIOError
                time.sleep(interval / 4)
            yield
    finally:
        files.remove(lease)


def _rivals(folder: str, own: str) -> dict[str, int]:
    """When each lease that conflicts with `own` was last renewed. Clears away those that have run out."""
    renewed = {entry.base_name: entry.mtime_ns for entry in files.list_entries(folder)}
    now = renewed.pop(own)  # by the store's clock
    for name in [name for name in renewed if now - renewed[name] > LEASE_SECONDS * 1e9]:
        files.remove(files.join(folder, name))
        del renewed[name]
    conflicting = ("writer", "reader") if own.startswith("writer") else ("writer",)
    return {name: when for name, when in renewed.items() if name.startswith(conflicting)}
