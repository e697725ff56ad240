"""Generalised linear models, which may grow curves, steps, products and kernels where the data ask for them.

With arms, every term appears twice: in the baseline, and times the centred arm in the effect. The two have
separate priors, so a rich baseline does not make the effect noisy.
"""

import itertools
from typing import Literal

import numpy as np

from causcf.split_treatment.models import terms
from causcf.split_treatment.models.base import Array, Stored, Task, to_mean, to_score
from causcf_core.statistics import adaptive_ridge

_LINEAR, _SPLINE, _STEP, _LIKELY_PAIR, _OTHER_PAIR, _KERNEL = _FAMILIES = range(6)
_BLOCK = 4096  # rows summed in single precision at a time
_KERNELS = (2, 0.9), (4, 1.6), (7, 3.0)  # columns at most, and width


class Smooth(Stored, frozen=True):
    kind: Literal["smooth"] = "smooth"
    curves: tuple[terms.Curve, ...]
    pairs: tuple[tuple[int, int], ...]  # places among the columns and then the curves' functions
    kernels: tuple[terms.Kernel, ...]
    intercepts: Array  # [outputs]
    slopes: Array  # [terms, outputs]

    def scores(self, x: np.ndarray) -> np.ndarray:
        additive = np.hstack([x, *(curve.values(x) for curve in self.curves)])
        design = np.hstack([additive, *_joint_terms(additive, self.pairs, self.kernels)])
        return design @ self.slopes.astype(np.float32) + self.intercepts


def _joint_terms(
    additive: np.ndarray, pairs: tuple[tuple[int, int], ...], kernels: tuple[terms.Kernel, ...]
) -> list[np.ndarray]:
    first, second = np.array(pairs, int).reshape(-1, 2).T
    products = additive.take(first, axis=1) * additive.take(second, axis=1)
    return [products.clip(-12, 12), *(kernel.values(additive) for kernel in kernels)]


def fit_linear(task: Task) -> Smooth:
    return _Fit(task).model()


def fit_smooth(task: Task) -> Smooth:
    fit = _Fit(task)
    fit.add_interactions(*fit.add_curves())
    return fit.model()


class _Fit:
    """Iteratively reweighted least squares on a design that only grows."""

    def __init__(self, task: Task) -> None:
        self.task, self.ceiling = task, task.ceiling
        self.curves: list[terms.Curve] = []
        self.pairs: tuple[tuple[int, int], ...] = ()
        self.kernels: tuple[terms.Kernel, ...] = ()
        share = 0.0 if task.arm is None else np.average(task.arm, weights=task.weights)
        # [outputs, baseline then effect]
        self.coding = np.ones((1, 1)) if task.arm is None else np.array([[1, -share], [1, 1 - share]])
        self.arm = np.zeros(len(task.x), np.intp) if task.arm is None else task.arm.astype(np.intp)
        self.rows = [np.flatnonzero(self.arm == arm) for arm in range(len(self.coding))]
        self.level = to_score(np.average(task.target, weights=task.weights), task.link)
        self.power = 1.0  # of the mean, in the variance under a log link

        self.design = np.ones((len(task.x), 1), np.float32)
        self.coefficients = np.zeros((1, len(self.coding)))
        self.scores = np.full(len(task.x), self.level)
        self.groups, self.families = [-1], list[int]()
        self.screened_out = np.zeros(len(_FAMILIES))
        self._grow([task.x], [(_LINEAR, 1)] * task.x.shape[1], steps=8)

    def model(self) -> Smooth:
        by_output = self.coefficients @ self.coding.T
        return Smooth(
            curves=tuple(self.curves),
            pairs=self.pairs,
            kernels=self.kernels,
            intercepts=by_output[0] + self.level,
            slopes=by_output[1:],
        )

    def add_curves(self) -> tuple[list[int], list[int]]:
        """Returns each term's column, and the terms that may be multiplied."""
        x = self.task.x
        self.curves, passed = terms.find_curves(x, self._misfits(), self._strengths())
        self.screened_out[_SPLINE] = passed / 2
        self.screened_out[_STEP] = 10 * (passed + len(self.curves))  # each column had many places for one
        sources, factors, groups = list(range(x.shape[1])), list(range(x.shape[1])), []
        for curve in self.curves:
            width = curve.table.shape[1]
            parts = width - curve.has_step
            groups += [(_SPLINE, parts), (_STEP, int(curve.has_step))]
            factors += [len(sources)] * (parts > 0) + [len(sources) + parts] * curve.has_step
            sources += [curve.column] * width
        self._grow([curve.values(x) for curve in self.curves], groups, steps=2)
        return sources, factors

    def add_interactions(self, sources: list[int], factors: list[int]) -> None:
        additive, strengths, column_of = self.design[:, 1:], self._strengths(), np.array(sources)
        scores = terms.pair_scores(additive.take(factors, axis=1), self._misfits())
        scores[np.equal.outer(column_of[factors], column_of[factors])] = 0
        leading = sorted(
            factor for factor in sorted(factors, key=lambda one: -strengths[one])[:5] if strengths[factor] > 9
        )
        likely = [(a, b) for a, b in itertools.combinations(leading, 2) if sources[a] != sources[b]]
        found = {(factors[a], factors[b]): scores[a, b] for a, b in terms.best_pairs(scores)}
        others = [pair for pair in found if pair not in likely]
        self.pairs = (*likely, *others)
        self.screened_out[_OTHER_PAIR] = len(factors) * (len(factors) - 1) / 2 - len(self.pairs)
        self.screened_out[[_LIKELY_PAIR, _KERNEL]] = 2

        by_column = np.bincount(column_of, strengths)
        for pair, score in found.items():
            by_column[column_of[list(pair)]] += score * (score > 16)
        active = [int(column) for column in np.argsort(-by_column) if by_column[column] > 12]
        widths = {min(size, len(active)): width for size, width in reversed(_KERNELS) if len(active) > 1}
        random = np.random.default_rng(self.task.seed)
        self.kernels = tuple(
            terms.make_kernel(additive, column_of, active[:size], width, random)
            for size, width in widths.items()
        )
        groups = [(_LIKELY_PAIR, 1)] * len(likely) + [(_OTHER_PAIR, 1)] * len(others)
        groups += [(_KERNEL, kernel.rotation.shape[1]) for kernel in self.kernels]
        self._grow(_joint_terms(additive, self.pairs, self.kernels), groups, steps=3)

    def _grow(self, blocks: list[np.ndarray], groups: list[tuple[int, int]], steps: int) -> None:
        """Adds columns, in groups of (family, size), and refits."""
        for family, size in groups:
            self.groups += [len(self.families)] * size
            self.families += [family] * (size > 0)
        if not (added := len(self.groups) - len(self.coefficients)):
            return
        self.design = np.hstack([self.design, *blocks])
        self.coefficients = np.pad(self.coefficients, ((0, added), (0, 0)))
        for _ in range(1 if self.task.link == "identity" else steps):
            if self._step() < 0.05:
                break

    def _working(self) -> tuple[np.ndarray, np.ndarray]:
        """Each row's gradient and curvature of the quasi-likelihood."""
        task = self.task
        mean = to_mean(self.scores, task.link, self.ceiling)
        if task.link == "log":
            weights = task.weights * (mean + 0.05 * mean.mean()) ** (1 - self.power)
            return weights * (task.target - mean), weights * mean
        return task.weights * (task.target - mean), task.weights * (
            mean * (1 - mean) if task.link == "logit" else 1
        )

    def _misfits(self) -> list[terms.Misfit]:
        gradient, curvature = self._working()
        return [
            terms.Misfit(gradient * side[self.arm], curvature * side[self.arm] ** 2) for side in self.coding.T
        ]

    def _strengths(self) -> np.ndarray:
        """Roughly each term's squared z-score."""
        return (self.coefficients**2 * self.information).sum(axis=1)[1:]

    def _step(self) -> float:
        """One Newton step. Returns how far the scores moved."""
        gradient, curvature = self._working()
        root = np.sqrt(curvature)
        target = root * (self.scores - self.level) + gradient / root
        size, sides = self.design.shape[1], len(self.coding)
        gram, moment = np.zeros((sides * size, sides * size)), np.zeros(sides * size)
        for code, rows in zip(self.coding, self.rows, strict=True):
            own_gram, own_moment = np.zeros((size, size)), np.zeros(size)
            for block in np.split(rows, range(_BLOCK, len(rows), _BLOCK)):
                scaled = self.design.take(block, axis=0)
                scaled *= root[block, None].astype(np.float32)
                own_gram += scaled.T @ scaled
                own_moment += target[block].astype(np.float32) @ scaled
            gram += np.kron(np.outer(code, code), own_gram)
            moment += np.kron(code, own_moment)

        # The sandwich variance, since weights here need not be inverse variances.
        noise = gradient @ gradient / curvature.sum() + 1e-300
        spread = noise / (np.mean(gradient**2 / curvature) + 1e-300)
        solved = adaptive_ridge.solve(gram, moment, target @ target, len(target), spread, self._prior())
        self.information = np.diag(gram).reshape(sides, size).T / max(noise, 1e-30)
        return self._move_to(solved.reshape(sides, size).T, curvature)

    def _prior(self) -> adaptive_ridge.Prior:
        groups, families, sides = np.array(self.groups), np.array(self.families), range(len(self.coding))
        return adaptive_ridge.Prior(
            np.concatenate([np.where(groups < 0, -1, groups + side * len(families)) for side in sides]),
            np.concatenate([families + side * len(_FAMILIES) for side in sides]),
            np.tile(self.screened_out, len(sides)),
        )

    def _move_to(self, coefficients: np.ndarray, curvature: np.ndarray) -> float:
        task = self.task
        change = (
            task.own(self.design @ (coefficients @ self.coding.T).astype(np.float32))
            + self.level
            - self.scores
        )
        length = 1.0
        if task.link != "identity":
            # Newton's step can overshoot far from the answer, so it is halved until the fit is no worse.
            allowed = 1.02 * self._deviance(self.scores)
            while length > 0.02 and self._deviance(self.scores + length * change) > allowed:
                length /= 2
        self.coefficients += length * (coefficients - self.coefficients)
        self.scores = self.scores + length * change
        if task.link == "log":
            self.power = _variance_power(task.target, to_mean(self.scores, "log", self.ceiling))
        return float(np.sqrt(np.average(change**2, weights=curvature)))

    def _deviance(self, scores: np.ndarray) -> float:
        task = self.task
        mean = to_mean(scores, task.link, self.ceiling)
        if task.link == "logit":
            return -task.weights @ np.log(np.where(task.target > 0, mean, 1 - mean))
        return task.weights @ (task.target * np.log((task.target + 1e-12) / mean) - task.target + mean)


def _variance_power(target: np.ndarray, mean: np.ndarray) -> float:
    """Whether the variance grows like the mean, as a count's does, or like its square, as spending's does."""
    squares, logs = (target - mean) ** 2, np.log(mean + 0.05 * mean.mean())
    return min(
        (1.0, 1.5, 2.0),
        key=lambda power: np.log(np.mean(squares * np.exp(-power * logs)) + 1e-300) + power * logs.mean(),
    )
