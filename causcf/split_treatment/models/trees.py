"""Boosted trees and forests, from LightGBM."""

import functools
import itertools
from typing import Any, Literal

import lightgbm
import numpy as np

from causcf.split_treatment.models.base import Stored, Task, to_score
from causcf_core.statistics.doubly_robust import effective_size

_OBJECTIVES = {"identity": "l2", "log": "poisson", "logit": "binary"}
# One thread each: whole fits run side by side, which is quicker and gives the same trees on any machine.
_COMMON = {
    "num_threads": 1,
    "verbose": -1,
    "max_bin": 63,
    "bin_construct_sample_cnt": 20_000,
    "force_col_wise": True,
    "feature_pre_filter": False,
}
_MOST_ROUNDS = 400
_ROUNDS_A_CHECK = 5
_PATIENCE = 3  # checks
_FOREST_TREES = 30
_ROWS_A_TREE = 40_000


class _Text(Stored, frozen=True):
    texts: tuple[str, ...]  # in LightGBM's model format

    @functools.cached_property
    def _boosters(self) -> list[lightgbm.Booster]:
        return [lightgbm.Booster(model_str=text) for text in self.texts]


class Boosted(_Text, frozen=True):
    """With arms, the arm is the last column. It has no text if no tree helped."""

    kind: Literal["boosted"] = "boosted"
    start: float
    arms: bool

    def scores(self, x: np.ndarray) -> np.ndarray:
        scores = np.full((len(x), 1 + self.arms), self.start)
        for booster, arm in itertools.product(self._boosters, range(1 + self.arms)):
            columns = _with_arm(x, np.full(len(x), arm) if self.arms else None)
            scores[:, arm] += booster.predict(columns, raw_score=True, num_threads=1)
        return scores


class Forest(_Text, frozen=True):
    """A forest for each arm. One that could choose would hardly ever split on a rare arm."""

    kind: Literal["forest"] = "forest"
    start: float

    def scores(self, x: np.ndarray) -> np.ndarray:
        return self.start + np.column_stack([booster.predict(x, num_threads=1) for booster in self._boosters])


def _with_arm(x: np.ndarray, arm: np.ndarray | None) -> np.ndarray:
    return x if arm is None else np.column_stack([x, arm.astype(np.float32)])


def _as_counts(weights: np.ndarray) -> np.ndarray:
    """Scaled so that a leaf's total weight is its effective number of people."""
    return weights * (effective_size(weights) / weights.sum())


def fit_boosted(task: Task, leaves: int = 16, offset: np.ndarray | None = None) -> Boosted:
    """Stops when a sixth of the rows, kept aside, gains no more. `offset` holds scores to improve on."""
    start = 0.0 if offset is not None else to_score(np.average(task.target, weights=task.weights), task.link)
    begin = np.full(len(task.x), start) if offset is None else offset
    weights, columns = _as_counts(task.weights), _with_arm(task.x, task.arm)
    is_large = weights.sum() > 100_000
    settings: dict[str, Any] = _COMMON | {
        "objective": _OBJECTIVES[task.link],
        "num_leaves": leaves * (1 + is_large),
        "learning_rate": 0.2 if is_large else 0.12,
        "min_data_in_leaf": 10,
        "min_sum_hessian_in_leaf": 12 if task.link == "identity" else 2,
        "lambda_l2": 10,
        "poisson_max_delta_step": 0.2,
        "seed": task.seed,
    }
    aside = np.random.default_rng(task.seed).permutation(len(columns)) % 6 == 0

    def rows(chosen: np.ndarray, **more: Any) -> lightgbm.Dataset:
        return lightgbm.Dataset(
            columns[chosen],
            task.target[chosen],
            weight=weights[chosen],
            init_score=begin[chosen],
            params=settings,
            **more,
        )

    training = rows(~aside)
    booster = lightgbm.Booster(settings, training)
    booster.add_valid(rows(aside, reference=training), "aside")
    losses = [booster.eval_valid()[0][2]]
    while len(losses) - np.argmin(losses) <= _PATIENCE and len(losses) * _ROUNDS_A_CHECK <= _MOST_ROUNDS:
        for _ in range(_ROUNDS_A_CHECK):
            booster.update()
        losses.append(booster.eval_valid()[0][2])
    rounds = int(np.argmin(losses)) * _ROUNDS_A_CHECK
    texts = (booster.model_to_string(rounds),) if rounds else ()
    return Boosted(texts=texts, start=start, arms=task.arm is not None)


def fit_forest(task: Task, least_leaf: float = 5, leaves: int = 48) -> Forest:
    start = float(np.average(task.target, weights=task.weights))

    def grow(rows: np.ndarray | slice) -> str:
        weights = _as_counts(task.weights[rows])
        share = min(0.5, max(_ROWS_A_TREE / len(weights), 0.1))
        settings = _COMMON | {
            "boosting": "rf",
            "objective": "l2",
            "num_leaves": leaves,
            "bagging_freq": 1,
            "bagging_fraction": share,
            "feature_fraction_bynode": 0.6,
            "min_data_in_leaf": 5,
            "min_sum_hessian_in_leaf": max(least_leaf, share * weights.sum() / leaves / 4),
            "seed": task.seed,
        }
        booster = lightgbm.Booster(
            settings,
            lightgbm.Dataset(task.x[rows], task.target[rows] - start, weight=weights, params=settings),
        )
        for _ in range(_FOREST_TREES):
            booster.update()
        return booster.model_to_string()

    arms = [slice(None)] if task.arm is None else [task.arm == 0, task.arm == 1]
    return Forest(texts=tuple(map(grow, arms)), start=start)
