"""Which purchases fall in the window of each served pair, and how likely those of other sessions are to."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from causcf.datasets.feed.settings import DAY
from causcf_core.spans import spread_spans


@dataclass(frozen=True)
class Purchases:
    user: np.ndarray
    item: np.ndarray
    time: np.ndarray
    quantity: np.ndarray | None = None  # both only if one of them is the outcome
    amount: np.ndarray | None = None


class PairIndex:
    """The served pairs in order of user, item and time, so that repeats of a pair are neighbours."""

    def __init__(self, user: np.ndarray, time: np.ndarray, item: np.ndarray, items: int) -> None:
        self._shape, self._items = item.shape, items
        key = (user[:, None] * items + item).ravel()
        self._order = np.argsort(key, kind="stable")
        self._key = key[self._order]
        self._time = time[self._order // item.shape[1]]

    def chance_of_no_other_purchase(self, after: np.ndarray, before: np.ndarray) -> np.ndarray:
        """That no purchase arising from another session falls in each pair's window."""
        none = np.ones(after.size, np.float32)
        for pair, chance in self._other_chances(after, before):
            none[pair] *= 1 - chance
        return none.reshape(self._shape)

    def expected_other_purchases(self, after: np.ndarray, before: np.ndarray) -> np.ndarray:
        expected = np.zeros(after.size)
        for pair, chance in self._other_chances(after, before):
            expected[pair] += chance
        return expected.reshape(self._shape)

    def _other_chances(
        self, after: np.ndarray, before: np.ndarray
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        first, lag = np.flatnonzero(self._key[1:] == self._key[:-1]), 1
        while len(first):
            gap = (self._time[first + lag] - self._time[first]) / DAY
            earlier, later = self._order[first], self._order[first + lag]
            shared = np.maximum(1 - gap, 0)
            yield later, shared * after.take(earlier)
            yield earlier, shared * after.take(later)
            yield earlier, np.maximum(1 - np.abs(gap - 1), 0) * before.take(later)
            lag += 1
            first = first[(gap < 2) & (first + lag < after.size)]
            first = first[self._key[first + lag] == self._key[first]]

    def bought_after_and_before(self, purchases: Purchases) -> tuple[np.ndarray, np.ndarray]:
        _, pair, days_later = self._match(purchases)
        after, before = np.zeros((2, len(self._key)), bool)
        after[pair[days_later == 0]] = True
        before[pair[days_later == -1]] = True
        return after.reshape(self._shape), before.reshape(self._shape)

    def total_after(self, purchases: Purchases, values: np.ndarray) -> np.ndarray:
        purchase, pair, days_later = self._match(purchases)
        return np.bincount(pair, values[purchase] * (days_later == 0), len(self._key)).reshape(self._shape)

    def _match(self, purchases: Purchases) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each purchase with each pair of its user and item, and how many windows after that pair it came."""
        key = purchases.user * self._items + purchases.item
        purchase, at = spread_spans(np.searchsorted(self._key, key), np.searchsorted(self._key, key, "right"))
        return purchase, self._order[at], (purchases.time[purchase] - self._time[at]) // DAY
