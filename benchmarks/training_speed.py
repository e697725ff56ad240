"""Pairs per second of training against a pair-at-a-time TensorFlow Recommenders model at batch 512.

    python benchmarks/training_speed.py

Both read TFRecords of one feed at the paper's widths: 62 user and 50 item features, 2,767 items, towers of
512-256-128. Each is timed after a first epoch, which traces its graph. Exits 1 if the target is missed.
"""

import os
import sys
import tempfile
import time

import causcf
from causcf.datasets.feed import PAPER_WIDTHS, simulate
from causcf_core.exports import read_card
from causcf_core.records.manifest import Manifest
from causcf_core.settings import load_job

TARGET = 20
BASELINE_PAIRS = 102_400


def baseline_rate(records: str, manifest: Manifest) -> float:
    from pair_at_a_time_model import BATCH, PairAtATime, read_pairs, write_pairs

    path = os.path.join(records, "pairs.tfrecord")
    write_pairs(records, manifest, path, BASELINE_PAIRS)
    model, pairs = PairAtATime(manifest, PAPER_WIDTHS.users, PAPER_WIDTHS.items), read_pairs(path, manifest)
    model.fit(pairs, steps_per_epoch=20, verbose=0)
    start = time.perf_counter()
    model.fit(pairs, steps_per_epoch=BASELINE_PAIRS // BATCH, verbose=0)
    return BASELINE_PAIRS / (time.perf_counter() - start)


def our_rate(job: str, model: str) -> float:
    epoch = read_card(causcf.train(job, model)).epochs[1]
    return epoch.pairs / epoch.seconds


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        job = simulate(folder, PAPER_WIDTHS)
        with open(job, "a") as settings:
            settings.write("\n[train]\nepochs = 2\ntowers = [512, 256, 128]\n")
        manifest = causcf.prepare(job)
        rates = {model: our_rate(job, model) for model in ("causcf-paper", "causcf")}
        baseline = baseline_rate(load_job(job).records, manifest)
    for name, rate in ({"pair at a time": baseline} | rates).items():
        print(f"{name:<15} {rate:>10,.0f} pairs/s {rate / baseline:5.0f}x")
    print(f"On {os.cpu_count()} cores. Target: {TARGET}x")
    sys.exit(min(rates.values()) < TARGET * baseline)


if __name__ == "__main__":
    main()
