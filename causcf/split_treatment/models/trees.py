"""Boosted trees and forests, from LightGBM. With arms, the arm is one more column."""

import functools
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
_FOREST_TREES = 40
_ROWS_A_TREE = 40_000


class Trees(Stored, frozen=True):
    kind: Literal["trees"] = "trees"
    text: str  # LightGBM's model format; empty if no tree helped
    start: float
    arms: bool

    @functools.cached_property
    def _booster(self) -> lightgbm.Booster:
        return lightgbm.Booster(model_str=self.text)

    def scores(self, x: np.ndarray) -> np.ndarray:
        scores = np.full((len(x), 1 + self.arms), self.start)
        for arm in range(1 + self.arms) if self.text else ():
            columns = _with_arm(x, np.full(len(x), arm) if self.arms else None)
            # A forest's raw score is the sum of its trees, not their mean.
            is_raw = "\naverage_output\n" not in self.text[:500]
            scores[:, arm] += self._booster.predict(columns, raw_score=is_raw, num_threads=1)
        return scores


def _with_arm(x: np.ndarray, arm: np.ndarray | None) -> np.ndarray:
    return x if arm is None else np.column_stack([x, arm.astype(np.float32)])


def _as_counts(weights: np.ndarray) -> np.ndarray:
    """Scaled so that a leaf's total weight is its effective number of people."""
    return weights * (effective_size(weights) / weights.sum())


def fit_boosted(task: Task, leaves: int = 16, offset: np.ndarray | None = None) -> Trees:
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
    return Trees(
        text=booster.model_to_string(rounds) if rounds else "", start=start, arms=task.arm is not None
    )


def fit_forest(task: Task, least_leaf: float = 5, leaves: int = 64) -> Trees:
    start, weights = float(np.average(task.target, weights=task.weights)), _as_counts(task.weights)
    share = min(0.5, max(_ROWS_A_TREE / len(weights), 0.15))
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
    rows = lightgbm.Dataset(_with_arm(task.x, task.arm), task.target - start, weight=weights, params=settings)
    booster = lightgbm.Booster(settings, rows)
    for _ in range(_FOREST_TREES):
        booster.update()
    return Trees(text=booster.model_to_string(), start=start, arms=task.arm is not None)
