"""Weights that undo who chose a treatment, and the average effect that needs only one of two models right."""

import numpy as np

from causcf_core.statistics.instrumental import normal_estimate
from causcf_core.statistics.jackknife import Estimate


def propensity_bounds(treated: np.ndarray) -> tuple[float, float]:
    """Where to clip. An arm's largest stabilised weight grows with its size, from 10 to 100."""
    share = float(treated.mean())
    untreated_cap, treated_cap = (np.sqrt(len(treated) * np.array([1 - share, share])) / 2).clip(10, 100)
    return share / treated_cap, 1 - (1 - share) / untreated_cap


def stabilised_weights(treated: np.ndarray, propensity: np.ndarray) -> np.ndarray:
    """`P(a) / P(a | x)` for each person's own arm, with the propensity clipped."""
    share, clipped = treated.mean(), propensity.clip(*propensity_bounds(treated))
    return np.where(treated, share / clipped, (1 - share) / (1 - clipped))


def effective_size(weights: np.ndarray) -> float:
    """How many equally weighted people would give a mean as precise (Kish)."""
    return float(weights.sum() ** 2 / (weights @ weights))


def shared_mass(treated: np.ndarray, propensity: np.ndarray) -> float:
    """The area that the arms' distributions of the propensity have in common: 1 if alike, 0 if apart."""
    above = propensity > treated.mean()
    return float(min(above[treated == 0].mean() + 1 - above[treated == 1].mean(), 1))


def average_effect(
    treated: np.ndarray, outcome: np.ndarray, propensity: np.ndarray, expected: np.ndarray
) -> Estimate:
    """Augmented inverse weighting, normalised in each arm. `expected` is [people, untreated then treated]."""
    weights = stabilised_weights(treated, propensity)
    influence = expected[:, 1] - expected[:, 0]
    value = influence.mean()
    influence = influence - value
    for arm, sign in (0, -1), (1, 1):
        own = weights * (treated == arm)
        own /= own.mean()
        residual = outcome - expected[:, arm]
        correction = (own * residual).mean()
        value += sign * correction
        influence += sign * own * (residual - correction)
    return normal_estimate(value, influence.std() / np.sqrt(len(outcome)))
