"""The CausCF paper's Tables 4 and 5 from `causcf compare`, and on a simulated feed the truth beside them.

    python benchmarks/paper_tables.py feed FOLDER
    python benchmarks/paper_tables.py completejourney FOLDER

A second run in the same folder trains only what is missing.
"""

import os
import sys

from accuracy import judge
from joined_table import true_effects

import causcf
from causcf.datasets import completejourney
from causcf.datasets.feed import Feed
from causcf_core.settings import load_job

SEED = 5000
EPOCHS = {"feed": 6, "completejourney": 3}  # for every model


def print_truth(job, names):
    held_out = true_effects(load_job(job))[1]
    truth, slots = held_out["ite"].to_numpy(float), Feed().slots
    best = judge(truth, truth, slots)["top"]
    print(f"\nThe truth on the held-out day: the average effect is {100 * truth.mean():+.2f} points.")
    print(f"{'':<14}{'Bias':>8}{'True effect of the top 10':>28}{'Of the best possible':>23}")
    for name in names:
        scores = causcf.score(job, held_out[["user_id", "item_id"]], model=name)
        found = judge(scores["ite" if "ite" in scores else "score"].to_numpy(float), truth, slots)
        bias = f"{found['mean'] / truth.mean() - 1:+.0%}" if "ite" in scores else ""
        print(f"{name:<14}{bias:>8}{100 * found['top']:>+28.2f}{found['top'] / best:>23.0%}")


def main(data, folder):
    job = os.path.join(folder, "job.toml")
    if not os.path.exists(job):
        causcf.simulate(folder, seed=SEED) if data == "feed" else completejourney.write_logs(folder)
        with open(job, "a") as settings:
            settings.write(f"\n[train]\nepochs = {EPOCHS[data]}\n")
    comparison = causcf.compare(job)
    print(comparison.summary, end="\n\n")
    for run in comparison.training:
        print(f"{run.export.model}: best of {run.epochs} epochs was {run.best_epoch}, {run.seconds:.0f} s")
    if data == "feed":
        print_truth(job, [row.name for row in comparison.rankings])


if __name__ == "__main__":
    main(*sys.argv[1:])
