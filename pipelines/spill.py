"""Shuffling by hash bucket. The data goes through Arrow files, and Beam groups only their names."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from causcf_core import files
from causcf_core.tables.source import decode_ids
from pipelines.arrays import hash_ids, take, to_offsets
from pipelines.scratch import Scratch

_RESCATTER_BYTES = 2**27


class Slice(NamedTuple):
    """One record batch of a spill file."""

    table: str
    key: str  # the column whose hash chose the bucket
    path: str
    batch: int
    size: int


def write_batches(path: str, schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> None:
    with files.open_atomic(path) as stream, pa.ipc.new_file(stream, schema) as writer:
        for batch in batches:
            writer.write_batch(batch)


def save(path: str, table: pa.Table) -> str:
    write_batches(path, table.schema, table.to_batches())
    return path


def load(path: str) -> pa.Table:
    with files.open_mapped(path) as source:
        return pa.ipc.open_file(source).read_all()


def coalesce(tables: Iterable[pa.Table], task_cells: int) -> Iterator[pa.Table]:
    """The same rows in tables of a bounded size, however small the given ones are."""
    held: list[pa.Table] = []
    cells = 0
    for rows in tables:
        held.append(rows)
        cells += len(rows) * rows.num_columns
        if cells >= task_cells:
            yield pa.concat_tables(held).combine_chunks()
            held, cells = [], 0
    if cells:
        yield pa.concat_tables(held).combine_chunks()


def gather(slices: Iterable[Slice], table: str) -> pa.Table | None:
    """The rows that `slices` hold of one table, in an order that a retry repeats."""
    batches = []
    for piece in sorted(piece for piece in slices if piece.table == table):
        with files.open_mapped(piece.path) as source:
            batches.append(pa.ipc.open_file(source).get_batch(piece.batch))
    return pa.Table.from_batches(batches) if batches else None


@dataclass(frozen=True)
class Buckets:
    """No task splits its rows more than `fan_out` ways. More buckets than that take further passes."""

    workspace: Scratch
    count: int
    fan_out: int

    @property
    def strides(self) -> list[int]:
        """For each pass, how many buckets share a slice."""
        strides = [1]
        while strides[0] * self.fan_out < self.count:
            strides.insert(0, strides[0] * self.fan_out)
        return strides

    def scatter(
        self, rows: pa.Table, table: str, key: str, task: str, stride: int | None = None
    ) -> list[tuple[int, Slice]]:
        """Writes one file, with a slice for each bucket or group of buckets. `task` must be unique."""
        if not len(rows):
            return []
        # The low bits of a session's hash choose its split, so buckets use the high ones.
        bucket = (hash_ids(rows[key]) >> 32).astype(np.int64) % self.count
        group = bucket // (stride or self.strides[0])
        first = int(group.min())
        group = (group - first).astype(np.uint16)  # NumPy sorts these by radix
        offsets = to_offsets(np.bincount(group))
        ordered = decode_ids(take(rows, np.argsort(group, kind="stable")))
        whole = pa.record_batch([column.chunk(0) for column in ordered.columns], schema=ordered.schema)
        batches = {
            first + int(at): whole[offsets[at] : offsets[at + 1]] for at in np.flatnonzero(np.diff(offsets))
        }
        path = self.workspace.scratch(table, f"{task}.arrow")
        write_batches(path, whole.schema, batches.values())
        return [
            (at, Slice(table, key, path, index, batch.nbytes))
            for index, (at, batch) in enumerate(batches.items())
        ]


def portion_slices(group: int, slices: Iterable[Slice]) -> Iterator[tuple[str, list[Slice]]]:
    """Cuts a group of buckets into named tasks for the next pass."""
    portions: dict[str, list[Slice]] = {}
    size = 0
    for piece in sorted(slices):
        portions.setdefault(f"{group}-{piece.table}-{size // _RESCATTER_BYTES}", []).append(piece)
        size += piece.size
    yield from portions.items()


def scatter_again(portion: tuple[str, list[Slice]], buckets: Buckets, stride: int) -> list[tuple[int, Slice]]:
    name, slices = portion
    table, key = slices[0].table, slices[0].key
    with buckets.workspace.task():
        return buckets.scatter(gather(slices, table), table, key, f"stride{stride}-{name}", stride)
