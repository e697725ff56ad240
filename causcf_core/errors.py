"""The failures that are reported without a traceback, and how a process ends."""

import contextlib
import difflib
import os
import sys
import traceback
from collections.abc import Callable, Iterable
from typing import NoReturn


class InputError(Exception):
    """The user's data or settings cannot be used. The message names the cause and the fix. Exit code 2."""


class RunError(Exception):
    """A stage failed for a reason other than its input. Exit code 1."""


class Interruption(RunError):
    """Training broke off through no fault of its own."""

    def __str__(self) -> str:
        return f"{self.args[0]}\nTraining resumes from the last checkpoint when it is started again."


def exit_code(action: Callable[[], object]) -> int:
    """Runs a command's work, reports any failure on stderr, and returns the code to exit with."""
    try:
        action()
    except (InputError, RunError) as error:
        print(f"Error: {error}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    except Exception:
        traceback.print_exc()
        return 1
    return 0


def raise_for_code(code: int, message: str) -> None:
    """The inverse of `exit_code`, for work that ran in another process."""
    if code:
        raise (InputError if code == 2 else RunError)(message)


def leave(code: int) -> NoReturn:
    """Ends the process at once. TensorFlow's own shutdown would wait for every task, including the dead."""
    with contextlib.suppress(OSError):
        sys.stdout.flush()
        sys.stderr.flush()
    os._exit(code)


def abort(error: RunError) -> NoReturn:
    """For a background thread, whose exception would reach nobody."""
    with contextlib.suppress(OSError):
        print(f"Error: {error}", file=sys.stderr)
    leave(1)


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the known name nearest to `name`, or lists them if none is near."""
    choices = list(known)
    nearest = difflib.get_close_matches(name.lower(), choices, n=1)
    return f"Did you mean {nearest[0]!r}?" if nearest else f"Choose from: {', '.join(choices)}."
