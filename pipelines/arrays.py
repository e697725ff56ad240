"""The array operations that the join is made of."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from causcf_core.records import wire
from causcf_core.tables.values import plain, single


@dataclass(frozen=True)
class Ids:
    """A set of ids. `+` is the union."""

    values: pa.Array

    @classmethod
    def used_in(cls, encoded: pa.DictionaryArray) -> "Ids":
        used = np.bincount(encoded.indices, minlength=len(encoded.dictionary)) > 0
        return cls(pc.unique(encoded.dictionary.filter(used)))

    def __add__(self, other: "Ids") -> "Ids":
        return Ids(pc.unique(pa.chunked_array([self.values, other.values])))


def hash_ids(ids: pa.Array | pa.ChunkedArray) -> np.ndarray:
    """A uint64 for each id, the same in every process."""
    if pa.types.is_dictionary(ids.type):
        encoded = single(ids)
        return hash_ids(encoded.dictionary)[encoded.indices.to_numpy()]
    return pd.util.hash_array(ids.to_numpy(zero_copy_only=False), categorize=False)


def encode(ids: pa.Array | pa.ChunkedArray) -> tuple[np.ndarray, pa.Array]:
    """Each id's number, and the distinct ids that the numbers point into."""
    encoded = pc.dictionary_encode(plain(ids))
    return encoded.indices.to_numpy(), encoded.dictionary


def is_run_start(*columns: np.ndarray) -> np.ndarray:
    """Which rows differ from the row before."""
    starts = np.zeros(len(columns[0]), bool)
    starts[:1] = True
    for column in columns:
        starts[1:] |= column[1:] != column[:-1]
    return starts


def distinct_rows(*columns: np.ndarray) -> list[np.ndarray]:
    """The distinct rows of some columns of non-negative integers, sorted."""
    widths = [int(column.max(initial=0)).bit_length() for column in columns]
    if sum(widths) > 63:
        order = np.lexsort(columns[::-1])
        order = order[is_run_start(*(column[order] for column in columns))]
        return [column[order] for column in columns]
    # Sorting one packed integer is many times faster than sorting by several keys.
    packed = columns[0].astype(np.int64)
    for column, width in zip(columns[1:], widths[1:], strict=True):
        packed <<= width
        packed |= column
    if (packed[1:] > packed[:-1]).all():  # as logs usually are
        return list(columns)
    packed.sort()
    packed = packed[is_run_start(packed)]
    unpacked = []
    for column, width in zip(columns[::-1], widths[::-1], strict=True):
        unpacked.append((packed & ((1 << width) - 1)).astype(column.dtype, copy=False))
        packed >>= width
    return unpacked[::-1]


def has_repeats(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether any row of two columns of non-negative integers occurs twice."""
    size = int(second.max(initial=0)) + 1
    packed = first.astype(np.min_scalar_type((int(first.max(initial=0)) + 1) * size))
    packed *= size
    packed += second.astype(packed.dtype)
    packed.sort()
    return not is_run_start(packed).all()


def to_offsets(lengths: np.ndarray) -> np.ndarray:
    return np.append(0, np.cumsum(lengths, dtype=np.int64))


def nest(offsets: np.ndarray, values: np.ndarray) -> pa.Array:
    return pa.LargeListArray.from_arrays(offsets, values)


def unnest(lists: pa.ChunkedArray) -> np.ndarray:
    return pc.list_flatten(lists).to_numpy()


def list_lengths(lists: pa.ChunkedArray) -> np.ndarray:
    return pc.list_value_length(lists).to_numpy()


def take(table: pa.Table, rows: np.ndarray) -> pa.Table:
    """As `table.take`. Arrow copies a row's bytes ten times as fast as it does the values of a `nest`."""

    def take_column(column: pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
        if not pa.types.is_large_list(column.type) or not pa.types.is_primitive(column.type.value_type):
            return column.take(rows)
        values = unnest(column)
        taken = wire.slices(values, to_offsets(list_lengths(column))).take(rows)
        return nest(*wire.flatten(taken, values.dtype)[::-1])

    return pa.table([take_column(column) for column in table.columns], schema=table.schema)
