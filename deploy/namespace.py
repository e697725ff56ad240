"""Runs a command where nothing else can reach its ports, and leaves none of its processes behind.

Every TensorFlow task, like Beam's multi-process runner, listens on all interfaces without authentication and
runs what it is sent. A network namespace that has only loopback contains that.

`python -m deploy.namespace [--loopback] COMMAND...` is the process that stands between us and the command.
"""

import contextlib
import fcntl
import os
import signal
import socket
import struct
import subprocess
import sys
import threading
from collections.abc import Sequence

from causcf_core import files
from causcf_core.errors import InputError

# With its own process ids too, the kernel ends everything inside as soon as the first process goes.
_UNSHARE = ("unshare", "--map-root-user", "--net", "--pid", "--fork", "--kill-child")
_SIOCSIFFLAGS, _IFF_UP = 0x8914, 0x1


def obstacle(output: str) -> str | None:
    """Why a run that writes to `output` cannot have a private namespace, or None if it can."""
    if not files.is_local(output):
        return "the output is not a local path, and the namespace has no network"
    try:
        probe = subprocess.run([*_UNSHARE, "true"], capture_output=True, text=True, timeout=30)
    except (OSError, subprocess.TimeoutExpired):
        return "this system has no working `unshare` command"
    return (probe.stderr.strip() or "`unshare` failed") if probe.returncode else None


def require(alternative: str, output: str) -> None:
    if reason := obstacle(output):
        raise InputError(
            f"There is no private network namespace to run in ({reason}), so anyone who can reach this "
            f"machine could run code in the job's processes. {alternative}, or pass --open-ports."
        )


def python(module: str, *arguments: str) -> list[str]:
    # Without -P, a folder named `trainer` or `deploy` in the working directory would be run instead of ours.
    return [sys.executable, "-P", "-m", module, *arguments]


def run(command: Sequence[str], private: bool = True) -> int:
    """Returns the command's exit code. However this process ends, the command and its children end too."""
    guard = [*_UNSHARE, *python(__name__, "--loopback")] if private else python(__name__)
    process = subprocess.Popen([*guard, *command], stdin=subprocess.PIPE, start_new_session=True)
    try:
        return process.wait()
    finally:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
        process.communicate()


def _guard(command: list[str]) -> int:
    if command[0] == "--loopback":
        command = command[1:]
        with socket.socket() as any_socket:
            fcntl.ioctl(any_socket, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))

    def end_with_parent() -> None:
        os.read(sys.stdin.fileno(), 1)  # returns when the parent's end of the pipe closes
        os.killpg(0, signal.SIGKILL)
        os._exit(1)  # the first process of a namespace cannot signal itself

    threading.Thread(target=end_with_parent, daemon=True).start()
    return subprocess.run(command, stdin=subprocess.DEVNULL).returncode


if __name__ == "__main__":
    sys.exit(_guard(sys.argv[1:]))
