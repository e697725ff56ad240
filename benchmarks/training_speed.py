"""Pairs per second of training against a pair-at-a-time TensorFlow Recommenders model at batch 512.

    python benchmarks/training_speed.py

Both read TFRecords of one feed at the paper's widths: 62 user and 50 item features, 2,767 items, towers of
512-256-128. Each is timed once its graph is traced. `causcf-paper` is the baseline's model.
"""

import os
import statistics
import tempfile
from functools import partial

import numpy as np
from measuring import Targets, add_settings, in_turns, timed

import causcf
from causcf.datasets.feed import PAPER_WIDTHS, simulate
from causcf_core.exports import read_card
from causcf_core.records.shards import read_shards
from causcf_core.settings import Job, load_job

BASELINE_PAIRS = 307_200
MODELS = ("causcf-paper", "causcf")


def our_rate(job: str, model: str) -> float:
    return statistics.mean(e.pairs / e.seconds for e in read_card(causcf.train(job, model)).epochs[1:])


def matrix_rate() -> float:
    """Floating-point operations a second of TensorFlow's largest and most regular product."""
    import tensorflow as tf

    square = tf.random.normal([4096, 4096])
    return 2 * 4096**3 / min(timed(tf.matmul, square, square) for _ in range(3))


def operations_per_pair(job: Job) -> float:
    """In the towers of `causcf-paper`: each weight multiplies and adds once forwards and twice backwards."""
    from trainer.data import Data
    from trainer.loop import build_model

    data = Data(job.records)
    model = build_model(data, job.with_model(MODELS[0]).train)
    rows = np.zeros(2)
    for shard, sessions in read_shards(job.records, data.manifest, ["train"]):
        batches = np.array_split(sessions.item_row, max(1, round(shard.pairs / model.batch_pairs)))
        rows += len(sessions), sum(len(np.unique(batch)) for batch in batches)
    weights = [tower.network.flat.shape[0] for tower in (model.user_tower, model.item_tower)]
    return 6 * float(rows @ weights) / data.pairs


def main() -> None:
    from pair_at_a_time_model import BATCH, PairAtATime, read_pairs, write_pairs

    with tempfile.TemporaryDirectory() as folder:
        job = add_settings(simulate(folder, PAPER_WIDTHS), "epochs = 3", "towers = [512, 256, 128]")
        manifest, path = causcf.prepare(job), os.path.join(folder, "pairs.tfrecord")
        write_pairs(load_job(job).records, manifest, "train", path, BASELINE_PAIRS)
        model, pairs = PairAtATime(manifest), read_pairs(path, manifest)
        model.fit(pairs, steps_per_epoch=20, verbose=0)
        baseline, peak, *rates = in_turns(
            3,
            lambda: (
                BASELINE_PAIRS / timed(model.fit, pairs, steps_per_epoch=BASELINE_PAIRS // BATCH, verbose=0)
            ),
            matrix_rate,
            *(partial(our_rate, job, name) for name in MODELS),
        )
        used = operations_per_pair(load_job(job)) * rates[0]
    print(f"Pair at a time: {baseline:,.0f} pairs/s")
    print(f"The towers run at {used / 1e9:.0f} GFLOP/s, {used / peak:.0%} of the machine's {peak / 1e9:.0f}.")
    targets = Targets()
    for name, rate in zip(MODELS, rates, strict=True):
        targets.at_least(f"{name}, {rate:,.0f} pairs/s, times as fast", rate / baseline, 40)
    targets.exit()


if __name__ == "__main__":
    main()
