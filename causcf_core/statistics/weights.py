"""Weights and averages that stay defined when a count is zero."""

import numpy as np


def ratio(top: np.ndarray, bottom: np.ndarray, otherwise: float = np.nan) -> np.ndarray:
    """`top / bottom`, or `otherwise` where `bottom` is not positive."""
    return np.where(bottom > 0, top / np.where(bottom > 0, bottom, 1), otherwise)


def slot_weights(just_missed: np.ndarray, seen: np.ndarray) -> np.ndarray:
    """Close to the number who left just before a slot, but less where few went on to see it."""
    return ratio(just_missed * seen, just_missed + seen, 0)
