"""Slots per second of `prepare` against a row-at-a-time Beam join that writes one Example per pair.

    python benchmarks/prepare_speed.py

The baseline is too slow for the full feed, so it runs on a smaller one from the same generator, and its
start-up time is taken off. Ours is not. Imports count for neither. Exits 1 if the target is missed.
"""

import argparse
import glob
import os
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any

import tensorflow as tf
from row_at_a_time_join import join_rows

from causcf.datasets.feed import Feed, simulate
from causcf_core.records.manifest import Counts
from causcf_core.settings import Job, load_job
from pipelines.prepare import prepare

TARGET = 30
SESSIONS_FOR_START_UP = 40


def make_job(folder: str, sessions: int) -> Job:
    feed = Feed(sessions=sessions, users=max(1, sessions // 4))
    return load_job(simulate(os.path.join(folder, str(sessions)), feed))


def timed(function: Callable[..., Any], *arguments: Any) -> tuple[float, Any]:
    start = time.perf_counter()
    result = function(*arguments)
    return time.perf_counter() - start, result


def check_agreement(paths: list[str], counts: Counts) -> None:
    """The ratio means nothing unless both joins find the same pairs."""
    labels = {name: tf.io.FixedLenFeature([], tf.int64) for name in ("treatment", "outcome")}
    parsed = tf.io.parse_example(next(iter(tf.data.TFRecordDataset(paths).batch(2 * counts.pairs))), labels)
    found = (
        len(parsed["outcome"]),
        int(tf.reduce_sum(parsed["treatment"])),
        int(tf.reduce_sum(parsed["outcome"])),
    )
    if found != (counts.pairs, counts.treated, counts.purchased):
        sys.exit(
            f"The joins disagree: the baseline has (pairs, treated, purchased) = {found}; ours {counts}."
        )


def report(name: str, slots: int, seconds: float, paths: list[str]) -> float:
    size, rate = sum(map(os.path.getsize, paths)) / slots, slots / seconds
    print(f"{name:<14} {slots:>11,} slots {seconds:6.1f} s {rate:>11,.0f} slots/s {size:5.0f} bytes/pair")
    return rate


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sessions", type=int, default=Feed().sessions)
    parser.add_argument("--baseline-sessions", type=int, default=6000)
    arguments = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        idle, small, full = (
            make_job(folder, n)
            for n in (SESSIONS_FOR_START_UP, arguments.baseline_sessions, arguments.sessions)
        )
        start_up = min(timed(join_rows, idle.logs, idle.output)[0] for _ in range(2))
        seconds = timed(join_rows, small.logs, small.output)[0] - start_up
        paths, counts = glob.glob(os.path.join(small.output, "pairs*")), prepare(small).counts
        check_agreement(paths, counts)
        baseline = report("row at a time", counts.pairs, seconds, paths)

        seconds, manifest = timed(prepare, full)
        paths = [os.path.join(full.records, shard.path) for shard in manifest.shards]
        ours = report("prepare", manifest.counts.pairs, seconds, paths)
    print(f"prepare is {ours / baseline:.0f}x as fast on {os.cpu_count()} cores (target: {TARGET}x)")
    sys.exit(ours < TARGET * baseline)


if __name__ == "__main__":
    main()
