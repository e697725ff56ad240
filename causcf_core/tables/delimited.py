"""CSV and its relatives. Every cell is read as text, so that no id is changed by a guess at its type."""

import codecs
import csv
import io
import itertools
from collections.abc import Iterator, Mapping

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv

from causcf_core.tables.columns import Request, fold
from causcf_core.tables.formats import SAMPLE_BYTES, Chunk, Part, open_text, whole_text_file
from causcf_core.tables.paths import Found
from causcf_core.tables.respell import plan_respelling
from causcf_core.tables.values import in_column

_DELIMITERS = ",;\t|"
_MOST_TITLE_LINES = 30
_BLOCK_BYTES = 2**22


class DelimitedFile:
    def __init__(self, found: Found, request: Request) -> None:
        self.path = found.path
        self._spelling = request.spelling
        with open_text(self.path) as stream:
            sample = codecs.getincrementaldecoder("utf-8")().decode(stream.read(SAMPLE_BYTES))
        lines = list(itertools.islice(io.StringIO(sample, newline=""), _MOST_TITLE_LINES))
        line, self._delimiter, headers = _find_header(lines, request)
        self._skipped_bytes = len("".join(lines[: line + 1]).encode())
        self.schema = pa.schema([(header, pa.string()) for header in headers])
        self.untyped = frozenset(headers)
        self.parts = whole_text_file(found, len(headers)) if "".join(lines[line + 1 :]).strip() else []

    def read(self, part: Part, kinds: Mapping[str, str]) -> Iterator[Chunk]:
        malformed: list[str] = []

        def set_aside(row: arrow_csv.InvalidRow) -> str:
            # Line by line, since a stray quote can swallow many rows.
            malformed.extend(line for line in row.text.splitlines() if line.strip(_DELIMITERS + ' "'))
            return "skip"

        with open_text(self.path) as stream:
            stream.read(self._skipped_bytes)
            batches = arrow_csv.open_csv(
                stream,
                arrow_csv.ReadOptions(
                    use_threads=False, block_size=_BLOCK_BYTES, column_names=self.schema.names
                ),
                arrow_csv.ParseOptions(
                    delimiter=self._delimiter, newlines_in_values=True, invalid_row_handler=set_aside
                ),
                arrow_csv.ConvertOptions(
                    column_types=dict.fromkeys(kinds, pa.string()), include_columns=list(kinds)
                ),
            )
            respellings = None
            for batch in batches:
                table = _tidy(batch)
                if respellings is None:
                    respellings = plan_respelling(table, kinds, self._delimiter, self._spelling, self.path)
                columns = dict(zip(kinds, table.columns, strict=True))
                for name, respell in respellings.items():
                    with in_column(self.path, name):
                        columns[name] = respell(columns[name])
                yield Chunk(pa.table(columns), _drain(malformed))
            if malformed:
                yield Chunk(pa.table(batches.schema.empty_table()), malformed)


def _drain(lines: list[str]) -> list[str]:
    taken = lines[:]
    del lines[: len(taken)]
    return taken


def _find_header(lines: list[str], request: Request) -> tuple[int, str, list[str]]:
    """The line and delimiter that give most of the wanted columns, and the headers on that line."""
    wanted = {fold(request.header_for(column)) for column in request.columns}
    best, best_score = (0, ",", list[str]()), (0, False, 0)
    for number, line in enumerate(lines):
        for delimiter in _DELIMITERS:
            cells = csv.reader(
                [line.removeprefix("\ufeff")[: csv.field_size_limit()]],
                delimiter=delimiter,
                skipinitialspace=True,
            )
            headers = [cell.strip() for cell in next(cells, [])]
            hits = len(wanted.intersection(map(fold, headers)))
            score = (hits, len(headers) > 1, len(headers) if not hits else 0)
            if score > best_score:
                best, best_score = (number, delimiter, headers), score
        if best_score[0] == len(wanted) and best_score[1]:
            break
    return best


def _tidy(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Trims the cells, and drops empty rows and the repeated headers of files that were joined."""
    names = batch.schema.names
    batch = pa.record_batch([pc.utf8_trim(column, " \t\xa0\ufeff") for column in batch.columns], names)
    for texts in ([""] * len(names), names):
        matches = pc.equal(batch[0], texts[0])
        if matches.true_count:
            for column, text in zip(batch.columns, texts, strict=True):
                matches = pc.and_(matches, pc.equal(column, text))
            batch = batch.filter(pc.invert(matches))
    return batch
