"""The default estimate for each item, from a second pass over the records once the baseline is fitted.

An item's unseen pairs give its level against the baseline. Both arms are weighted to the slots of the overall
estimate, so the level is measured where it is used.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from causcf.evaluation.rdd_result import ItemEffect, finite
from causcf_core.margin.slots import Additive, Placed, add_cells
from causcf_core.records.items import MIN_PAIRS_PER_ARM, Items
from causcf_core.statistics.jackknife import Estimate, critical_value
from causcf_core.statistics.margin import Margin
from causcf_core.statistics.shrinkage import shrink
from causcf_core.statistics.weights import ratio

MAX_ITEMS = 3000
_PRIOR_PURCHASES = 3  # steadies the level that a sparse item's variance is computed from


@dataclass(frozen=True)
class StudiedItems:
    """The items that get a row of their own, most served first."""

    ids: list[str]
    of_row: np.ndarray  # for each row of `Items`, its place in `ids`, or -1

    @classmethod
    def choose(cls, items: Items) -> Self:
        served = np.bincount(items.item_of_row, items.treated + items.control)
        chosen = np.argsort(-served, kind="stable")[:MAX_ITEMS]
        place = np.full(len(served), -1)
        place[chosen] = np.arange(len(chosen))
        return cls(items.item_id.take(items.current_rows[chosen]).to_pylist(), place[items.item_of_row])


@dataclass(frozen=True)
class ItemSums(Additive):
    """Each is [items, unseen then seen]. All but the first five are weighted."""

    pairs: np.ndarray
    purchases: np.ndarray
    bought: np.ndarray  # their amount, or their number again
    squares: np.ndarray  # of each one's amount
    expected: np.ndarray  # by the baseline
    weight: np.ndarray
    outcome: np.ndarray
    baseline: np.ndarray
    squared_weight: np.ndarray
    squared_baseline: np.ndarray  # the baseline times the square of the weight

    @classmethod
    def empty(cls, items: int) -> Self:
        return cls(*np.zeros((10, items, 2)))

    def add(self, placed: Placed, item: np.ndarray, weights: np.ndarray, rates: np.ndarray) -> None:
        """`item` is each pair's row in these sums, or negative. The rest is from `pair_tables`."""
        kept = slice(None) if item.min() >= 0 else item >= 0
        seen, slot, outcome = (
            placed.sessions.treatment[kept],
            placed.slot[kept],
            placed.sessions.value[kept],
        )
        weight = weights[seen, slot]
        rate = rates[placed.ran_out[placed.session[kept]], placed.pair_depth[kept], slot]
        cell = 2 * item[kept] + seen
        add_cells(
            cell,
            (self.pairs, None),
            (self.expected, rate),
            (self.weight, weight),
            (self.baseline, weight * rate),
            (self.squared_weight, weight**2),
            (self.squared_baseline, weight**2 * rate),
        )
        bought = np.flatnonzero(outcome)
        amount = outcome[bought].astype(float)
        add_cells(
            cell[bought],
            (self.purchases, None),
            (self.bought, amount),
            (self.squares, amount**2),
            (self.outcome, weight[bought] * amount),
        )

    def typical_amounts(self, unit: float) -> np.ndarray:
        """[items]: each one's own `Manifest.typical_amount`, with that of all counting as one purchase."""
        count = self.purchases.sum(axis=1)
        return (count * ratio(self.squares.sum(axis=1), self.bought.sum(axis=1), 0) + unit) / (count + 1)

    def unshrunk(self, overall: float, unit: float = 1.0) -> tuple[np.ndarray, np.ndarray]:
        """Each item's effect and its variance; NaN for an item with too few pairs in an arm."""
        enough = self.pairs.min(axis=1, keepdims=True) >= MIN_PAIRS_PER_ARM
        weight = np.where(enough, self.weight, 0)
        rate, baseline = ratio(self.outcome, weight), ratio(self.baseline, weight)
        scale = ratio(baseline[:, 1], baseline[:, 0])

        # From expected purchases, as an item that happened to sell nothing would seem to be known exactly.
        lift = np.array([0, max(overall, 0)])
        expected = (self.expected + lift * self.pairs).sum(axis=1, keepdims=True)
        typical, bought = self.typical_amounts(unit)[:, None], self.bought.sum(axis=1, keepdims=True)
        level = (_PRIOR_PURCHASES * typical + bought) / (_PRIOR_PURCHASES * unit + expected)
        noise = typical * level * ratio(self.squared_baseline + lift * self.squared_weight, weight**2)
        return rate[:, 1] - scale * rate[:, 0], noise[:, 1] + scale**2 * noise[:, 0]

    def describe(
        self, ids: list[str], overall: Estimate, paper: np.ndarray, unit: float
    ) -> tuple[ItemEffect, ...]:
        raw, variance = self.unshrunk(overall.value, unit)
        effect, reach = np.full((2, len(ids)), np.nan)
        if (known := np.isfinite(raw) & (variance > 0)).any():
            # Effects on amounts are alike across items only in proportion to their prices.
            price = self.typical_amounts(unit)[known]
            price /= np.average(price, weights=self.weight[known, 1] + 1e-12)
            means, variances = shrink(raw[known] / price, variance[known] / price**2, overall.value)
            effect[known] = price * means
            reach[known] = price * critical_value(0.025) * np.sqrt(variances + overall.error**2)
        rates = ratio(self.bought, self.pairs)
        return tuple(
            ItemEffect(
                item_id=item_id,
                seen=int(self.pairs[row, 1]),
                unseen=int(self.pairs[row, 0]),
                naive_effect=finite(rates[row, 1] - rates[row, 0]),
                effect=finite(effect[row]),
                low=finite(effect[row] - reach[row]),
                high=finite(effect[row] + reach[row]),
                unshrunk_effect=finite(raw[row]),
                paper_effect=float(paper[row]) if np.isfinite(paper[row]) else "not estimable",
            )
            for row, item_id in enumerate(ids)
        )


def pair_tables(margin: Margin) -> tuple[np.ndarray, np.ndarray]:
    """A pair's weight, [seen, slots], and its baseline, [ran out, depths, slots]."""
    weights = ratio(margin.weights[0], np.stack([margin.unseen_pairs[0], margin.seen_pairs[0]]), 0)
    return weights, margin.baseline_rates(margin.scores.reshape(-1, 1))[0].reshape(*margin.scores.shape, -1)
