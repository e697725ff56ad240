"""JSON Lines. Numbers are read as their text, so that a long id keeps every digit."""

import contextlib
import io
import itertools
import json
from collections.abc import Iterator, Mapping
from typing import Any

import pyarrow as pa
import pyarrow.json as arrow_json

from causcf_core.errors import InputError
from causcf_core.tables.columns import Request, is_among
from causcf_core.tables.formats import SAMPLE_BYTES, Chunk, Part, open_text, whole_text_file
from causcf_core.tables.paths import Found
from causcf_core.tables.values import TEXT_LIST

_BLOCK_BYTES = 2**23


class _Whole(str):
    """The text of a JSON integer."""


class _Real(str):
    """The text of any other JSON number."""


_decode = json.JSONDecoder(parse_int=_Whole, parse_float=_Real, parse_constant=_Real).decode
_ARROW_TYPES = {str: pa.string(), _Whole: pa.int64(), bool: pa.bool_()}


class JsonLinesFile:
    def __init__(self, found: Found, request: Request) -> None:
        self.path = found.path
        self._types: dict[str, set[type]] = {}
        # A key may first appear on any line, so a table of features is scanned to its end.
        is_whole = bool(request.features or request.named)
        for block in itertools.islice(self._blocks(SAMPLE_BYTES), None if is_whole else 1):
            rows, malformed = _parse(block)
            if malformed and not rows and not self._types:
                raise InputError(
                    f"{self.path}: {malformed[0][:60]!r} is not JSON Lines. Write one object a line."
                )
            for row in rows:
                for key, value in row.items():
                    self._types.setdefault(key, set()).update([] if value is None else [type(value)])
        if self._types and not is_whole:
            # Writers omit empty values, so a column that may be empty can begin after the sample.
            for column in request.columns:
                is_seen = is_among(column.name, [*self._types, *found.partitions])
                if column.may_be_empty and not (column.required or is_seen or column.name in request.renames):
                    self._types[column.name] = {_Whole}
        self.schema = pa.schema([(key, _text_type(types)) for key, types in self._types.items()])
        self.untyped = frozenset(key for key, types in self._types.items() if types != {str})
        self.parts = whole_text_file(found, 3 * len(self.schema)) if self._types else []

    def read(self, part: Part, kinds: Mapping[str, str]) -> Iterator[Chunk]:
        uniform = {key: _ARROW_TYPES.get(*types) for key in kinds if len(types := self._types[key]) == 1}
        is_uniform = all(uniform.get(key) for key in kinds)
        for block in self._blocks(_BLOCK_BYTES):
            chunk = _read_uniform(block, pa.schema(uniform)) if is_uniform else None
            yield chunk or self._read_mixed(block, list(kinds))

    def _read_mixed(self, block: bytes, keys: list[str]) -> Chunk:
        rows, malformed = _parse(block)
        columns = {}
        for key in keys:
            values = [row.get(key) for row in rows]
            if self.schema.field(key).type == TEXT_LIST:
                lists = [value if isinstance(value, list | None) else [value] for value in values]
                columns[key] = pa.array([cell and list(map(_text, cell)) for cell in lists], TEXT_LIST)
            else:
                columns[key] = pa.array(map(_text, values), pa.string())
        return Chunk(pa.table(columns), malformed)

    def _blocks(self, size: int) -> Iterator[bytes]:
        with io.BufferedReader(open_text(self.path)) as stream:
            while block := stream.read(size) + stream.readline():
                yield block


def _text_type(types: set[type]) -> pa.DataType:
    return pa.struct([]) if dict in types else TEXT_LIST if list in types else pa.string()


def _text(value: Any) -> str | None:
    if isinstance(value, _Real):
        return value.removesuffix(".0")
    return value if isinstance(value, str | None) else json.dumps(value)


def _read_uniform(block: bytes, schema: pa.Schema) -> Chunk | None:
    """Arrow's fast parser, which gives up at the first value of another type."""
    options = arrow_json.ParseOptions(schema, unexpected_field_behavior="ignore")
    with contextlib.suppress(pa.ArrowInvalid):
        table = arrow_json.read_json(
            pa.BufferReader(block), arrow_json.ReadOptions(False, len(block) + 1), options
        )
        table.validate(full=True)
        return Chunk(table)
    return None


def _parse(block: bytes) -> tuple[list[dict[str, Any]], list[str]]:
    rows, malformed = [], []
    for line in filter(str.strip, block.decode("utf-8-sig").split("\n")):
        try:
            row = _decode(line)
        except (ValueError, RecursionError):
            row = None
        if isinstance(row, dict):
            rows.append(row)
        else:
            malformed.append(line)
    return rows, malformed
