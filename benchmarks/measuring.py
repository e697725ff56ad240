"""What the speed benchmarks share: clocks, memory, and ratios judged against their targets."""

import contextlib
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn

import psutil

GB = 1e9


class Cost(NamedTuple):
    seconds: float
    memory: float  # the most bytes resident at once, in the command and all that it started


def timed(function: Callable[..., Any], *arguments: Any, **options: Any) -> float:
    start = time.perf_counter()
    function(*arguments, **options)
    return time.perf_counter() - start


def in_turns(rounds: int, *measures: Callable[[], float]) -> list[float]:
    """Each one's median. They take turns, so that a machine whose speed drifts favours none."""
    results = [[measure() for measure in measures] for _ in range(rounds)]
    return [statistics.median(column) for column in zip(*results, strict=True)]


def cost_of(*command: Any, code: int = 0) -> Cost:
    with tempfile.TemporaryFile("w+") as output:
        start, memory = time.perf_counter(), 0
        process = psutil.Popen([str(word) for word in command], stdout=output, stderr=output)
        while True:
            with contextlib.suppress(psutil.NoSuchProcess):
                family = [process, *process.children(recursive=True)]
                memory = max(memory, sum(member.memory_info().rss for member in family))
            with contextlib.suppress(subprocess.TimeoutExpired, psutil.TimeoutExpired):
                ended = process.wait(0.2)
                break
        seconds = time.perf_counter() - start
        if ended != code:
            output.seek(0)
            sys.exit(f"{command} ended with {ended}:\n{output.read()}")
    return Cost(seconds, memory)


def command_cost(*arguments: Any, code: int = 0) -> Cost:
    """Of `causcf ARGUMENTS`."""
    return cost_of(sys.executable, "-m", "causcf", *arguments, code=code)


def add_settings(job: str, *lines: str) -> str:
    with open(job, "a") as file:
        print("", "[train]", *lines, sep="\n", file=file)
    return job


class Targets:
    def __init__(self) -> None:
        self._missed = False

    def at_least(self, name: str, value: float, target: float) -> None:
        self._judge(name, value, f"at least {target:g}", value >= target)

    def at_most(self, name: str, value: float, target: float) -> None:
        self._judge(name, value, f"at most {target:g}", value <= target)

    def _judge(self, name: str, value: float, target: str, met: bool) -> None:
        print(f"{name}: {value:.3g} (target: {target}){'' if met else ' MISSED'}", flush=True)
        self._missed |= not met

    def exit(self) -> NoReturn:
        print(f"On {os.cpu_count()} cores.")
        sys.exit(self._missed)
