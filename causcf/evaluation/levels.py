"""Sorts the rows of a feature table into a few levels for each column: values, or bands of numbers."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from causcf.evaluation.metrics import LevelKind
from causcf_core.records.manifest import Features, NumberFeature, TextFeature
from causcf_core.statistics.bands import band_edges, band_of

MAX_VALUES = 12
BANDS = 5


class Level(NamedTuple):
    column: str
    label: str
    kind: LevelKind


@dataclass(frozen=True)
class _Column:
    """Its levels are `labels`, then the values left over, then missing."""

    name: str
    labels: tuple[str, ...]
    values: pa.Array | None = None  # either these,
    edges: np.ndarray | None = None  # or those between bands

    @property
    def levels(self) -> list[Level]:
        kind: LevelKind = "value" if self.edges is None else "band"
        named = [Level(self.name, label, kind) for label in self.labels]
        return [*named, Level(self.name, "other values", "other"), Level(self.name, "missing", "missing")]

    def assign(self, column: pa.Array) -> tuple[np.ndarray, np.ndarray]:
        """Rows and their levels. A row of lists comes once for each distinct level that it holds."""
        if not pa.types.is_list(column.type):
            return np.arange(len(column)), self._level_of(column)
        member = np.zeros((len(column), len(self.labels) + 2), bool)
        member[pc.list_parent_indices(column).to_numpy(), self._level_of(column.flatten())] = True
        member[:, -1] = ~member[:, :-1].any(axis=1)
        rows, levels = np.nonzero(member)
        return rows, levels

    def _level_of(self, column: pa.Array) -> np.ndarray:
        if self.edges is None:
            level = pc.index_in(column, self.values).fill_null(len(self.labels)).to_numpy()
        else:
            level = band_of(column.to_numpy(zero_copy_only=False), self.edges)
        missing = column.is_null(nan_is_null=True).to_numpy(zero_copy_only=False)
        return np.where(missing, len(self.labels) + 1, level)


@dataclass(frozen=True)
class Levels:
    columns: tuple[_Column, ...]

    @classmethod
    def choose(cls, features: Features, sample: pa.Table) -> Self:
        """`sample` sets the edges of bands."""
        numbers = (_of_numbers(feature, sample[feature.name].to_numpy()) for feature in features.numbers)
        return cls((*numbers, *map(_of_text, features.categories + features.lists)))

    def only(self, names: Collection[str]) -> Self:
        return type(self)(tuple(column for column in self.columns if column.name in names))

    @property
    def levels(self) -> list[Level]:
        return [level for column in self.columns for level in column.levels]

    def membership(self, table: pa.Table, rows: int) -> sparse.coo_array:
        """[levels, rows] of zeros and ones. `rows` is given since a table with no columns has no length."""
        places, start = [np.empty((2, 0), np.int32)], 0
        for column in self.columns:
            row, level = column.assign(table[column.name].combine_chunks())
            places.append(np.array([start + level, row], np.int32))
            start += len(column.labels) + 2
        level, row = np.hstack(places)
        return sparse.coo_array((np.ones(len(row)), (level, row)), (start, rows))


def _of_text(feature: TextFeature) -> _Column:
    commonest = tuple(sorted(feature.vocabulary[:MAX_VALUES], key=_in_natural_order))
    return _Column(feature.name, commonest, values=pa.array(commonest, pa.string()))


def _in_natural_order(text: str) -> str:
    """Puts "5-9" before "10-14"."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), text)


def _of_numbers(feature: NumberFeature, sample: np.ndarray) -> _Column:
    if 0 < len(feature.levels) <= MAX_VALUES:
        values = np.sort(np.array(feature.levels, np.float32))
        return _Column(feature.name, tuple(_spell(values)), values=pa.array(values))
    edges = band_edges(sample[np.isfinite(sample)], BANDS)
    if not (names := _spell(edges)):
        return _Column(feature.name, ("any value",), edges=edges)
    inner = (f"{low} to under {high}" for low, high in pairwise(names))
    return _Column(feature.name, (f"under {names[0]}", *inner, f"{names[-1]} or more"), edges=edges)


def _spell(numbers: np.ndarray) -> list[str]:
    """With the fewest digits, from three, that tell them apart. No digit before the point is dropped."""
    for digits in range(3, 10):
        names = [f"{x:.0f}" if 10**digits <= abs(x) < 1e12 else f"{x:.{digits}g}" for x in numbers.tolist()]
        if len(set(names)) == len(names):
            break
    return names
