"""Keeps every core busy on a stream of work, in bounded memory."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Given = TypeVar("Given")
Made = TypeVar("Made")

_MOST_THREADS = 4  # Python's lock limits what more would add


def map_ahead(function: Callable[[Given], Made], inputs: Iterable[Given]) -> Iterator[Made]:
    """As `map`, while threads work on the next few inputs."""
    threads = min(os.cpu_count() or 1, _MOST_THREADS)
    pending: deque[Future[Made]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for given in inputs:
            pending.append(pool.submit(function, given))
            if len(pending) > threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
