"""Progress for people, on stderr."""

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

# Messages quote users' names and values, which must not be read as markup.
_console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def say(message: str) -> None:
    _console.print(message)


def bars() -> Progress:
    """Progress bars that vanish when done, and draw nothing unless stderr is a terminal."""
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn()
    return Progress(
        *columns, TimeElapsedColumn(), console=_console, transient=True, disable=not _console.is_terminal
    )
