"""The two kinds of failure that are reported without a traceback."""

import difflib
from collections.abc import Iterable


class InputError(Exception):
    """The user's data or settings cannot be used. The message names the cause and the fix. Exit code 2."""


class RunError(Exception):
    """A stage failed for a reason other than its input. Exit code 1."""


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the known name nearest to `name`, or lists them if none is near."""
    choices = list(known)
    nearest = difflib.get_close_matches(name.lower(), choices, n=1)
    return f"Did you mean {nearest[0]!r}?" if nearest else f"Choose from: {', '.join(choices)}."
