"""A single-index model: one linear score of the covariates, and a curve of it for each arm.

It suits an effect that follows the baseline, as when a product helps light users most. Both arms inform the
score, so a small treated arm has only one curve to learn.
"""

from typing import Literal

import numpy as np
from scipy import special

from causcf.split_treatment.models.base import Array, Stored, Task
from causcf_core.statistics import adaptive_ridge

_KNOTS = np.linspace(-2, 3, 8)
_SOFTNESS = 0.45
_ROUNDS = 4


class Index(Stored, frozen=True):
    kind: Literal["index"] = "index"
    direction: Array  # a constant, then one for each column; it gives a standardised score
    curves: Array  # [terms, arms]

    def scores(self, x: np.ndarray) -> np.ndarray:
        return _terms(x @ self.direction[1:].astype(np.float32) + self.direction[0]) @ self.curves


def _terms(score: np.ndarray) -> np.ndarray:
    bends = np.logaddexp(0, (score[:, None] - _KNOTS) / _SOFTNESS) * _SOFTNESS
    return np.column_stack([np.ones(len(score)), score, bends])


def _regress(design: np.ndarray, target: np.ndarray, groups: np.ndarray, families: np.ndarray) -> np.ndarray:
    prior = adaptive_ridge.Prior(groups, families, np.zeros(families.max() + 1))
    gram, moment = (
        (design.T @ design).astype(np.float64),
        (target.astype(design.dtype) @ design).astype(np.float64),
    )
    return adaptive_ridge.solve(gram, moment, target @ target, len(target), 1.0, prior)


def fit_index(task: Task) -> Index:
    """Alternates between the curves and a Gauss-Newton step in the score."""
    assert task.arm is not None
    x, arms = task.x, [task.arm == arm for arm in (0, 1)]
    columns = np.arange(x.shape[1])
    levels = np.column_stack(arms).astype(np.float32)
    score, slope, residual = np.zeros(len(x)), np.ones(len(x)), task.target - task.target.mean()
    curves = np.zeros((2 + len(_KNOTS), 2))
    for _ in range(_ROUNDS):
        design = np.hstack([levels, x * slope[:, None].astype(np.float32)])
        direction = _regress(
            design, residual + slope * (score - score.mean()), np.append([-1, -1], columns), 0 * columns
        )[2:]
        score = (x @ direction.astype(np.float32)).astype(np.float64)
        size = score.std() + 1e-30
        direction, standard = np.append(-score.mean(), direction) / size, (score - score.mean()) / size
        terms = _terms(standard)
        for arm, rows in enumerate(arms):
            groups = np.append([-1, 0], np.ones(len(_KNOTS), int))
            curves[:, arm] = _regress(terms[rows], task.target[rows], groups, np.arange(2))
        residual = task.target - task.own(terms @ curves)
        slope = task.own(curves[1] + special.expit((standard[:, None] - _KNOTS) / _SOFTNESS) @ curves[2:])
        # The next step is in the outcome's units, around a score with no constant.
        steepness = np.sqrt(np.mean(slope**2)) + 1e-30
        residual, score, slope = residual - slope * direction[0], standard * steepness, slope / steepness
    return Index(direction=direction, curves=curves)
