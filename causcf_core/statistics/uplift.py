"""Uplift@N, its SNIPS form and Precision@N for each user: Equation 16 of the CausCF paper."""

from typing import NamedTuple

import numpy as np

from causcf_core.statistics.weights import ratio


class UserScores(NamedTuple):
    """Each is [users]. The uplifts are NaN for a user who saw all of their pairs or none."""

    uplift: np.ndarray
    snips: np.ndarray
    precision: np.ndarray


def item_ranks(
    user: np.ndarray, item: np.ndarray, score: np.ndarray, share: np.ndarray | None = None
) -> np.ndarray:
    """For each pair, its item's place among the user's distinct items by mean score, from 0 for the best.

    Ties go to the lower item number. Keeping the order served would lend a flat model the ranker's knowledge.
    With `share`, an item whose pairs' shares add up to less than 1 takes only that much of a place.
    """
    items = int(item.max()) + 1
    keys, entry = np.unique(user.astype(np.int64) * items + item, return_inverse=True)
    owner = keys // items
    order = np.lexsort((-np.bincount(entry, score) / np.bincount(entry), owner))
    size = np.ones(len(order)) if share is None else np.minimum(np.bincount(entry, share), 1)[order]
    above, ranks = np.cumsum(size) - size, np.empty(len(order))
    ranks[order] = (above - above[np.searchsorted(owner, owner)]).round(6)
    return ranks[entry]


def user_scores(
    user: np.ndarray,
    level: np.ndarray,
    bought: np.ndarray,
    weight: np.ndarray,
    share: np.ndarray | None = None,
) -> UserScores:
    """Over the pairs given. Users are numbered from 0, and `weight` is the inverse propensity.

    `bought` may hold amounts. The uplifts compare level 1 with the control. A pair counts for its `share`.
    """
    arms = max(2, int(level.max()) + 1)
    cell, cells = arms * user + level, arms * (int(user.max()) + 1)
    counted = 1 if share is None else share
    pairs, purchases, amounts, weights, weighted = (
        np.bincount(cell, term, cells).reshape(-1, arms)
        for term in (share, counted * (bought > 0), counted * bought, weight, weight * bought)
    )
    return UserScores(
        uplift=arm_difference(amounts, pairs),
        snips=arm_difference(weighted, weights),
        precision=ratio(purchases.sum(axis=1), pairs.sum(axis=1)),
    )


def arm_difference(totals: np.ndarray, counts: np.ndarray, level: int = 1) -> np.ndarray:
    """The mean of pairs at a level less that of controls, from sums whose last axis is the levels."""
    means = ratio(totals, counts)
    return means[..., level] - means[..., 0]
