"""Checks what `score` is asked for, and answers it."""

import contextlib
import os
from collections.abc import Iterator
from typing import TYPE_CHECKING, TypeAlias

import pyarrow as pa

from causcf.scoring.effects import JobScorer
from causcf_core import files
from causcf_core.errors import InputError
from causcf_core.settings import Job
from causcf_core.tables import Column, Source, Spelling, open_table
from causcf_core.tables.logs import given_tables
from causcf_core.tables.paths import find_files
from causcf_core.tables.source import empty_table

if TYPE_CHECKING:
    import pandas as pd

Rows: TypeAlias = "str | os.PathLike[str] | pd.DataFrame | pa.Table"

_COLUMNS = {
    "pairs": [Column("user_id", "id"), Column("item_id", "id"), Column("timestamp", "time", required=False)],
    "candidates": [Column("user_id", "id", required=False), Column("item_id", "id")],
}


def answer(job: Job, pairs: "Rows | None", top: int | None, candidates: "Rows | None") -> Iterator[pa.Table]:
    if (pairs is None) == (top is None):
        raise InputError("Give either --pairs FILE or --top N.")
    if top is None:
        if candidates is not None:
            raise InputError("--candidates goes with --top, not with --pairs.")
        source = _open(job, pairs, "pairs")
        batches = source.batches()
        if (first := next(batches, None)) is None:
            raise empty_table(source.location, "pairs")
        scorer = JobScorer(job)
        yield scorer.pairs(first)
        yield from map(scorer.pairs, batches)
        return

    if top < 1:
        raise InputError(f"--top is {top}, and must be at least 1.")
    listed = None if candidates is None else _open(job, candidates, "candidates").read()
    scorer = JobScorer(job)
    if listed is not None and "user_id" in listed.column_names:
        yield scorer.top_of_own(top, listed)
    else:
        yield from scorer.top_of_shared(top, None if listed is None else listed["item_id"].combine_chunks())


def refuse_to_overwrite_input(out: str, job: Job, *given: "Rows | None") -> None:
    places = [getattr(job.logs, name) for name in given_tables(job.logs)]
    places += [os.fspath(rows) for rows in given if isinstance(rows, str | os.PathLike)]
    inputs = set()
    for place in places if files.exists(out) else ():
        with contextlib.suppress(InputError):  # scoring does not need every log to be there still
            inputs |= {os.path.realpath(found.path) for found in find_files(place, "input")}
    if os.path.realpath(out) in inputs:
        raise InputError(f"{out} is also an input, and would be overwritten. Choose another name for --out.")


def _open(job: Job, rows: "Rows | None", name: str) -> Source:
    if isinstance(rows, str | os.PathLike):
        location = os.fspath(rows)
    elif isinstance(rows, pa.Table):
        location = rows
    else:
        location = from_frame(rows)
    columns, spelling = _COLUMNS[name], Spelling.of(job.logs)
    # A file cut from the exposure logs has their column names.
    theirs = job.logs.columns.get("exposures", {})
    for named in columns, columns[:2]:
        if renames := {column.name: theirs[column.name] for column in named if column.name in theirs}:
            with contextlib.suppress(InputError):
                return open_table(location, name, columns, renames=renames, spelling=spelling)
    return open_table(location, name, columns, spelling=spelling)


def from_frame(frame: "pd.DataFrame") -> pa.Table:
    # A column of mixed Python objects has no Arrow type; as text, 7 and "7" are still the same id.
    mixed = {name: "string" for name, dtype in frame.dtypes.items() if dtype == "object"}
    return pa.Table.from_pandas(frame.astype(mixed), preserve_index=False)
