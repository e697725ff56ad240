"""How noisy each person's outcome is. Learners trust quiet people more, and a wild outcome less."""

import numpy as np
from scipy import special

from causcf.split_treatment.models.base import Task
from causcf.split_treatment.models.model import whole
from causcf.split_treatment.models.smooth import fit_linear
from causcf.split_treatment.sample import Kind, Sample, own_arm, thin

_MOST_ROWS = 40_000
_CUTS = 1.0, 1.4, 2.0, 3.0  # standard deviations
_FAR = 10.0


def fence(outcome: np.ndarray) -> np.ndarray:
    """Pulls in only what lies far beyond everything else, so that one mistyped value sinks no model."""
    low, middle, high = np.quantile(outcome, [0.005, 0.5, 0.995])
    reach = 4 * max(high - middle, middle - low)
    return (
        outcome.clip(low - reach, high + reach)
        if reach and len(np.unique(outcome[:100_000])) > 2
        else outcome
    )


def precision(sample: Sample, random: np.random.Generator) -> np.ndarray:
    """From a log-linear model of the squared residuals, in the covariates and the expected outcome."""
    squares = (sample.outcome - own_arm(sample.treated, sample.expected)) ** 2
    if sample.kind != "binary":
        squares = np.minimum(squares, np.quantile(squares, 0.995))
    if not squares.mean() > 1e-12:
        return np.ones(len(squares))
    standing = special.ndtri((sample.expected.sum(axis=1).argsort().argsort() + 0.5) / len(squares))
    x = np.column_stack([sample.x, standing.astype(np.float32), (standing**2 - 1).astype(np.float32) / 2])
    rows = thin(sample.treated, _MOST_ROWS, random)
    task = Task(x[rows], squares[rows] / squares.mean(), np.ones(len(rows)), sample.treated[rows], "log")
    by_arm = whole(task, fit_linear(task)).predict(x)
    # A comparison's noise comes mostly from the arm that is rare for such a person.
    variance = sample.propensity * by_arm[:, 0] + (1 - sample.propensity) * by_arm[:, 1]
    inverse = 1 / (variance + 0.15 * np.median(variance))
    return inverse / inverse.mean()


def tame(residual: np.ndarray, precision: np.ndarray, kind: Kind) -> np.ndarray:
    """Huber's clipping, at the cut that estimates a mean best.

    Clipping a skewed residual would move its mean, so there only the far tail is cut.
    """
    standard = residual * np.sqrt(precision)
    size = np.sqrt(np.mean(np.minimum(standard**2, np.quantile(standard**2, 0.995))))
    if kind == "binary" or not size:
        return residual

    def variance(cut: float) -> float:
        return np.mean(standard.clip(-cut, cut) ** 2) / max(np.mean(np.abs(standard) < cut), 1e-9) ** 2

    low, middle, high = np.quantile(standard, [0.02, 0.5, 0.98])
    is_even = (
        0.75 * (middle - low) < high - middle < (middle - low) / 0.75
        and abs(middle - standard.mean()) < 0.08 * size
    )
    cut, best = _FAR * standard.std(), min((size * cut for cut in _CUTS), key=variance)
    if is_even and variance(best) < 0.85 * variance(cut):
        cut = best
    return standard.clip(-cut, cut) / np.mean(np.abs(standard) <= cut).clip(0.5) / np.sqrt(precision)
