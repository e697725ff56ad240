"""The `snips` competitor: self-normalised inverse propensity weights, from cross-fitted boosted trees.

Like the networks, the trees see the features and the item's id. They are fitted to a sample of bounded size,
which keeps purchases and other pairs at rates of their own, with weights that undo both.
"""

from typing import NamedTuple

import lightgbm
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from causcf.evaluation.design import Design, Scored
from causcf_core.records.manifest import Features, Shard
from causcf_core.statistics.jackknife import GROUPS, leave_groups_out
from causcf_core.statistics.propensity import relative_clips
from causcf_core.statistics.uplift import arm_difference

_ROWS_PER_OUTCOME = 250_000  # for each period
_TREES = {
    "objective": "binary",
    "learning_rate": 0.15,
    "min_data_in_leaf": 100,
    "max_bin": 63,
    "cat_smooth": 50,
}
_QUIET = {"verbose": -1, "deterministic": True, "force_col_wise": True}
_MOST_ROUNDS, _PATIENCE = 150, 5


class Rows(NamedTuple):
    features: np.ndarray
    level: np.ndarray
    outcome: np.ndarray
    stands_for: np.ndarray
    group: np.ndarray
    period: np.ndarray


class SnipsSample:
    def __init__(self, design: Design, periods: list[list[Shard]]) -> None:
        self._design, self._parts = design, list[Rows]()
        self._random = np.random.default_rng(0)
        sizes = [
            [sum(s.pairs - s.purchased for s in part), sum(s.purchased for s in part)] for part in periods
        ]
        self._keep = np.minimum(_ROWS_PER_OUTCOME / np.maximum(sizes, 1), 1)  # [periods, bought or not]
        self._items = np.column_stack(
            [
                _matrix(design.items.features, design.manifest.item_features, len(design.items)),
                design.item_of_row,
            ]
        ).astype(np.float32)

    def add(self, scored: Scored, period: int) -> None:
        sessions = scored.sessions
        chance = self._keep[period, sessions.outcome]
        kept = np.flatnonzero(self._random.random(len(chance)) < chance)
        users = _matrix(sessions.user_features, self._design.manifest.user_features, len(sessions))
        self._parts.append(
            Rows(
                np.column_stack([users[scored.session[kept]], self._items[sessions.item_row[kept]]]),
                sessions.treatment[kept],
                sessions.value[kept],
                scored.weigh(1 / chance)[kept],
                scored.group[kept],
                np.full(len(kept), period),
            )
        )

    def effects(self) -> np.ndarray:
        """[periods, 1 + groups]: replicates of the first level's effect."""
        rows, periods = Rows(*map(np.concatenate, zip(*self._parts, strict=True))), len(self._keep)
        first = self._propensity(rows, 1)
        control = 1 - first if len(self._design.manifest.levels) == 2 else self._propensity(rows, 0)
        arm = np.minimum(rows.level, 2)
        least = relative_clips(np.bincount(arm, rows.stands_for, 3)[None])[arm]
        weight = rows.stands_for / np.maximum(np.where(arm, first, control), least)
        cell, shape = (rows.group * periods + rows.period) * 3 + arm, (GROUPS, periods, 3)
        totals, weights = (
            leave_groups_out(np.bincount(cell, term, np.prod(shape)).reshape(shape))
            for term in (weight * rows.outcome, weight)
        )
        return arm_difference(totals, weights).T

    def _propensity(self, rows: Rows, level: int) -> np.ndarray:
        """Each half of the users is predicted from the other half's training days."""
        label, manifest = rows.level == level, self._design.manifest
        is_code = [*_is_code(manifest.user_features), *_is_code(manifest.item_features), True]
        chances = np.full(len(label), np.average(label, weights=rows.stands_for))

        def data(chosen: np.ndarray, like: lightgbm.Dataset | None = None) -> lightgbm.Dataset:
            weight = rows.stands_for[chosen] / rows.stands_for.mean()
            codes = np.flatnonzero(is_code).tolist()
            return lightgbm.Dataset(
                rows.features[chosen], label[chosen], like, weight=weight, categorical_feature=codes
            )

        for half in 0, 1:
            others = (rows.group % 2 != half) & (rows.period == 0)
            judging = others & (rows.group < GROUPS // 5)
            if judging.any() and (others & ~judging).any():
                fitting = data(others & ~judging)
                stop = lightgbm.early_stopping(_PATIENCE, verbose=False)
                trees = lightgbm.train(
                    _TREES | _QUIET, fitting, _MOST_ROUNDS, [data(judging, fitting)], callbacks=[stop]
                )
                chances[rows.group % 2 == half] = trees.predict(rows.features[rows.group % 2 == half])
        return chances


def _is_code(features: Features) -> list[bool]:
    return [False] * len(features.numbers) + [True] * (len(features.categories) + len(features.lists))


def _matrix(table: pa.Table, features: Features, rows: int) -> np.ndarray:
    """A list stands for its first value. What is missing or rare is NaN."""
    columns = [table[feature.name] for feature in features.numbers]
    for feature in *features.categories, *features.lists:
        values = table[feature.name]
        if feature in features.lists:
            values = pc.list_element(pc.list_slice(values, 0, 1, return_fixed_size_list=True), 0)
        columns.append(pc.index_in(values, pa.array(feature.vocabulary, pa.string())))
    return np.array([column.to_numpy() for column in columns], np.float32).reshape(-1, rows).T
