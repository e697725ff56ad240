"""Writes study files for the tests."""

import json

import pandas as pd

from causcf.datasets.proxy_study import Population, draw

QUICK = 'learners = ["iptw-linear", "r-linear"]\n'


def people(experiment_rows=False, **settings):
    logs, truth = draw(
        Population(**{"people": 1500, "features": 8, "effect": "linear"} | settings), experiment_rows
    )
    return logs.to_pandas(), truth.to_pandas()


def write_study(folder, logs, more=QUICK, covariates=None, experiment=None, name="logs.parquet"):
    logs.to_csv(folder / name, index=False) if name.endswith(".csv") else logs.to_parquet(folder / name)
    covariates = covariates or json.dumps(
        [name for name in logs if name not in ("account", "tried", "usage")]
    )
    text = f'logs = "{name}"\nid = "account"\nproxy = "tried"\noutcome = "usage"\n'
    text += f"covariates = {covariates}\n{more}"
    if experiment is not None:
        experiment.to_parquet(folder / "experiment.parquet")
        text += '\n[experiment]\npath = "experiment.parquet"\nassignment = "nudged"\n'
    (folder / "study.toml").write_text(text)
    return folder / "study.toml"


def ranking(folder):
    return pd.read_parquet(folder / "out/ranking.parquet")
