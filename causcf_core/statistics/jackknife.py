"""Errors clustered by user, from sums kept for a fixed number of groups of users.

A statistic is computed once on all groups and once with each group left out. An array of such *replicates*
has that as its first axis: row 0 is the estimate itself. Arithmetic on replicates gives the replicates of the
result, so a difference or a slope across estimates gets its error with no further formula.
"""

import zlib
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from scipy import special

from causcf_core.statistics.weights import ratio

GROUPS = 50


@dataclass(frozen=True)
class Estimate:
    value: float
    error: float  # standard error
    low: float  # 95% interval
    high: float


def user_groups(user_ids: Iterable[str]) -> np.ndarray:
    """Each user's group, the same in every process, shard and split."""
    return np.fromiter((zlib.crc32(user.encode()) % GROUPS for user in user_ids), np.int64)


def leave_groups_out(sums: np.ndarray) -> np.ndarray:
    """From sums by group, [groups, ...], to their replicates, [1 + groups, ...]."""
    total = sums.sum(axis=0, keepdims=True)
    return np.concatenate([total, total - sums])


def covariance(replicates: np.ndarray) -> np.ndarray:
    """[k, k], from the replicates of k estimates, [1 + groups, k]."""
    deviations = replicates[1:] - replicates[1:].mean(axis=0)
    return deviations.T @ deviations * (1 - 1 / len(deviations))


def critical_value(tail: float, groups: int = GROUPS) -> float:
    """How many standard errors an estimate exceeds its mean by, with probability `tail`."""
    return float(special.stdtrit(groups - 1, 1 - tail))


def summarize(replicates: np.ndarray) -> Estimate | None:
    """`None` if any replicate is undefined, since the estimate then rests on a single group."""
    if not np.isfinite(replicates).all():
        return None
    value, error = float(replicates[0]), float(covariance(replicates[:, None])[0, 0] ** 0.5)
    reach = critical_value(0.025, len(replicates) - 1) * error
    return Estimate(value, error, value - reach, value + reach)


def slope(replicates: np.ndarray, against: np.ndarray) -> np.ndarray:
    """Replicates of the trend across k estimates, [1 + groups, k], weighted by their precision.

    `against` is [k], or replicates itself. Undefined estimates are left out; all NaN if under two remain.
    """
    against = np.broadcast_to(against, replicates.shape)
    usable = np.isfinite(replicates + against).all(axis=0)
    if usable.sum() < 2:
        return np.full(len(replicates), np.nan)
    values, against = replicates[:, usable], against[:, usable]
    weights = ratio(np.ones(1), np.diag(covariance(values)), 0)
    centred = against - ratio(against @ weights, weights.sum())[:, None]
    return ratio((centred * values) @ weights, centred**2 @ weights)
