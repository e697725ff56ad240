"""Split-Treatment's automatic choice against EconML, by rank correlation with the true effects.

    python benchmarks/split_accuracy.py [--seeds 3] [--ihdp FILE] [--replications 10] [NAME ...]

Every method gets the same rows. EconML's estimators score the people that they were fitted to, which is how
they are usually used; ours scores nobody with a model that saw their outcome. Each of them is run with a
boosted and, where it takes one, a cross-validated linear final model, and the better mean counts.
Exits 1 if the best of them wins on any data set.
"""

import argparse
import json
import sys
import tempfile
import time
import warnings
from collections.abc import Iterator
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd
from econml.dml import CausalForestDML, NonParamDML
from econml.dr import DRLearner
from econml.metalearners import XLearner
from scipy import stats
from sklearn.linear_model import LassoCV, LogisticRegressionCV, RidgeCV

from causcf.datasets.proxy_study import Population, draw
from causcf.split_treatment import split
from causcf.split_treatment.crossfit import in_parallel

SIMULATIONS = {
    "linear": Population(effect="linear"),
    "dense": Population(effect="dense", features=25),
    "curved": Population(effect="curved"),
    "interactions": Population(effect="interactions"),
    "steps": Population(effect="steps"),
    "small": Population(effect="curved", people=2000),
    "messy": Population(effect="curved", messy=True),
    "binary": Population(effect="curved", outcome="binary"),
    "count": Population(effect="interactions", outcome="count"),
    "heavy-tailed": Population(effect="steps", outcome="heavy-tailed"),
    "spend": Population(effect="linear", outcome="spend"),
    "rare": Population(effect="curved", outcome="count", proxy_share=0.023, people=40_000),
}

Case = tuple[pd.DataFrame, np.ndarray]  # logs, and the true effects


def simulated(population: Population, seeds: range) -> Iterator[Case]:
    for seed in seeds:
        logs, truth = draw(population.model_copy(update={"seed": seed}))
        yield logs.to_pandas(), truth["effect"].to_numpy()


def ihdp(path: str, replications: slice) -> Iterator[Case]:
    for _, rows in list(pd.read_parquet(path).groupby("rep"))[replications]:
        logs = rows.filter(regex=r"^x\d+$").assign(
            account=range(len(rows)), tried=rows.treatment.astype(int), usage=rows.y_factual
        )
        yield logs.reset_index(drop=True), (rows.mu1 - rows.mu0).to_numpy()


def covariates(logs: pd.DataFrame) -> pd.DataFrame:
    return logs.drop(columns=["account", "tried", "usage"])


def ours(logs: pd.DataFrame) -> np.ndarray | None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        logs.to_parquet(folder / "logs.parquet")
        (folder / "study.toml").write_text(
            'logs = "logs.parquet"\nid = "account"\nproxy = "tried"\noutcome = "usage"\n'
            f"covariates = {json.dumps(list(covariates(logs)))}\n"
        )
        selected = split(folder / "study.toml").selected
        return pd.read_parquet(folder / "out/ranking.parquet").effect.to_numpy() if selected else None


def econml(logs: pd.DataFrame) -> dict[str, np.ndarray]:
    table = pd.get_dummies(covariates(logs), dtype=float)
    table = table.fillna(table.mean()).join(table.isna().loc[:, table.isna().any()].add_suffix(" missing"))
    x = stats.zscore(table.to_numpy(float))
    a, y = logs.tried.to_numpy(), logs.usage.to_numpy(float)
    trees = {
        "learning_rate": 0.05,
        "min_child_samples": 20 if len(x) > 1000 else 10,
        "verbose": -1,
        "n_jobs": 1,
    }

    def outcome() -> lightgbm.LGBMRegressor:
        return lightgbm.LGBMRegressor(n_estimators=150, num_leaves=15 if len(x) > 1000 else 6, **trees)

    def final() -> lightgbm.LGBMRegressor:
        return lightgbm.LGBMRegressor(
            n_estimators=80, max_depth=3, **trees | {"min_child_samples": len(x) // 100 + 20}
        )

    def choice() -> lightgbm.LGBMClassifier | LogisticRegressionCV:
        if len(x) > 2000:
            return lightgbm.LGBMClassifier(n_estimators=100, num_leaves=8, **trees)
        return LogisticRegressionCV(Cs=5, scoring="neg_log_loss")

    def dml() -> dict:
        return {
            "model_y": outcome(),
            "model_t": choice(),
            "discrete_treatment": True,
            "cv": 3,
            "random_state": 0,
        }

    def robust(model_final: object) -> DRLearner:
        return DRLearner(
            model_propensity=choice(),
            model_regression=outcome(),
            model_final=model_final,
            min_propensity=a.mean() / 10,
            cv=3,
            random_state=0,
        )

    estimators = {
        "X-learner/boosted": XLearner(models=outcome(), propensity_model=choice(), cate_models=final()),
        "X-learner/linear": XLearner(models=outcome(), propensity_model=choice(), cate_models=LassoCV()),
        "DR-learner/boosted": robust(final()),
        "DR-learner/linear": robust(LassoCV()),
        "NonParamDML/boosted": NonParamDML(model_final=final(), **dml()),
        "NonParamDML/linear": NonParamDML(model_final=RidgeCV(np.logspace(-1, 4, 11)), **dml()),
        "Causal forest/": CausalForestDML(
            n_estimators=200, min_samples_leaf=20 if len(x) > 1000 else 5, n_jobs=1, **dml()
        ),
    }
    with warnings.catch_warnings(action="ignore"):
        effects = in_parallel(lambda one: one.fit(y, a, X=x).effect(x).ravel(), reversed(estimators.values()))
    return dict(zip(estimators, reversed(effects), strict=True))


def correlation(effects: np.ndarray | None, truth: np.ndarray) -> float:
    return 0.0 if effects is None or np.ptp(effects) == 0 else stats.spearmanr(effects, truth).statistic


def compare(cases: Iterator[Case]) -> pd.Series:
    runs = [
        {
            name: correlation(effects, truth)
            for name, effects in ({"causcf/": ours(logs)} | econml(logs)).items()
        }
        for logs, truth in cases
    ]
    means = pd.DataFrame(runs).mean()
    best = means.groupby(lambda name: name.partition("/")[0], sort=False).max()
    best["distance ratio"] = (1 - best["causcf"]) / (1 - best.drop("causcf").max())
    return best


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(SIMULATIONS), help=f"of {', '.join(SIMULATIONS)}")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--ihdp", help="a table of rep, treatment, y_factual, mu0, mu1 and x1 to x25")
    parser.add_argument("--replications", type=int, default=10, help="of IHDP, from the last")
    options = parser.parse_args()
    data = {
        name: simulated(SIMULATIONS[name], range(1000, 1000 + options.seeds))
        for name in options.names
        if name != "ihdp"
    }
    if options.ihdp:
        data = {"ihdp": ihdp(options.ihdp, slice(-options.replications, None))} | data
    start, rows = time.perf_counter(), {}
    for name, cases in data.items():
        rows[name] = compare(cases)
        print(name, rows[name].round(3).to_dict(), file=sys.stderr)
    table = pd.DataFrame(rows).T
    print(table.round(3).to_string())
    print(
        "Distance ratio: ours from 1, over the best other's. Aim: 0.5. Took "
        f"{time.perf_counter() - start:.0f} s."
    )
    sys.exit(bool((table["distance ratio"] > 1).any()))


if __name__ == "__main__":
    main()
