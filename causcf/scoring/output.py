"""Writes scores as Parquet or CSV. The file appears whole or not at all."""

import itertools
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from causcf_core import files, progress
from causcf_core.errors import InputError

# Ids such as -5, -aB3_x and @bob compute nothing, and changing them would break joins.
_FORMULA = r"(?s)^([=\t\r]|[-+@].*[^\w.-])"


def suffix_of(path: str) -> str:
    if not path.lower().endswith((".csv", ".parquet")):
        raise InputError(f"{path}: the output's name must end in .parquet or .csv.")
    return path.lower().rpartition(".")[2]


def write_scores(path: str, batches: Iterator[pa.Table]) -> None:
    is_csv = suffix_of(path) == "csv"
    first = next(batches)
    try:
        with files.open_atomic(path) as stream, _open_writer(stream, first.schema, is_csv) as writer:
            for batch in itertools.chain([first], batches):
                writer.write_table(_keep_ids_text(batch) if is_csv else batch)
    except OSError as error:
        raise InputError(f"{path} cannot be written: {error}") from None


def _open_writer(
    stream: pa.NativeFile, schema: pa.Schema, is_csv: bool
) -> pq.ParquetWriter | pa.csv.CSVWriter:
    if is_csv:
        return pa.csv.CSVWriter(stream, schema)
    return pq.ParquetWriter(stream, schema, use_dictionary=["user_id", "item_id", "rank"])


def _keep_ids_text(scores: pa.Table) -> pa.Table:
    """A spreadsheet would run an id such as `=A1`, quoted or not, unless an apostrophe leads it."""
    for index, name in enumerate(scores.column_names):
        if not pa.types.is_string(scores[name].type) and not pa.types.is_large_string(scores[name].type):
            continue
        if count := pc.sum(pc.match_substring_regex(scores[name], _FORMULA)).as_py():
            progress.say(
                f"{count:,} cells of {name} look like formulas and got a leading '. Parquet keeps them."
            )
        scores = scores.set_column(index, name, pc.replace_substring_regex(scores[name], _FORMULA, r"'\1"))
    return scores
