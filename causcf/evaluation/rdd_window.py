"""Sums around each leave position: the paper's estimate, fixed effects and the jump's profile."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from causcf_core.margin.slots import Additive, Placed, Slots, add_at
from causcf_core.statistics.fixed_effects import fixed_effects, within_products
from causcf_core.statistics.jackknife import GROUPS, leave_groups_out
from causcf_core.statistics.margin import Margin
from causcf_core.statistics.weights import ratio

LAGS = np.arange(-7, 9)  # 0 is the last seen row
FIXED_EFFECTS_ROWS = 3  # on each side
_LEAST_UNSEEN_SHARE = 0.02


@dataclass(frozen=True)
class Profile:
    """Sums by distance from the leave position, [replicates, lags]."""

    pairs: np.ndarray
    bought: np.ndarray
    expected: np.ndarray  # purchases, had none of the pairs been seen
    least_last_seen_excess: np.ndarray  # [replicates]: the effect that the last seen row should show
    row_spacing: float  # positions from one row to the next, at the leave position

    def excess(self, first: int, last: int) -> np.ndarray:
        """Replicates of the purchase rate above the baseline, over the lags from `first` to `last`."""
        chosen = np.isin(LAGS, range(first, last + 1))
        return ratio((self.bought - self.expected) @ chosen, self.pairs @ chosen)


@dataclass(frozen=True)
class WindowSums(Additive):
    slots: Slots
    pairs: np.ndarray  # [groups, lags, slots], of sessions that left something unseen
    bought: np.ndarray
    depths: np.ndarray  # [lags, slots]
    cutoffs: np.ndarray  # [groups, slots]: sessions with a row on each side, by the first unseen slot
    jumps: np.ndarray  # their purchase rate in the last seen row, less that in the first unseen one
    spacings: np.ndarray  # [slots]: the positions between those two rows
    products: np.ndarray  # for the fixed effects

    @classmethod
    def empty(cls, slots: Slots) -> Self:
        count = len(slots)
        return cls(
            slots,
            pairs=np.zeros((GROUPS, len(LAGS), count)),
            bought=np.zeros((GROUPS, len(LAGS), count)),
            depths=np.zeros((len(LAGS), count)),
            cutoffs=np.zeros((GROUPS, count)),
            jumps=np.zeros((GROUPS, count)),
            spacings=np.zeros(count),
            products=np.zeros((GROUPS, count + 2, count + 2)),
        )

    def add(self, placed: Placed) -> None:
        session, lag, outcome = placed.session, placed.lag, placed.sessions.value
        near = np.flatnonzero((lag >= LAGS[0]) & (lag <= LAGS[-1]) & (placed.unseen_rows > 0)[session])
        cell = placed.group[session[near]], lag[near] - LAGS[0], placed.slot[near]
        add_at(self.pairs, cell)
        add_at(self.bought, cell, outcome[near])
        add_at(self.depths, cell[1:], placed.pair_depth[near])

        near = placed.around_leave(1)
        _, first, row, size = np.unique(
            2 * session[near] + lag[near], return_index=True, return_inverse=True, return_counts=True
        )
        rates, missed = np.bincount(row, outcome[near]) / size, near[first[1::2]]
        cutoff = placed.group[session[missed]], placed.slot[missed]
        add_at(self.cutoffs, cutoff)
        add_at(self.jumps, cutoff, rates[::2] - rates[1::2])
        add_at(self.spacings, cutoff[1:], placed.position[missed] - placed.position[missed - 1])

        near = placed.around_leave(FIXED_EFFECTS_ROWS)
        owner = session[near]
        self.products[:] += within_products(
            placed.group[owner],
            owner,
            placed.position[near],
            lag[near] <= 0,
            outcome[near],
            self.slots.starts,
        )

    def paper_effect(self) -> np.ndarray:
        """Replicates of Equations 12 and 13 over all items."""
        return ratio(leave_groups_out(self.jumps.sum(axis=1)), leave_groups_out(self.cutoffs.sum(axis=1)))

    def fixed_effects(self) -> np.ndarray:
        return fixed_effects(leave_groups_out(self.products))

    def profile(self, margin: Margin) -> Profile:
        # A slot that nearly everyone sees has no baseline to set its purchases against.
        has_baseline = margin.unseen_pairs[0] > _LEAST_UNSEEN_SHARE * margin.seen_pairs[0]
        pairs = leave_groups_out(self.pairs * has_baseline)
        scores = np.interp(ratio(self.depths, pairs[0], 0), np.arange(len(self.slots) + 1), margin.scores[0])
        expected = pairs * margin.baseline_rates(scores)
        # Those who leave buy less than those who go on. If the effect scales with buying, theirs is smaller.
        last_pairs, last_expected = pairs[:, -LAGS[0]], expected[:, -LAGS[0]]
        scaled_pairs = np.minimum(ratio(last_expected, margin.unseen_rates, 0), last_pairs)
        return Profile(
            pairs=pairs.sum(axis=2),
            bought=leave_groups_out(self.bought @ has_baseline),
            expected=expected.sum(axis=2),
            least_last_seen_excess=ratio(
                (scaled_pairs * margin.slot_effects).sum(axis=1), last_pairs.sum(axis=1)
            ),
            row_spacing=float(ratio(self.spacings.sum(), self.cutoffs.sum(), 1)),
        )
