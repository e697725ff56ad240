"""Effects by every user and item column.

Pairs are summed once by session and once by item version. Columns then regroup those sums, so a further
column costs nothing per pair.
"""

import itertools
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, fields
from typing import Self

import numpy as np
import pyarrow as pa
from scipy import sparse

from causcf.evaluation.design import Design, Scored
from causcf.evaluation.levels import Level, Levels
from causcf.evaluation.metrics import Breakdown, Segment, Table
from causcf.evaluation.rdd_items import ItemSums, pair_tables
from causcf.evaluation.rdd_result import finite
from causcf_core.margin.slots import Additive, add_cells
from causcf_core.margin.sums import MIN_PURCHASES
from causcf_core.records.manifest import SPLITS
from causcf_core.records.sessions import Sessions
from causcf_core.statistics.jackknife import Estimate, critical_value, summarize
from causcf_core.statistics.uplift import arm_difference

_SAMPLE_SESSIONS = 20_000


@dataclass(frozen=True)
class Tallies(Additive):
    """Each is [units, levels], where a unit is a session, an item or a column's value."""

    rows: np.ndarray  # pairs in the records
    pairs: np.ndarray  # that they stand for
    purchases: np.ndarray
    bought: np.ndarray  # their amount, or their number again
    squares: np.ndarray  # of each one's amount
    effect: np.ndarray  # predicted
    margin: np.ndarray  # [units, the fields of `ItemSums`, 2]; no fields if there is no discontinuity

    @classmethod
    def empty(cls, units: int, design: Design) -> Self:
        margin = np.zeros((units, len(fields(ItemSums)) if design.margin else 0, 2))
        return cls(*np.zeros((6, units, len(design.terms.levels))), margin)  # type: ignore[call-arg]

    def add(self, scored: Scored, unit: np.ndarray, tables: tuple[np.ndarray, ...] | None) -> None:
        cell, amount = self.pairs.shape[1] * unit + scored.sessions.treatment, scored.amount
        add_cells(
            cell,
            (self.rows, None),
            (self.pairs, scored.sessions.weight),
            (self.effect, scored.weigh(scored.effect)),
        )
        add_cells(
            cell[scored.bought], (self.purchases, None), (self.bought, amount), (self.squares, amount**2)
        )
        if tables and scored.placed:
            self._item_sums().add(scored.placed, unit, *tables)

    def regroup(self, membership: sparse.coo_array) -> Self:
        """`membership` is [new units, units]."""
        return type(self)(
            *(
                (membership @ sums.reshape(len(sums), -1)).reshape(membership.shape[0], *sums.shape[1:])
                for sums in vars(self).values()
            )
        )

    def measured(self, overall: Estimate | None, unit: float) -> list[Estimate | None]:
        """Every unit shares the baseline of the overall estimate, and so its error too."""
        if overall is None:
            return [None] * len(self.pairs)
        values, variances = self._item_sums().unshrunk(overall.value, unit)
        errors = np.sqrt(variances + overall.error**2)
        known = np.isfinite(values + errors) & (self.purchases.min(axis=1) >= MIN_PURCHASES)
        reach = critical_value(0.025)
        return [
            Estimate(value, error, value - reach * error, value + reach * error) if usable else None
            for value, error, usable in zip(values.tolist(), errors.tolist(), known, strict=True)
        ]

    def _item_sums(self) -> ItemSums:
        return ItemSums(*np.moveaxis(self.margin, 1, 0))


class BreakdownSums:
    def __init__(self, design: Design, columns: Collection[str]) -> None:
        manifest, self._design = design.manifest, design
        self.user_levels = Levels.choose(manifest.user_features, _sample_users(design.read(SPLITS))).only(
            columns
        )
        self._item_levels = Levels.choose(manifest.item_features, design.items.features).only(columns)
        self._tables = pair_tables(design.margin) if design.margin else None
        self._by_user_level = Tallies.empty(len(self.user_levels.levels), design)
        self._by_item_row = Tallies.empty(len(design.items), design)

    def add(self, scored: Scored) -> None:
        sessions = scored.sessions
        self._by_item_row.add(scored, sessions.item_row, self._tables)
        if self.user_levels.columns:
            by_session = Tallies.empty(len(sessions), self._design)
            by_session.add(scored, scored.session, self._tables)
            membership = self.user_levels.membership(sessions.user_features, len(sessions))
            self._by_user_level += by_session.regroup(membership)

    def by_item(self) -> Tallies:
        item = self._design.item_of_row
        return self._by_item_row.regroup(sparse.coo_array((np.ones(len(item)), (item, np.arange(len(item))))))

    def describe(self) -> tuple[Breakdown, ...]:
        margin, items = self._design.margin, self._design.items
        overall = summarize(margin.effect) if margin else None
        unit = self._design.terms.typical_amount
        found = list(_describe("users", self.user_levels.levels, self._by_user_level, overall, unit))
        if self._item_levels.columns:
            by_level = self._by_item_row.regroup(self._item_levels.membership(items.features, len(items)))
            found += _describe("items", self._item_levels.levels, by_level, overall, unit)
        return tuple(sorted(found, key=lambda breakdown: -breakdown.spread))


def _sample_users(shards: Iterable[Sessions]) -> pa.Table:
    tables = []
    for sessions in shards:
        tables.append(sessions.user_features)
        if not sessions.user_features.columns or sum(map(len, tables)) >= _SAMPLE_SESSIONS:
            break
    return pa.concat_tables(tables)


def _describe(
    table: Table, levels: list[Level], sums: Tallies, overall: Estimate | None, unit: float
) -> Iterator[Breakdown]:
    pairs, naive, measured = (
        sums.pairs.sum(axis=1),
        arm_difference(sums.bought, sums.pairs),
        sums.measured(overall, unit),
    )
    for column, run in itertools.groupby(np.flatnonzero(pairs), lambda row: levels[row].column):
        rows = list(run)
        predicted = sums.effect[rows].sum(axis=1) / pairs[rows]
        deviations = predicted - np.average(predicted, weights=pairs[rows])
        segments = (
            Segment(
                label=levels[row].label,
                kind=levels[row].kind,
                pairs=round(pairs[row]),
                predicted=mean,
                naive=finite(naive[row]),
                measured=measured[row],
            )
            for row, mean in zip(rows, predicted, strict=True)
        )
        spread = np.sqrt(np.average(deviations**2, weights=pairs[rows]))
        yield Breakdown(table=table, column=column, spread=spread, segments=tuple(segments))
