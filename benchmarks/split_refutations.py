"""Three placebo and three added-confounder refits, against as many of DoWhy's on a like model.

    python benchmarks/split_refutations.py [PEOPLE]

The model is residual-on-residual with LightGBM: `r-boosted` here, and EconML's NonParamDML under DoWhy. The
default of 30,000 people is the most at which ours refit on every row. Exits 1 if the target is missed.
"""

import logging
import sys
import tempfile
import time
import warnings
from collections.abc import Callable

import dowhy
import lightgbm
import networkx
import numpy as np
import pandas as pd

from causcf.datasets.proxy_study import Population, simulate
from causcf.split_treatment import analysis
from causcf.split_treatment.crossfit import single_threaded_libraries
from causcf.split_treatment.inputs import read_inputs
from causcf.split_treatment.refutation import refute
from causcf.split_treatment.study import Study
from causcf_core.sections import load

TARGET = 2

networkx.algorithms.d_separated = networkx.is_d_separator  # DoWhy 0.12 calls it by its former name


def timed(work: Callable[[], object]) -> np.ndarray:
    wall, cpu = time.perf_counter(), time.process_time()
    work()
    return np.array([time.perf_counter() - wall, time.process_time() - cpu])


def ours(study: Study) -> np.ndarray:
    with single_threaded_libraries():
        fitted = analysis.fit(study, read_inputs(study))
        return timed(
            lambda: refute(
                fitted.race, fitted.propensity.name, fitted.reference, study.refutation, study.seed
            )
        )


def theirs(study: Study) -> np.ndarray:
    logs, names = pd.read_parquet(study.logs), study.names
    model = dowhy.CausalModel(
        logs, study.proxy, study.outcome, common_causes=names[:1], effect_modifiers=names
    )
    estimand = model.identify_effect(proceed_when_unidentifiable=True)
    trees = {"verbose": -1, "max_bin": 63, "num_leaves": 16}
    parts = {
        "model_y": lightgbm.LGBMRegressor(**trees),
        "model_t": lightgbm.LGBMClassifier(**trees),
        "model_final": lightgbm.LGBMRegressor(**trees | {"num_leaves": 5}),
        "discrete_treatment": True,
    }
    estimate = model.estimate_effect(
        estimand, "backdoor.econml.dml.NonParamDML", method_params={"init_params": parts, "fit_params": {}}
    )

    def refutations() -> None:
        common = {"show_progress_bar": False}
        model.refute_estimate(
            estimand,
            estimate,
            "placebo_treatment_refuter",
            placebo_type="permute",
            num_simulations=study.refutation.placebos,
            **common,
        )
        model.refute_estimate(
            estimand,
            estimate,
            "random_common_cause",
            num_simulations=len(study.refutation.strengths),
            **common,
        )

    return timed(refutations)


def main() -> None:
    logging.disable(logging.WARNING)
    people = int(sys.argv[1]) if len(sys.argv) > 1 else 30_000
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        study = load(Study, simulate(folder, Population(seed=1000, people=people, features=25)))
        study = study.model_copy(update={"learners": ("r-boosted",)})
        times = {"DoWhy": theirs(study), "causcf": ours(study)}
    for name, (wall, cpu) in times.items():
        print(f"{name:<8}{wall:6.1f} s wall {cpu:6.1f} s CPU")
    wall, cpu = times["DoWhy"] / times["causcf"]
    print(f"{wall:.1f}x by wall time, {cpu:.1f}x by CPU time. Target: {TARGET}x")
    sys.exit(bool(wall < TARGET))


if __name__ == "__main__":
    main()
