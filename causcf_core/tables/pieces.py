"""Reading one piece of one file into typed rows, and the rows that cannot be used."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from causcf_core.errors import InputError
from causcf_core.tables import values
from causcf_core.tables.columns import Column, Request, is_among
from causcf_core.tables.formats import Chunk, Part, TableFile
from causcf_core.tables.times import to_times

_EXPECTED = {
    "id": "an id",
    "time": "a time",
    "number": "a number",
    "whole": "a whole number",
    "position": "a whole number from 0",
    "flag": "0 or 1",
}
_ROUNDED_ID = r"^\d(?:[.,]\d+[eE]\+?\d\d?|[eE]\+\d\d)$"  # but not 1e18, which may be hexadecimal
_REJECTED_FIELDS = ("reason", "file", "row", "value")


@dataclass(frozen=True)
class Batch:
    rows: pa.Table  # ids are dictionary-encoded
    rejected: pa.Table | None


def rejected_rows(
    reason: str | pa.Array, path: str, row: np.ndarray | None, value: pa.Array, cells: dict[str, pa.Array]
) -> pa.Table:
    """Why each row was rejected, where it is, the value at fault, and the row's own cells as text."""
    count = len(value)
    reasons = pa.repeat(reason, count) if isinstance(reason, str) else reason
    numbers = pa.nulls(count, pa.int64()) if row is None else row
    own = dict(zip(_REJECTED_FIELDS, (reasons, pa.repeat(path, count), numbers, value), strict=True))
    return pa.table(own | {f"{name}_" if name in own else name: shown(cell) for name, cell in cells.items()})


def describe_rejected(row: dict[str, str | int | None]) -> str:
    """One row of `rejected_rows`, for a message."""
    place = f"{row['file']}, row {row['row']}" if row["row"] else row["file"]
    return f"{place}: {row['reason']}" + (f": {str(row['value'])[:80]!r}" if row["value"] else "")


@contextlib.contextmanager
def reading(path: str) -> Iterator[None]:
    """Reports a file that cannot be read as bad input."""
    try:
        yield
    except (UnicodeError, OSError, pa.ArrowException) as error:
        if isinstance(error, MemoryError):
            raise
        if isinstance(error, UnicodeError) or "UTF8" in str(error):
            raise InputError(f"{path}: is not UTF-8 text. Save it as CSV in UTF-8, or as Parquet.") from None
        if "straddl" in str(error):
            raise InputError(
                f"{path}: a row runs over megabytes. Look for a quote that is not closed."
            ) from None
        raise InputError(f"{path}: cannot be read: {str(error)[:300]}") from None


@dataclass(frozen=True)
class Piece:
    """All that a worker needs to read a part of a file."""

    file: TableFile
    part: Part
    request: Request
    headers: dict[str, str]  # our name: the file's header or partition key
    partitions: dict[str, str]
    columns: tuple[Column, ...]  # those that some file of the table has
    features: pa.Schema

    def read(self) -> Iterator[Batch]:
        kinds = {column.name: str(column.kind) for column in self.columns}
        for field in self.features:
            is_category = is_among(field.name, self.request.spelling.categorical)
            kinds[field.name] = (
                "list" if field.type == values.TEXT_LIST else "category" if is_category else "feature"
            )
        stored = {
            header: kinds[name] for name, header in self.headers.items() if header not in self.partitions
        }
        # Where folders give every column, one of the file's own still has to count its rows.
        stored = stored or {self.file.schema.names[0]: "category"}
        first_row = self.part.first_row + 1
        with reading(self.file.path):
            for chunk in self.file.read(self.part, stored):
                yield self._convert(chunk, first_row)
                first_row += len(chunk.table)

    def _cells(self, table: pa.Table, name: str) -> pa.Array:
        header = self.headers.get(name)
        if header is None:
            return pa.nulls(len(table), pa.string())
        if header in self.partitions:
            return pa.repeat(self.partitions[header], len(table))
        return values.single(table[header])

    def _convert(self, chunk: Chunk, first_row: int) -> Batch:
        names = [column.name for column in self.columns] + self.features.names
        cells = {name: self._cells(chunk.table, name) for name in names}
        typed, rejected = {}, []
        unusable = np.zeros(len(chunk.table), bool)
        for column in self.columns:
            with values.in_column(self.file.path, self.headers.get(column.name, column.name)):
                typed[column.name] = self._converter(column)(cells[column.name])
                if column.kind == "id" and self.headers.get(column.name) in self.file.untyped:
                    _refuse_rounded_ids(typed[column.name].dictionary)
                for reason, rows in _faults(column, cells[column.name], typed[column.name], unusable):
                    unusable[rows] = True
                    faulty = {name: cell.take(rows) for name, cell in cells.items()}
                    value = shown(faulty[column.name])
                    rejected.append(rejected_rows(reason, self.file.path, rows + first_row, value, faulty))
        for field in self.features:
            with values.in_column(self.file.path, field.name):
                typed[field.name] = _to_type(cells[field.name], field.type)
        if chunk.malformed:
            lines = pa.array(chunk.malformed, pa.string())
            blank = dict.fromkeys(names, pa.nulls(len(lines)))
            rejected.append(
                rejected_rows("the line does not fit the columns", self.file.path, None, lines, blank)
            )
        table = pa.table(typed)
        return Batch(
            table.filter(~unusable) if unusable.any() else table,
            pa.concat_tables(rejected) if rejected else None,
        )

    def _converter(self, column: Column) -> Callable[[pa.Array], pa.Array]:
        converters: dict[str, Callable[[pa.Array], pa.Array]] = {
            "id": values.to_ids,
            "time": functools.partial(to_times, day_first=self.request.spelling.day_first),
            "number": values.to_numbers,
            "whole": values.to_whole,
            "position": functools.partial(values.to_whole, least=0),
            "flag": values.to_flags,
        }
        return converters[column.kind]


def _faults(
    column: Column, cells: pa.Array, typed: pa.Array, unusable: np.ndarray
) -> Iterator[tuple[str, np.ndarray]]:
    """Each reason for which this column makes further rows unusable, with those rows."""
    if column.kind == "id":
        _refuse_swallowed_rows(typed.dictionary)
    if not typed.null_count:
        return
    rows = np.flatnonzero(values.to_mask(typed.is_null()) & ~unusable)
    faulty = values.plain(cells.take(rows))
    _refuse_swallowed_rows(faulty)
    missing = values.is_missing(faulty)
    if missing.any() and not column.may_be_empty:
        yield f"{column.name} is missing", rows[missing]
    if not missing.all():
        yield f"{column.name} is not {_EXPECTED[column.kind]}", rows[~missing]


def _refuse_rounded_ids(ids: pa.Array) -> None:
    if (rounded := pc.match_substring_regex(ids, _ROUNDED_ID)).true_count:
        raise values.CellError(
            f"holds ids such as {ids.filter(rounded)[0].as_py()!r}, which were saved as numbers and may have "
            "lost digits. Export them again as text."
        )


def _refuse_swallowed_rows(cells: pa.Array) -> None:
    if values.is_text(cells.type) and pc.match_substring_regex(cells, r"\n.*[,;\t|]").true_count:
        raise values.CellError("has a cell that runs over several rows. Look for a quote that is not closed.")


def _to_type(cells: pa.Array, kind: pa.DataType) -> pa.Array:
    if kind == values.TEXT_LIST:
        return values.to_lists(cells)
    if kind == pa.string():
        return values.to_text(cells)
    return (
        pa.nulls(len(cells), kind)
        if cells.null_count == len(cells)
        else values.plain(cells).cast(kind, safe=False)
    )


def shown(cells: pa.Array) -> pa.Array:
    cells = values.plain(cells)
    if pa.types.is_nested(cells.type):
        return pa.array(map(str, cells.to_pylist()), pa.string())
    return values.to_text(cells)
