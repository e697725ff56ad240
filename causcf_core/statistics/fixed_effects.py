"""Regression of buying on being seen, with a term for each session and a curve over positions."""

import numpy as np
from scipy import sparse

from causcf_core.statistics.jackknife import GROUPS
from causcf_core.statistics.weights import ratio


def within_products(
    group: np.ndarray,
    session: np.ndarray,
    position: np.ndarray,
    seen: np.ndarray,
    bought: np.ndarray,
    knots: np.ndarray,
) -> np.ndarray:
    """Cross-products of (position terms, seen, bought) less their session means: [groups, k, k].

    The curve is straight between `knots`, so a knot at every position gives each its own term.
    """
    width, pairs = len(knots) + 2, np.arange(len(session))
    at = np.interp(position, knots, np.arange(len(knots)))
    below = at.astype(int)
    columns = np.stack(np.broadcast_arrays(below, np.ceil(at).astype(int), width - 2, width - 1))
    values = np.stack([1 - (at - below), at - below, seen, bought])
    # Each group has its own columns, so one product holds every group's block.
    design = sparse.csr_array(
        (values.ravel(), (np.tile(pairs, 4), (columns + group * width).ravel())),
        shape=(len(pairs), GROUPS * width),
    )
    sizes = np.bincount(session, minlength=1)
    totals = sparse.csr_array((sizes[session] ** -0.5, (session, pairs)), (len(sizes), len(pairs))) @ design
    products = (design.T @ design - totals.T @ totals).tocoo()
    blocks = np.zeros((GROUPS, width, width))
    blocks[products.row // width, products.row % width, products.col % width] = products.data
    return blocks


def fixed_effects(products: np.ndarray) -> np.ndarray:
    """The coefficient of being seen for each of [n, k, k] products; NaN if position alone decides it."""
    positions, cross, own = products[:, :-2, :-2], products[:, :-2, -2:], products[:, -2:, -2:]
    # Session means absorb a constant, so the position terms are singular without a small ridge.
    ridge = 1e-10 * (1 + np.abs(products).max()) * np.eye(positions.shape[1])
    left = own - cross.mT @ np.linalg.solve(positions + ridge, cross)
    return ratio(left[:, 0, 1], np.where(left[:, 0, 0] > 1e-6 * own[:, 0, 0], left[:, 0, 0], 0))
