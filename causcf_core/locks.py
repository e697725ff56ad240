"""Keeps two runs from writing one output at once."""

import contextlib
import fcntl
from collections.abc import Iterator

from causcf_core import files
from causcf_core.errors import InputError


@contextlib.contextmanager
def hold(folder: str, name: str, shared: bool = False) -> Iterator[None]:
    """Readers share a lock and a writer has it alone. The system frees it however the process ends.

    Object stores have no such locks, so there this does nothing.
    """
    if not files.is_local(folder):
        yield
        return
    try:
        files.make_folder(folder)
        lock = open(files.join(folder, f".{name}.lock"), "a+")  # noqa: SIM115
    except OSError as error:
        raise InputError(f"Cannot write to {folder}: {error}") from None
    with lock:
        try:
            fcntl.flock(lock, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(f"Another run is using the {name} in {folder}. Wait for it to end.") from None
        yield
