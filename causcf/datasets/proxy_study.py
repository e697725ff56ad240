"""Simulated people for Split-Treatment: confounded logs, an experiment, and everyone's true effect."""

import json
import os
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import Field
from scipy import optimize, special, stats

from causcf.datasets.parquet import open_tables
from causcf_core import files
from causcf_core.sections import Section

_PLANS = np.array(["free", "basic", "team", "enterprise", "school"])


class Population(Section, frozen=True):
    seed: int = Field(0, ge=0)
    people: int = Field(10_000, ge=100, le=20_000_000, description="In the logs.")
    experiment: int = Field(0, ge=0, le=20_000_000, description="People in the experiment, if any.")
    features: int = Field(10, ge=8, le=200)
    effect: Literal["linear", "curved", "interactions", "steps", "dense", "constant", "none"] = "curved"
    effect_size: float = Field(0.5, ge=0, description="The effect's spread, against noise of 1.")
    outcome: Literal["normal", "count", "binary", "heavy-tailed", "spend"] = "normal"
    proxy_share: float = Field(0.3, gt=0, lt=1)
    confounding: float = Field(1.0, ge=0, description="How much the covariates decide who uses the proxy.")
    messy: bool = Field(False, description="Adds a category, a skewed column and missing values.")
    hidden: float = Field(0.0, ge=0, description="Breaks ignorability with a cause that is not logged.")
    compliance: Literal["positive", "negative", "falling"] = "positive"
    nudge: float = Field(0.3, gt=0, le=1, description="The share of people that the intervention can move.")
    nudged_share: float = Field(0.5, gt=0, lt=1)


PAPER_SIZE = Population(
    people=2_200_000,
    experiment=1_100_000,
    features=25,
    outcome="count",
    proxy_share=0.023,
    nudge=0.004,
    nudged_share=0.661,
)

_DEMO = Population(people=5000, experiment=60_000, messy=True, nudge=0.5)
DEMOS = {
    "assumptions-hold": _DEMO,
    "hidden-confounder": _DEMO.model_copy(update={"hidden": 2.0}),
    "negative-compliance": _DEMO.model_copy(update={"compliance": "negative"}),
}


def simulate(folder: str | os.PathLike[str], population: Population) -> str:
    """Writes `logs.parquet`, `truth.parquet`, any experiment and `study.toml`, whose path it returns."""
    folder = os.fspath(folder)
    logs, truth = draw(population)
    covariates = [name for name in logs.column_names if name not in ("account", "tried", "usage")]
    study = 'output = "out"\nlogs = "logs.parquet"\nid = "account"\nproxy = "tried"\noutcome = "usage"\n'
    study += f"covariates = {json.dumps(covariates)}\n"
    with open_tables(folder) as append:
        append({"logs": logs, "truth": truth})
        if population.experiment:
            append({"experiment": draw(population, experiment=True)[0]})
            study += '\n[experiment]\npath = "experiment.parquet"\nassignment = "nudged"\n'
    files.write_atomic(files.join(folder, "study.toml"), study)
    return files.join(folder, "study.toml")


def against_truth(folder: str, effect: str = "effect") -> tuple[float, float]:
    """The proxy's true average effect, and the ranking's correlation with a true effect (0 if none)."""

    def read(*names: str) -> pa.Table:
        with files.open_input(files.join(folder, *names)) as source:
            return pq.read_table(source)

    truth, correlation = read("truth.parquet"), 0.0
    if files.exists(files.join(folder, "out", "ranking.parquet")):
        correlation = stats.spearmanr(read("out", "ranking.parquet")["effect"], truth[effect]).statistic
    return float(truth["effect"].to_numpy().mean()), float(correlation)


def draw(population: Population, experiment: bool = False) -> tuple[pa.Table, pa.Table]:
    """People, and their true effects: the proxy's, and the intervention's."""
    random = np.random.default_rng([population.seed, experiment])
    size = population.experiment if experiment else population.people
    x = random.standard_normal((population.features, size), np.float32)
    x = 0.9 * x + 0.436 * random.standard_normal(size, np.float32)  # correlated, with variance 1
    plan = random.choice(len(_PLANS), size, p=[0.4, 0.25, 0.2, 0.1, 0.05])
    unlogged = random.standard_normal(size)

    baseline = 0.8 * x[0] + 0.5 * x[2] + 0.3 * x[5]
    keenness = 0.7 * x[0] + 0.4 * x[2] - 0.3 * x[4]
    if population.effect not in ("linear", "dense"):
        baseline += 0.5 * np.sin(1.5 * x[3]) + 0.3 * x[2] * np.tanh(x[4]) + 0.4 * (x[6] > 0.5)
        keenness += 0.4 * (np.abs(x[3]) - 0.8) + 0.4 * (x[6] > 0.5)
    shape = _shape(population.effect, x)
    if population.messy:
        baseline += np.array([-0.4, 0, 0.3, 0.8, -0.2])[plan]
        keenness += np.array([-0.3, 0, 0.4, 0.6, 0])[plan]
        shape = shape + np.array([0, 0.8, -0.6, 0.3, 1.2])[plan] * (shape.std() > 0)
    shape = (shape - shape.mean()) / (shape.std() or 1)
    lift = population.effect_size * (0.8 + shape) * (population.effect != "none")
    # The hidden cause weighs most on those who gain least, so it bends the ranking and not only the mean.
    baseline = baseline + population.hidden * unlogged * 2 * special.expit(-2 * shape)
    keenness = population.confounding * keenness + population.hidden * unlogged

    level = optimize.brentq(
        lambda level: special.expit(level + keenness[:50_000]).mean() - population.proxy_share, -40, 40
    )
    chance = special.expit(level + keenness)
    moved = population.nudge * (special.expit(-3 * shape - 1) if population.compliance == "falling" else 1)
    nudged_chance = (
        chance * (1 - moved) if population.compliance == "negative" else chance + moved * (1 - chance)
    )
    nudged = (random.random(size) < population.nudged_share) & experiment
    tried = random.random(size) < np.where(nudged, nudged_chance, chance)

    untreated, treated = (_mean(population.outcome, baseline, arm * lift) for arm in (0, 1))
    ids = np.arange(size) + population.people * experiment
    columns = {"account": ids} | _covariates(x, plan, population.messy, random)
    columns |= {
        "tried": tried.astype(np.int8),
        "usage": _noisy(population.outcome, np.where(tried, treated, untreated), random),
    }
    if experiment:
        columns["nudged"] = nudged.astype(np.int8)
    effect = treated - untreated
    truth = {"account": ids, "effect": effect, "intervention_effect": effect * (nudged_chance - chance)}
    return pa.table(columns), pa.table(truth)


def _shape(effect: str, x: np.ndarray) -> np.ndarray:
    match effect:
        case "linear":
            return x[1] - 0.6 * x[0] + 0.4 * x[7]
        case "curved":
            return 2 * special.expit(3 * x[1]) + 0.7 * np.cos(1.5 * x[0]) - 0.5 * np.maximum(x[7], 0)
        case "interactions":
            return x[1] * x[7] + 1.2 * np.tanh(x[0]) * (x[3] > 0) + 0.4 * x[1]
        case "steps":
            return 1.0 * (x[1] > 0.3) + 1.5 * ((x[0] < 0) & (x[7] > -0.5)) - 0.7 * (x[4] > 1) + 0.15 * x[5]
        case "dense":
            return np.cos(2.4 * np.arange(len(x))) @ x
    return np.zeros(x.shape[1])


def _mean(outcome: str, baseline: np.ndarray, lift: np.ndarray) -> np.ndarray:
    if outcome in ("count", "spend"):
        return np.exp(0.7 + 0.4 * baseline + 0.5 * lift)
    return special.expit(0.8 * baseline - 1 + 1.5 * lift) if outcome == "binary" else 5 + baseline + lift


def _noisy(outcome: str, mean: np.ndarray, random: np.random.Generator) -> np.ndarray:
    size = len(mean)
    match outcome:
        case "count":
            return random.poisson(mean * random.gamma(8, 1 / 8, size))
        case "binary":
            return (random.random(size) < mean).astype(np.int8)
        case "spend":
            return mean * (random.random(size) < 0.6) / 0.6 * random.lognormal(-0.245, 0.7, size)
        case "heavy-tailed":
            return mean + random.standard_t(2.5, size)
    return mean + random.standard_normal(size)


def _covariates(
    x: np.ndarray, plan: np.ndarray, messy: bool, random: np.random.Generator
) -> dict[str, np.ndarray | pa.Array]:
    columns = {f"x{number}": column for number, column in enumerate(x)}
    if messy:
        # Only columns that confound nothing go missing, so that ignorability still holds.
        columns |= {
            name: pa.array(columns[name], mask=random.random(len(plan)) < 0.1) for name in ("x5", "x7")
        }
        columns |= {"x2": np.exp(1.2 * x[2]), "plan": pa.array(_PLANS).take(plan)}
    return columns
