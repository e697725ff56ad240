"""What every file format offers, and the two that carry their own types: Parquet and Arrow in memory."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import pyarrow as pa
import pyarrow.parquet as pq

from causcf_core import files
from causcf_core.tables.paths import Found

BATCH_CELLS = 5_000_000
SAMPLE_BYTES = 2**18  # how much of a text file is read to learn its layout
_BYTES_PER_CELL = 8
_GZIP_RATIO = 6


@dataclass(frozen=True)
class Part:
    """A stretch of a file that can be read on its own."""

    rows: int  # an estimate, for text
    first_row: int = 0
    row_groups: tuple[int, ...] = ()


@dataclass(frozen=True)
class Chunk:
    table: pa.Table
    malformed: list[str] = field(default_factory=list)  # lines that could not be cut into cells


class TableFile(Protocol):
    path: str
    schema: pa.Schema
    untyped: frozenset[str]  # the text columns that may stand for numbers, dates or lists
    parts: list[Part]

    def read(self, part: Part, kinds: Mapping[str, str]) -> Iterator[Chunk]:
        """The columns named in `kinds`, each with its `Kind`, or "feature", "category" or "list"."""


def batch_rows(columns: Sequence[str] | Mapping[str, str]) -> int:
    return BATCH_CELLS // max(len(columns), 5)


def is_gzipped(path: str) -> bool:
    return path.lower().endswith((".gz", ".gzip"))


def open_text(path: str) -> pa.NativeFile:
    source = files.open_input(path)
    return pa.CompressedInputStream(source, "gzip") if is_gzipped(path) else source


def whole_text_file(found: Found, columns: int) -> list[Part]:
    size = found.size * (_GZIP_RATIO if is_gzipped(found.path) else 1)
    return [Part(size // (_BYTES_PER_CELL * max(columns, 1)) + 1)]


def _open_parquet(source: pa.NativeFile, **options: Any) -> pq.ParquetFile:
    # As nanoseconds, Spark's times outside 1677 to 2262, such as 9999-12-31, would wrap around.
    return pq.ParquetFile(source, coerce_int96_timestamp_unit="us", **options)


class ParquetFile:
    untyped: frozenset[str] = frozenset()

    def __init__(self, path: str) -> None:
        self.path = path
        with files.open_input(path) as source:
            file = _open_parquet(source)
        self.schema = file.schema_arrow.remove_metadata()
        self.parts: list[Part] = []
        groups: list[int] = []
        first_row = rows = 0
        for group in range(file.num_row_groups):
            groups.append(group)
            rows += file.metadata.row_group(group).num_rows
            if rows >= batch_rows(self.schema.names) // 2 or group == file.num_row_groups - 1:
                self.parts.append(Part(rows, first_row, tuple(groups)))
                groups, first_row, rows = [], first_row + rows, 0

    def read(self, part: Part, kinds: Mapping[str, str]) -> Iterator[Chunk]:
        types = {name: self.schema.field(name).type for name, kind in kinds.items() if kind == "id"}
        ids = [name for name, kind in types.items() if kind in (pa.string(), pa.large_string())]
        with files.open_input(self.path) as source:
            file = _open_parquet(source, read_dictionary=ids, buffer_size=2**20, pre_buffer=False)
            # A little slack keeps a row group of 2**20 rows in one batch.
            size = batch_rows(kinds) * 5 // 4
            for batch in file.iter_batches(size, part.row_groups, list(kinds), use_threads=False):
                yield Chunk(pa.table(batch))


class MemoryFile:
    untyped: frozenset[str] = frozenset()

    def __init__(self, table: pa.Table, name: str) -> None:
        self.path = f"the {name} table"
        self.schema = table.schema
        self.parts = [Part(len(table))]
        self._table = table

    def read(self, part: Part, kinds: Mapping[str, str]) -> Iterator[Chunk]:
        for start in range(0, part.rows, batch_rows(kinds)):
            yield Chunk(self._table.select(list(kinds)).slice(start, batch_rows(kinds)))
