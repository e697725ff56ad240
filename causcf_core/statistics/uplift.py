"""Uplift@N, its SNIPS form and Precision@N for each user: Equation 16 of the CausCF paper."""

from typing import NamedTuple

import numpy as np

from causcf_core.statistics.weights import ratio


class UserScores(NamedTuple):
    """Each is [users]. The uplifts are NaN for a user who saw all of their pairs or none."""

    uplift: np.ndarray
    snips: np.ndarray
    precision: np.ndarray


def item_ranks(user: np.ndarray, item: np.ndarray, score: np.ndarray) -> np.ndarray:
    """For each pair, its item's place among the user's distinct items by mean score, from 0 for the best.

    Ties go to the lower item number. Keeping the order served would lend a flat model the ranker's knowledge.
    """
    items = int(item.max()) + 1
    keys, entry = np.unique(user.astype(np.int64) * items + item, return_inverse=True)
    owner = keys // items
    order = np.lexsort((-np.bincount(entry, score) / np.bincount(entry), owner))
    ranks = np.empty_like(order)
    ranks[order] = np.arange(len(order)) - np.searchsorted(owner, owner)
    return ranks[entry]


def user_scores(user: np.ndarray, seen: np.ndarray, bought: np.ndarray, weight: np.ndarray) -> UserScores:
    """Over the pairs given. Users are numbered from 0, and `weight` is the inverse propensity."""
    cell, cells = 2 * user + seen, 2 * (int(user.max()) + 1)
    pairs, purchases, weights, weighted = (
        np.bincount(cell, term, cells).reshape(-1, 2) for term in (None, bought, weight, weight * bought)
    )
    return UserScores(
        uplift=arm_difference(purchases, pairs),
        snips=arm_difference(weighted, weights),
        precision=ratio(purchases.sum(axis=1), pairs.sum(axis=1)),
    )


def arm_difference(totals: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The mean of seen pairs less that of unseen ones, from sums whose last axis is unseen then seen."""
    means = ratio(totals, counts)
    return means[..., 1] - means[..., 0]
