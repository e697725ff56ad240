"""Whether the users on the two sides of a leave position are alike, and Algorithm 1, which depends on it."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from causcf.evaluation.rdd_result import Balance
from causcf_core.margin.slots import Additive, Placed, Slots, add_at
from causcf_core.records.manifest import Features
from causcf_core.records.sessions import Sessions
from causcf_core.statistics.homogeneity import (
    chance_difference,
    gated_effects,
    moments,
    standardized_difference,
)

_VALUES_PER_FEATURE = 2
_ITEMS_AT_ONCE = 100


def feature_vectors(sessions: Sessions, features: Features) -> np.ndarray:
    """[sessions, k]: standardised numbers, and whether each other feature has its commonest values."""
    table, columns = sessions.user_features, []
    for number in features.numbers:
        values = table[number.name].to_numpy().astype(float)
        values = np.sign(values) * np.log1p(np.abs(values)) if number.log else values
        columns.append(np.nan_to_num((values - number.mean) / number.std, posinf=0, neginf=0))
    for feature in features.categories + features.lists:
        column, owner = table[feature.name].combine_chunks(), np.arange(len(sessions))
        if not pa.types.is_string(column.type):
            column, owner = column.flatten(), pc.list_parent_indices(column).to_numpy()
        for value in feature.vocabulary[:_VALUES_PER_FEATURE]:
            matches = pc.equal(column, value).fill_null(False).to_numpy(zero_copy_only=False)
            columns.append(np.bincount(owner[matches], minlength=len(sessions)) > 0)
    return np.array(columns, float).reshape(len(columns), len(sessions)).T


@dataclass(frozen=True)
class BalanceSums(Additive):
    slots: Slots
    leavers: np.ndarray  # [depths, moments]
    users: (
        np.ndarray
    )  # [items, last seen slot, seen then unseen, moments]; float32, as it is by far the largest
    bought: np.ndarray  # [items, last seen slot, seen then unseen]

    @classmethod
    def empty(cls, slots: Slots, items: int, dimensions: int) -> Self:
        cells, width = (items, len(slots), 2), 1 + 2 * dimensions
        return cls(slots, np.zeros((len(slots) + 1, width)), np.zeros((*cells, width), "f4"), np.zeros(cells))

    def add(self, placed: Placed, item: np.ndarray, vectors: np.ndarray) -> None:
        """`item` is each pair's row in these sums, or negative; `vectors` is [sessions, dimensions]."""
        described = moments(vectors)
        left = np.flatnonzero(placed.unseen_rows)
        _add_rows(self.leavers, placed.depth[left], left, described)
        near = placed.around_leave(1)
        near = near[item[near] >= 0]
        cell = item[near], (placed.depth[placed.session[near]] - 1).clip(0), placed.lag[near]
        add_at(self.bought, cell, placed.sessions.value[near])
        flat = np.ravel_multi_index(cell, self.bought.shape)
        _add_rows(self.users.reshape(-1, described.shape[1]), flat, placed.session[near], described)

    def paper_item_effects(self) -> np.ndarray:
        differences = np.empty(self.bought.shape[:2])
        for start in range(0, len(differences), _ITEMS_AT_ONCE):
            users = self.users[start : start + _ITEMS_AT_ONCE]
            differences[start : start + _ITEMS_AT_ONCE] = standardized_difference(
                users[:, :, 0], users[:, :, 1]
            )
        return gated_effects(self.users[..., 0].astype(float), self.bought, differences)

    def by_position(self) -> tuple[Balance, ...]:
        """Those who left at a slot against those who left just before it.

        Over all items, the paper's two sides are the same sessions and could not differ.
        """
        return self._describe(self.leavers[1:], self.leavers[:-1])

    def of_item(self, item: int) -> tuple[Balance, ...]:
        return self._describe(self.users[item, :, 0], self.users[item, :, 1])

    def _describe(self, saw: np.ndarray, missed: np.ndarray) -> tuple[Balance, ...]:
        columns = (
            self.slots.starts,
            standardized_difference(saw, missed),
            chance_difference(saw[:, 0], missed[:, 0]),
        )
        return tuple(
            Balance(position=position, difference=difference, by_chance=chance)
            for position, difference, chance in zip(*(column.tolist() for column in columns), strict=True)
            if np.isfinite(difference)
        )


def _add_rows(sums: np.ndarray, target: np.ndarray, source: np.ndarray, rows: np.ndarray) -> None:
    """`sums[target] += rows[source]`, counting repeats."""
    targets, index = np.unique(target, return_inverse=True)
    sums[targets] += (
        sparse.csr_array((np.ones(len(index)), (index, source)), (len(targets), len(rows))) @ rows
    )
