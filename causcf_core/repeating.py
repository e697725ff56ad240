"""Signs of life, given in the background."""

import contextlib
import threading
from collections.abc import Callable, Iterator


@contextlib.contextmanager
def repeating(action: Callable[[], object], seconds: float) -> Iterator[None]:
    """Calls `action` at this interval during the block, and never after. Storage may fail now and then."""
    stopped = threading.Event()

    def repeat() -> None:
        while not stopped.wait(seconds):
            with contextlib.suppress(OSError):
                action()

    thread = threading.Thread(target=repeat, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stopped.set()
        thread.join()
