"""CSV and its relatives. Every cell is read as text, so that no id is changed by a guess at its type."""

import codecs
import contextlib
import csv
import io
import itertools
from collections.abc import Iterator, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv

from causcf_core.errors import InputError
from causcf_core.tables.columns import Request, fold
from causcf_core.tables.formats import SAMPLE_BYTES, Chunk, Part, open_text, whole_text_file
from causcf_core.tables.paths import Found
from causcf_core.tables.respell import plan_respelling
from causcf_core.tables.values import in_column, to_mask

_DELIMITERS = ",;\t|"
_MOST_TITLE_LINES = 30
_BLOCK_BYTES = 2**22


class DelimitedFile:
    def __init__(self, found: Found, request: Request) -> None:
        self.path = found.path
        self._spelling = request.spelling
        with open_text(self.path) as stream:
            sample = codecs.getincrementaldecoder("utf-8")().decode(stream.read(SAMPLE_BYTES))
        lines = list(itertools.islice(io.StringIO(sample, newline=""), 2 * _MOST_TITLE_LINES))
        start, end, self._delimiter, headers = _find_header(lines, request)
        self._skipped_lines, self._skipped_bytes = end, len("".join(lines[:end]).encode())
        # Arrow takes a quote that follows a space for part of the text.
        self._has_spaced_quotes = f'{self._delimiter} "' in "".join(lines[start:])
        self.schema = pa.schema([(header, pa.string()) for header in headers])
        self.untyped = frozenset(headers)
        self.parts = whole_text_file(found, len(headers)) if "".join(lines[end:]).strip() else []

    def read(self, part: Part, kinds: Mapping[str, str]) -> Iterator[Chunk]:
        malformed: list[str] = []

        def set_aside(row: arrow_csv.InvalidRow) -> str:
            # Line by line, since a stray quote can swallow many rows.
            malformed.extend(line for line in row.text.splitlines() if line.strip(_DELIMITERS + ' "'))
            return "skip"

        # Columns that are not wanted are still looked at: a stray quote in one can swallow rows.
        headers = self.schema.names
        types = {str(at): pa.string() if name in kinds else pa.binary() for at, name in enumerate(headers)}
        wanted = [headers.index(name) for name in kinds]
        with open_text(self.path) as stream:
            stream.read(self._skipped_bytes)
            batches = arrow_csv.open_csv(
                stream,
                arrow_csv.ReadOptions(use_threads=False, block_size=_BLOCK_BYTES, column_names=list(types)),
                arrow_csv.ParseOptions(
                    delimiter=self._delimiter, newlines_in_values=True, invalid_row_handler=set_aside
                ),
                arrow_csv.ConvertOptions(column_types=types),
            )
            respellings, are_quotes_checked = None, False
            for batch in batches:
                if not are_quotes_checked and any(map(_has_line_break, batch.columns)):
                    self._check_quotes()
                    are_quotes_checked = True
                table = self._tidy(batch.select(wanted).rename_columns(list(kinds)))
                if respellings is None:
                    respellings = plan_respelling(table, kinds, self._delimiter, self._spelling)
                columns = dict(zip(kinds, table.columns, strict=True))
                for name, respell in respellings.items():
                    with in_column(self.path, name):
                        columns[name] = respell(columns[name])
                yield Chunk(pa.table(columns), _drain(malformed))
            if malformed:
                yield Chunk(pa.table(dict.fromkeys(kinds, pa.array([], pa.string()))), malformed)

    def _check_quotes(self) -> None:
        """Tells cells of several lines from a stray quote, which Arrow's parser lets pass."""
        with io.TextIOWrapper(open_text(self.path), "utf-8", "replace", newline="") as text:
            lines = itertools.islice(text, self._skipped_lines, None)
            rows = csv.reader(lines, delimiter=self._delimiter, strict=True)
            while True:
                first = rows.line_num + 1
                try:
                    if next(rows, None) is None:
                        return
                except csv.Error:
                    if rows.line_num > first:
                        raise InputError(
                            f"{self.path}, line {self._skipped_lines + first}: a cell runs over rows, "
                            'from a quote that is not closed. Write a quote in a cell as "", between quotes.'
                        ) from None

    def _tidy(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """Trims the cells, and drops empty rows and the repeated headers of files that were joined."""
        names, columns = batch.schema.names, batch.columns
        if self._has_spaced_quotes:
            columns = [pc.replace_substring_regex(column, r'^ +"([^"]*)" *$', r"\1") for column in columns]
        batch = pa.record_batch([pc.utf8_trim(column, " \t\xa0\ufeff") for column in columns], names)
        batch = batch.filter(~empty) if (empty := _rows_among(batch, [""])).any() else batch
        headers = self.schema.names
        if not (is_header := _rows_among(batch, headers)).any():
            return batch
        for row in np.flatnonzero(is_header):
            cells = [column[row].as_py() for column in batch.columns]
            is_header[row] = cells == names
            if cells != names and len(set(cells) - {""}) == len(names) > 1:
                raise InputError(
                    f"{self.path}: the header is repeated with its columns in another order, as when files "
                    "are joined. Put those files in a folder instead, and name the folder."
                )
        return batch.filter(~is_header)


def _drain(lines: list[str]) -> list[str]:
    taken = lines[:]
    del lines[: len(taken)]
    return taken


def _find_header(lines: list[str], request: Request) -> tuple[int, int, str, list[str]]:
    """The span of lines and the delimiter that give most of the wanted columns, and the headers there."""
    wanted = {fold(request.header_for(column)) for column in request.columns}
    # A line of a title may name one column, so one alone does not end the search.
    enough = max(sum(column.required for column in request.columns), 2) if wanted else 0
    lines = [line.removeprefix("\ufeff")[: csv.field_size_limit()] for line in lines]
    best, best_score = (0, 1, ",", list[str]()), (0, False, 0)
    for start, line in enumerate(lines[:_MOST_TITLE_LINES]):
        for delimiter in [mark for mark in _DELIMITERS if mark in line] or ",":
            rows = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True)
            with contextlib.suppress(csv.Error):
                headers = [cell.strip() for cell in next(rows)]
                hits = len(wanted.intersection(map(fold, headers)))
                score = (hits, len(headers) > 1, sum(map(bool, headers)))
                if score > best_score:
                    best, best_score = (start, start + rows.line_num, delimiter, headers), score
        if best_score[0] >= enough and best_score[1]:
            break
    return best


def _has_line_break(cells: pa.Array) -> bool:
    text = cells.buffers()[2]
    return text is not None and b"\n" in text.to_pybytes()


def _rows_among(batch: pa.RecordBatch, texts: list[str]) -> np.ndarray:
    """The rows in which every cell is one of `texts`."""
    rows, known = np.ones(len(batch), bool), pa.array(texts, pa.string())
    for column in batch.columns:
        rows &= to_mask(pc.is_in(column, known) if len(texts) > 1 else pc.equal(column, known[0]))
        if not rows.any():
            break
    return rows
