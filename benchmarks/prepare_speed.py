"""Slots per second of `prepare` against a row-at-a-time Beam join that writes one Example per pair.

    python benchmarks/prepare_speed.py

The baseline is too slow for the full feed, so it runs on a smaller one from the same generator, and its
start-up time is taken off. Ours is not. Imports count for neither.
"""

import argparse
import glob
import os
import sys
import tempfile

import tensorflow as tf
from measuring import Targets, in_turns, timed
from row_at_a_time_join import join_rows

from causcf.datasets.feed import Feed, simulate
from causcf_core.records.manifest import Counts, read_manifest
from causcf_core.settings import Job, load_job
from pipelines.prepare import prepare

SESSIONS_FOR_START_UP = 40


def make_job(folder: str, sessions: int) -> Job:
    feed = Feed(sessions=sessions, users=max(1, sessions // 4))
    return load_job(simulate(os.path.join(folder, str(sessions)), feed))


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
        start_up, theirs, ours = in_turns(
            5,
            lambda: timed(join_rows, idle.logs, idle.output),
            lambda: timed(join_rows, small.logs, small.output),
            lambda: timed(prepare, full),
        )
        paths, counts = glob.glob(os.path.join(small.output, "pairs*")), prepare(small).counts
        check_agreement(paths, counts)
        baseline = report("Row at a time", counts.pairs, theirs - start_up, paths)
        manifest = read_manifest(full.records)
        paths = [os.path.join(full.records, shard.path) for shard in manifest.shards]
        rate = report("prepare", manifest.counts.pairs, ours, paths)
    targets = Targets()
    targets.at_least("Times as fast", rate / baseline, 60)
    targets.exit()


def report(name: str, slots: int, seconds: float, paths: list[str]) -> float:
    size, rate = sum(map(os.path.getsize, paths)) / slots, slots / seconds
    print(f"{name:<14} {slots:>11,} slots {seconds:6.1f} s {rate:>11,.0f} slots/s {size:5.0f} bytes/pair")
    return rate


if __name__ == "__main__":
    main()
