"""Ridge regression that learns a penalty for each group of columns, from the normal equations alone.

Each group's coefficients share a prior variance. The groups of one *family* draw theirs from a distribution
that is itself estimated (empirical Bayes), so a family acts like a lasso where few of its groups matter and
like a ridge where many do, with nothing to cross-validate.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack

_SCALES = np.append(1e-3, 4.0 ** np.arange(14))  # prior variances, in units of a mean's sampling variance
_PRIOR_COUNTS = np.append(1.0, np.full(14, 0.07))
_ROUNDS = 7
_JITTER = 2e-5  # covers the rounding of sums that were taken in single precision


@dataclass(frozen=True)
class Prior:
    groups: np.ndarray  # [columns]: numbered from 0, or -1 for a column with no penalty
    families: np.ndarray  # [groups]: numbered from 0
    screened_out: np.ndarray  # [families]: groups that were left out for showing nothing


def solve(
    gram: np.ndarray, moment: np.ndarray, total: float, rows: int, spread: float, prior: Prior
) -> np.ndarray:
    """Coefficients from `X'WX`, `X'Wy` and `y'Wy`. The noise variance is `spread` times mean `w r^2`."""
    free = prior.groups < 0
    cross = np.column_stack([gram[free][:, ~free], moment[free]])
    through_free = np.linalg.pinv(gram[np.ix_(free, free)], hermitian=True) @ cross
    removed = cross.T @ through_free
    inner = gram[np.ix_(~free, ~free)] - removed[:-1, :-1]
    inner[np.diag_indices_from(inner)] += _JITTER * np.diag(gram)[~free] + 1e-12 * gram.max()
    left = total - removed[-1, -1]

    coefficients = np.zeros(len(gram))
    if len(inner) and left > 1e-12 * total:
        projected = moment[~free] - removed[:-1, -1]
        coefficients[~free] = _shrink(inner, projected, left, rows, spread, gram[free, free].max(), prior)
    coefficients[free] = through_free[:, -1] - through_free[:, :-1] @ coefficients[~free]
    return coefficients


def _shrink(
    gram: np.ndarray, moment: np.ndarray, total: float, rows: int, spread: float, weight: float, prior: Prior
) -> np.ndarray:
    groups = prior.groups[prior.groups >= 0]
    in_group = np.equal.outer(np.arange(len(prior.families)), groups).astype(float)
    in_family = np.equal.outer(np.arange(len(prior.screened_out)), prior.families).astype(float)
    counts = _PRIOR_COUNTS + np.outer(prior.screened_out, _SCALES[0] == _SCALES)
    shares, scales = counts, _SCALES / weight

    # Variances are relative to the noise's, which is estimated along the way.
    noise = spread * total / rows
    variances = 10 / weight + np.minimum(moment**2 / np.diag(gram) ** 2 / noise, 0.02)
    for _ in range(_ROUNDS):
        coefficients, unexplained = _posterior(gram, moment, variances)
        residual = max(total - 2 * coefficients @ moment + coefficients @ gram @ coefficients, 1e-6 * total)
        noise = spread * residual / max(rows - (1 - unexplained).sum(), 0.1 * rows)

        # What the data say of each coefficient when its own prior is set aside.
        information = np.maximum(1 / unexplained - 1, 1e-12) / variances
        score = coefficients / (unexplained * variances)
        signal = np.outer(information, scales)
        fit = score[:, None] ** 2 / noise * scales / (1 + signal) - np.log1p(signal)
        evidence = in_group @ fit / 2
        evidence = np.exp(evidence - evidence.max(axis=1, keepdims=True))
        for _ in range(4):
            belief = evidence * shares[prior.families]
            belief /= belief.sum(axis=1, keepdims=True)
            shares = counts + in_family @ belief

        # The one variance that shrinks as the mixture does. It falls slowly, or twins would both leave.
        kept = belief[groups] / (1 + signal)
        wanted = kept @ scales / kept.sum(axis=1)
        variances = np.maximum(wanted, wanted**0.7 * variances**0.3)
    return _posterior(gram, moment, variances)[0]


def _posterior(gram: np.ndarray, moment: np.ndarray, variances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each coefficient's mean, and the share of its prior variance that is left."""
    root = np.sqrt(variances)
    system = gram * root * root[:, None]
    system[np.diag_indices_from(system)] += 1
    inverse, _ = lapack.dtrtri(np.linalg.cholesky(system).T, overwrite_c=True)
    return root * (inverse @ (root * moment @ inverse)), np.einsum("ij,ij->i", inverse, inverse)
