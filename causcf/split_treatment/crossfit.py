"""Fits a model once for each fold, so that nobody is scored by a model that saw their outcome."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Literal, Self, TypeVar

import numpy as np
import threadpoolctl

from causcf.split_treatment.models.base import Array, Stored
from causcf.split_treatment.models.model import Model

FOLDS = 40  # a learner with fewer merges them
NEW = -1  # the fold of someone whom no model saw
_MOST_THREADS = 4

Cost = Literal["linear", "smooth", "heavy"]
_FOLD_COUNTS = {"linear": (40, 20, 5), "smooth": (10, 5, 5), "heavy": (5, 5, 2)}  # small study to large

Result = TypeVar("Result")


def in_parallel(work: Callable[[Any], Result], items: Iterable[Any]) -> list[Result]:
    """LightGBM and NumPy release the interpreter's lock, so threads share the data and use every core."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    pool = ThreadPoolExecutor(min(cores, _MOST_THREADS))
    try:
        return list(pool.map(work, items))
    finally:
        pool.shutdown(cancel_futures=True)


def single_threaded_libraries() -> threadpoolctl.threadpool_limits:
    """Their own threads would fight ours for the cores, and make results depend on how many there are."""
    return threadpoolctl.threadpool_limits(1, "blas")


def fold_count(rows: int, cost: Cost) -> int:
    """More folds leave each model more of the data, and take longer."""
    return _FOLD_COUNTS[cost][(rows > 20_000) + (rows > 100_000)]


def deal_folds(treated: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Every fold gets its share of each arm."""
    order = random.permutation(len(treated))
    folds = np.empty(len(treated), np.int8)
    folds[order[np.argsort(treated[order], kind="stable")]] = np.arange(len(treated)) % FOLDS
    return folds


class CrossFit(Stored, frozen=True):
    columns: tuple[int, ...]
    models: tuple[Model, ...]
    shifts: Array  # [models, outputs]

    def predict(self, x: np.ndarray, folds: np.ndarray) -> np.ndarray:
        """[people, outputs], by each person's held-out model, or by the mean of all for `NEW` people."""
        scores = np.zeros((len(x), self.shifts.shape[1]))
        for number, (model, shift) in enumerate(zip(self.models, self.shifts, strict=True)):
            if len(rows := np.flatnonzero((folds == NEW) | (folds % len(self.models) == number))):
                scores[rows] += model.predict(select(x, rows, self.columns)) + shift
        scores[folds == NEW] /= len(self.models)
        return scores


def select(x: np.ndarray, rows: np.ndarray, columns: tuple[int, ...]) -> np.ndarray:
    taken = x.take(rows, axis=0)
    return taken if columns == tuple(range(x.shape[1])) else taken.take(columns, axis=1)


class Fold:
    """One fold's model, and what it says of the people it did not see and of a fixed reference group."""

    def __init__(
        self,
        model: Model,
        held_out: np.ndarray,
        x: np.ndarray,
        columns: tuple[int, ...],
        reference: np.ndarray | None,
    ) -> None:
        self.model, self.rows = model, np.flatnonzero(held_out)
        self.scores = model.predict(select(x, self.rows, columns))
        self.level = (
            np.zeros(self.scores.shape[1])
            if reference is None
            else model.predict(reference[:, columns]).mean(axis=0)
        )


def join_folds(folds: list[Fold], columns: tuple[int, ...]) -> tuple[CrossFit, np.ndarray]:
    """The folds as one model, and its held-out scores.

    Chance sets each fold's model a little higher or lower than the others, which would shuffle a ranking
    across folds. So each is shifted to give the reference group the same mean.
    """
    levels = np.array([fold.level for fold in folds])
    shifts = levels.mean(axis=0) - levels
    scores = np.empty((sum(len(fold.rows) for fold in folds), levels.shape[1]))
    for fold, shift in zip(folds, shifts, strict=True):
        scores[fold.rows] = fold.scores + shift
    return CrossFit(columns=columns, models=tuple(fold.model for fold in folds), shifts=shifts), scores


class Blend(Stored, frozen=True):
    """A linear combination of cross-fitted models' outputs."""

    members: tuple[CrossFit, ...]
    weights: tuple[Array, ...]  # for each member, [its outputs, ours]
    offset: float = 0

    def predict(self, x: np.ndarray, folds: np.ndarray) -> np.ndarray:
        parts = [
            member.predict(x, folds) @ weights
            for member, weights in zip(self.members, self.weights, strict=True)
        ]
        return np.sum(parts, axis=0) + self.offset

    def rescaled(self, factor: float, offset: float) -> Self:
        weights = tuple(factor * weights for weights in self.weights)
        return self.model_copy(update={"weights": weights, "offset": factor * self.offset + offset})
