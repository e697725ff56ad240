"""Judging and blending predictions by their weighted squared error on people that they did not see."""

import numpy as np
from scipy import optimize

_DRAWS = 40


def blend_weights(
    predictions: np.ndarray, target: np.ndarray, weights: np.ndarray, caution: float = 0.0
) -> np.ndarray:
    """Shares, none negative and adding to 1, for the columns of `predictions`, [people, models].

    The best shares are averaged over draws of the error's sampling noise, so a near tie is split rather than
    decided by chance. `caution` moves the criterion from the blend's error towards its members' mean error
    (Q-aggregation), which keeps a poor model from being added to cancel noise.
    """
    centre = predictions.mean(axis=1)
    apart, missed = predictions - centre[:, None], target - centre
    weighted = apart * weights[:, None]
    gram, moment = weighted.T @ apart, weighted.T @ missed
    size = np.trace(gram)
    if not size > 0:
        return np.full(len(gram), 1 / len(gram))
    best = _on_simplex(gram / size, moment[None] / size)
    scores = weighted * (missed - apart @ best)[:, None]
    values, vectors = np.linalg.eigh(scores.T @ scores)
    root = (vectors * np.sqrt(values.clip(0))) @ vectors.T
    noise = np.random.default_rng(0).standard_normal((_DRAWS // 2, len(gram))) @ root
    moments = moment - caution * np.diag(gram) / 2 + np.concatenate([noise, -noise])
    return _on_simplex((1 - caution) * gram / size, moments / size)


def _on_simplex(gram: np.ndarray, moments: np.ndarray) -> np.ndarray:
    """The mean, over the rows `m` of `moments`, of the shares that minimise `s'Gs - 2 m's`."""
    # A stiff penalty holds the sum at 1.
    stiffness = 1e3 * max(1, np.abs(moments).max())
    lower = np.linalg.cholesky(gram + stiffness + 1e-11 * stiffness * np.eye(len(gram)))
    targets = np.linalg.solve(lower, (moments + stiffness).T).T
    shares = np.mean([optimize.nnls(lower.T, target, maxiter=1000)[0] for target in targets], axis=0)
    return shares / shares.sum()


def z_score(terms: np.ndarray) -> float:
    """How many standard errors the mean of independent `terms` lies above zero."""
    spread = terms.std() * np.sqrt(len(terms))
    return float(terms.sum() / spread) if spread > 0 else 0.0
