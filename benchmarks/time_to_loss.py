"""Time to the best held-out loss of the pair-at-a-time model, for it and for `causcf-paper`.

    python benchmarks/time_to_loss.py [SESSIONS]

The two have one formula, at the paper's widths and towers. Only ours has an L2 penalty and a schedule for its
rate. The baseline is checked four times an epoch, and stops after a whole epoch without gain. Ours is checked
once an epoch. Both clocks include tracing, and neither the checks. The default feed has 2.4M pairs, which the
baseline's records make 5 GB.
"""

import itertools
import os
import sys
import tempfile
import time

from measuring import Targets, add_settings

import causcf
from causcf.datasets.feed import PAPER_WIDTHS, simulate
from causcf_core.exports import read_card
from causcf_core.records.manifest import TRAINING_DAYS, Manifest
from causcf_core.settings import load_job

CHECKS_PER_EPOCH = 4

Curve = list[tuple[float, float]]  # seconds so far, and the held-out loss


def baseline_curve(records: str, manifest: Manifest, **settings: float) -> Curve:
    import tf_keras as keras
    from pair_at_a_time_model import BATCH, PairAtATime, read_pairs, write_pairs

    training, held_out = (os.path.join(records, f"{split}.pairs") for split in TRAINING_DAYS)
    steps = write_pairs(records, manifest, "train", training) // BATCH // CHECKS_PER_EPOCH
    write_pairs(records, manifest, "validation", held_out)
    model, curve, pairs = PairAtATime(manifest, **settings), [], read_pairs(held_out, manifest)

    class Check(keras.callbacks.Callback):
        def on_epoch_begin(self, *_) -> None:
            self.started = time.perf_counter()

        def on_epoch_end(self, *_) -> None:
            seconds = (curve[-1][0] if curve else 0) + time.perf_counter() - self.started
            curve.append((seconds, model.mean_loss(pairs)))
            print(f"Pair at a time: {seconds:5.1f} s, {curve[-1][1]:.5f}", flush=True)
            model.stop_training = min(curve, key=lambda point: point[1]) not in curve[-CHECKS_PER_EPOCH:]

    batches = read_pairs(training, manifest).repeat()
    model.fit(batches, steps_per_epoch=steps, epochs=20 * CHECKS_PER_EPOCH, callbacks=[Check()], verbose=0)
    return curve


def our_curve(job: str) -> Curve:
    epochs = read_card(causcf.train(job)).epochs
    seconds = itertools.accumulate(epoch.seconds for epoch in epochs)
    return [(so_far, epoch.validation_loss) for so_far, epoch in zip(seconds, epochs, strict=True)]


def main(sessions: int = 40_000) -> None:
    feed = PAPER_WIDTHS.model_copy(update={"sessions": sessions, "users": sessions // 4})
    with tempfile.TemporaryDirectory() as folder:
        job = add_settings(simulate(folder, feed), 'model = "causcf-paper"')
        manifest = causcf.prepare(job)
        ours, theirs = our_curve(job), baseline_curve(load_job(job).records, manifest)
    seconds, best = min(theirs, key=lambda point: point[1])
    reached = next((so_far for so_far, loss in ours if loss <= best), float("inf"))
    print(f"Its best is {best:.5f}, after {seconds:.1f} s. Ours gets there in {reached:.1f} s.")
    print(f"Our best is {min(loss for _, loss in ours):.5f}.")
    targets = Targets()
    targets.at_least("Times as fast", seconds / reached, 10)
    targets.exit()


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
