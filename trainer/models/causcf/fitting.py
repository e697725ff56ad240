"""Exact fits of a few coefficients, with everything else held still."""

from collections.abc import Callable

import numpy as np

Predict = Callable[[np.ndarray], np.ndarray]  # from coefficients

_NUDGE = 1e-3
_MAX_ROUNDS = 30
_NEAR_ENOUGH = 0.1  # squared length of the last step, in standard errors


def most_probable(
    predict: Predict, outcome: np.ndarray, weight: np.ndarray, start: np.ndarray, spreads: np.ndarray
) -> np.ndarray:
    """By Fisher scoring, where `predict` gives the chance of each outcome.

    Each coefficient has a Gaussian prior around `start`. One whose spread is zero stays there.
    """
    directions = np.diag(spreads)[spreads > 0]

    def chances(distance: np.ndarray) -> np.ndarray:
        return predict(start + distance @ directions).astype(np.float64).clip(1e-9, 1 - 1e-6).ravel()

    def loss(distance: np.ndarray, chance: np.ndarray) -> float:
        return distance @ distance / 2 - weight @ (
            outcome * np.log(chance) + (1 - outcome) * np.log1p(-chance)
        )

    outcome, weight = (values.ravel() for values in np.broadcast_arrays(outcome, weight))
    distance = np.zeros(len(directions))
    chance = chances(distance)
    for _ in range(_MAX_ROUNDS):
        slopes = _slopes(chances, distance, chance, _NUDGE / spreads[spreads > 0])
        weighted = slopes * (weight / (chance * (1 - chance)))
        gradient = weighted @ (outcome - chance) - distance
        step = np.linalg.solve(weighted @ slopes.T + np.eye(len(distance)), gradient)
        before = loss(distance, chance)
        for trial in (distance + step / 2**halvings for halvings in range(8)):
            if loss(trial, chance := chances(trial)) < before:
                distance = trial
                break
        if distance is not trial or step @ gradient < _NEAR_ENOUGH:
            break
    return start + distance @ directions


def reach(predict: Predict, target: np.ndarray, start: np.ndarray, directions: np.ndarray) -> np.ndarray:
    """Moves along one direction for each target until `predict` gives them, by Newton's method."""

    def values(distance: np.ndarray) -> np.ndarray:
        return predict(start + distance @ directions)

    distance = np.zeros(len(directions))
    for _ in range(_MAX_ROUNDS):
        now = values(distance)
        step = np.linalg.lstsq(
            _slopes(values, distance, now, np.full(len(distance), _NUDGE)).T, target - now
        )[0]
        distance += step.clip(-0.5, 0.5)
        if np.abs(step).max() < _NUDGE:
            break
    return start + distance @ directions


def _slopes(function: Predict, at: np.ndarray, value: np.ndarray, nudges: np.ndarray) -> np.ndarray:
    return np.array([function(at + move) - value for move in np.diag(nudges)]) / nudges[:, None]
