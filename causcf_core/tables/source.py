"""Opening a table: its files are found and their headers checked before any row is read."""

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import pyarrow as pa

from causcf_core import files
from causcf_core.errors import InputError
from causcf_core.tables import values
from causcf_core.tables.columns import Column, Request, Spelling, is_among, merge_spellings
from causcf_core.tables.delimited import DelimitedFile
from causcf_core.tables.delta import refuse_replaced_files
from causcf_core.tables.formats import MemoryFile, ParquetFile, TableFile, open_text
from causcf_core.tables.jsonlines import JsonLinesFile
from causcf_core.tables.paths import Found, find_files
from causcf_core.tables.pieces import Piece, describe_rejected, reading

_UNREAD_SUFFIXES = (
    *(".xlsx", ".xls", ".ods", ".avro", ".orc", ".feather", ".arrow", ".pkl"),
    *(".zip", ".bz2", ".zst", ".xz", ".lz4", ".deflate", ".tgz", ".tar", ".tar.gz", ".csv.snappy"),
)
_REMOTE_OPENERS = 16


@dataclass(frozen=True)
class Source:
    name: str
    location: str
    columns: tuple[Column, ...]
    features: pa.Schema
    untyped: frozenset[str]  # the features that are text only because their file has no types
    pieces: tuple[Piece, ...]

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns] + self.features.names

    def batches(self, skip_unusable: bool = False) -> Iterator[pa.Table]:
        for piece in self.pieces:
            for batch in piece.read():
                if batch.rejected is not None and not skip_unusable:
                    first = batch.rejected.sort_by("row").slice(0, 1).to_pylist()[0]
                    raise InputError(f"{describe_rejected(first)}. Correct or remove that row.")
                if len(batch.rows):
                    yield decode_ids(batch.rows)

    def read(self, skip_unusable: bool = False) -> pa.Table:
        batches = list(self.batches(skip_unusable))
        if not batches:
            raise empty_table(self.location, self.name)
        return pa.concat_tables(batches)


def decode_ids(rows: pa.Table) -> pa.Table:
    return pa.table([values.plain(column) for column in rows.columns], rows.column_names)


def empty_table(location: str, name: str) -> InputError:
    return InputError(f"{location}: the {name} table is empty. Check the export that wrote it.")


def open_table(
    location: str | pa.Table,
    name: str,
    columns: Sequence[Column],
    *,
    renames: Mapping[str, str] = {},
    features: bool = False,
    named: Sequence[str] = (),
    spelling: Spelling = Spelling(),  # noqa: B008 (it is frozen)
) -> Source:
    """`name` is what messages call the table. Features are those `named`, or with `features` all others."""
    request = Request(name, tuple(columns), dict(renames), features, spelling, tuple(named))
    opened = _open_files(location, request)
    label = location if isinstance(location, str) else f"the {name} table"
    if not opened:
        raise empty_table(label, name)

    matches = [request.match([*file.schema.names, *partitions], file.path) for file, partitions in opened]
    matches = merge_spellings(matches)
    present = tuple(column for column in columns if any(column.name in headers for headers in matches))
    types: dict[str, set[pa.DataType]] = {}
    untyped = set()
    for (file, partitions), headers in zip(opened, matches, strict=True):
        for ours, header in headers.items():
            if all(ours != column.name for column in present):
                kind = pa.string() if header in partitions else file.schema.field(header).type
                types.setdefault(ours, set()).add(_feature_type(kind, header, file.path))
                if header in partitions or header in file.untyped:
                    untyped.add(ours)
    untyped |= {ours for ours, kinds in types.items() if len(kinds - {pa.null()}) > 1}
    schema = pa.schema([(ours, _common_type(ours, kinds, spelling)) for ours, kinds in types.items()])
    pieces = [
        Piece(file, part, request, headers, partitions, present, schema)
        for (file, partitions), headers in zip(opened, matches, strict=True)
        for part in file.parts
    ]
    return Source(name, label, present, schema, frozenset(untyped), tuple(pieces))


def _open_files(location: str | pa.Table, request: Request) -> list[tuple[TableFile, dict[str, str]]]:
    """The files that have rows, each with the partition columns that it does not hold itself."""
    if not isinstance(location, str):
        return [(MemoryFile(location, request.table), {})] if len(location) else []
    found = [entry for entry in find_files(location, request.table) if entry.size]
    with reading(location):
        refuse_replaced_files(location, found)
    with ThreadPoolExecutor(1 if files.is_local(location) else _REMOTE_OPENERS) as pool:
        opened = list(pool.map(lambda entry: _open_file(entry, request), found))
    return [
        (file, {key: value for key, value in entry.partitions.items() if key not in file.schema.names})
        for file, entry in zip(opened, found, strict=True)
        if any(part.rows for part in file.parts)
    ]


def _open_file(found: Found, request: Request) -> TableFile:
    name = found.path.lower()
    if name.endswith(_UNREAD_SUFFIXES):
        raise InputError(
            f"{found.path}: this format is not read. Save it as Parquet, CSV, TSV or JSON Lines."
        )
    with reading(found.path):
        with files.open_input(found.path) as source:
            if source.read(4) == b"PAR1" or name.endswith((".parquet", ".pq")):
                return ParquetFile(found.path)
        with open_text(found.path) as stream:
            is_json = stream.read(1) == b"{" or name.removesuffix(".gz").endswith(
                (".json", ".jsonl", ".ndjson")
            )
        return JsonLinesFile(found, request) if is_json else DelimitedFile(found, request)


def _feature_type(kind: pa.DataType, header: str, path: str) -> pa.DataType:
    if pa.types.is_dictionary(kind):
        kind = kind.value_type
    if values.is_list(kind) and not pa.types.is_nested(kind.value_type):
        return values.TEXT_LIST
    if pa.types.is_nested(kind):
        raise InputError(
            f"{path}: column {header!r} is nested ({str(kind)[:60]}), and a feature must be a number, a "
            "category or a list of categories. Flatten it into columns, or list it in logs.ignore."
        )
    is_value = pa.types.is_primitive(kind) or pa.types.is_decimal(kind) or pa.types.is_null(kind)
    return kind if is_value else pa.string()


def _common_type(name: str, kinds: set[pa.DataType], spelling: Spelling) -> pa.DataType:
    """The type that a feature is read as, when its files may disagree."""
    if values.TEXT_LIST in kinds or is_among(name, spelling.lists):
        return values.TEXT_LIST
    if is_among(name, spelling.categorical):
        return pa.string()
    try:
        return pa.unify_schemas([pa.schema([(name, kind)]) for kind in kinds], promote_options="permissive")[
            0
        ].type
    except pa.ArrowException:
        return pa.string()
