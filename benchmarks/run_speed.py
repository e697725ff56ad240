"""`causcf run`, from logs to report, against EconML's double machine learning on the joined table.

    python benchmarks/run_speed.py

7.2M pairs with the paper's 62 + 50 features, and default settings (towers of 64-16).
The baseline is handed the join. It fits on the training days and gives
the held-out day's effects. Its table is kept small: float32, with one column for a list's first value.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from measuring import GB, Targets, command_cost, cost_of


def write_joined(job_file: str, folder: Path) -> None:
    from joined_table import Encoding, training_pairs, true_effects

    from causcf_core.settings import load_job

    job, encoding = load_job(job_file), Encoding.read(folder, whole_lists=False)
    logged = training_pairs(job)
    logged[["position", "treatment", "outcome"]].to_parquet(folder / "labels.parquet")
    for name, pairs in ("logged", logged), ("wanted", true_effects(job)[1]):
        np.save(folder / name, np.nan_to_num(encoding.features(pairs), copy=False, nan=-1))
    np.save(folder / "categorical", encoding.categorical)


def fit_econml(folder: Path) -> None:
    from double_learning import fit_double_learner

    categorical, labels = (
        np.load(folder / "categorical.npy").tolist(),
        pd.read_parquet(folder / "labels.parquet"),
    )
    learner = fit_double_learner(np.load(folder / "logged.npy"), labels, categorical, threads=-1)
    np.save(folder / "effects", learner.effect(np.load(folder / "wanted.npy")))


def main() -> None:
    from causcf.datasets.feed import PAPER_WIDTHS, simulate

    with tempfile.TemporaryDirectory() as folder:
        job = simulate(folder, PAPER_WIDTHS)
        ours = command_cost("run", job)
        write_joined(job, Path(folder))
        theirs = cost_of(sys.executable, __file__, folder)
    for name, cost in ("causcf run", ours), ("EconML", theirs):
        print(f"{name}: {cost.seconds:.0f} s, {cost.memory / GB:.1f} GB")
    targets = Targets()
    targets.at_least("Times as fast", theirs.seconds / ours.seconds, 3)
    targets.at_least("Times less memory", theirs.memory / ours.memory, 3)
    targets.exit()


if __name__ == "__main__":
    fit_econml(Path(sys.argv[1])) if sys.argv[1:] else main()
