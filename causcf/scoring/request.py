"""Checks what `score` is asked for, and answers it."""

import contextlib
import itertools
import os
from collections.abc import Iterator
from typing import TYPE_CHECKING, TypeAlias

import pyarrow as pa
import pyarrow.compute as pc

from causcf.scoring.effects import JobScorer
from causcf_core import files
from causcf_core.errors import InputError
from causcf_core.records.shards import read_user_ids
from causcf_core.settings import Job
from causcf_core.tables import Column, Source, Spelling, from_frame, open_table
from causcf_core.tables.logs import given_tables
from causcf_core.tables.paths import would_disturb
from causcf_core.tables.source import empty_table

if TYPE_CHECKING:
    import pandas as pd

Rows: TypeAlias = "str | os.PathLike[str] | pd.DataFrame | pa.Table"

_COLUMNS = {
    "pairs": [Column("user_id", "id"), Column("item_id", "id"), Column("timestamp", "time", required=False)],
    "candidates": [Column("user_id", "id", required=False), Column("item_id", "id")],
}


def check(pairs: "Rows | None", top: int | None, candidates: "Rows | None") -> None:
    if (pairs is None) == (top is None):
        raise InputError("Give either --pairs FILE or --top N.")
    if top is None and candidates is not None:
        raise InputError("--candidates goes with --top, not with --pairs.")
    if top is not None and top < 1:
        raise InputError(f"--top is {top}, and must be at least 1.")


def answer_pairs(job: Job, pairs: "Rows | None") -> Iterator[pa.Table]:
    source = open_rows(job, pairs, "pairs")
    batches = source.batches()
    if (first := next(batches, None)) is None:
        raise empty_table(source.location, "pairs")
    scorer = JobScorer(job)
    users = scorer.users.read()
    for batch in itertools.chain([first], batches):
        yield scorer.pairs(users, batch)


def answer_top(job: Job, count: int, candidates: "Rows | None") -> Iterator[pa.Table]:
    listed = None if candidates is None else open_rows(job, candidates, "candidates").read()
    scorer = JobScorer(job)
    users = scorer.users.read()
    if listed is not None and "user_id" in listed.column_names:
        yield scorer.top_of_own(users, listed, count)
        return
    visitors = [pc.unique(read_user_ids(path)) for path in scorer.shards()]
    shelf = scorer.shelf(None if listed is None else listed["item_id"].combine_chunks())
    yield from scorer.top_of_shared(users, visitors, shelf, count)


def refuse_to_overwrite_input(out: str, job: Job, *given: "Rows | None") -> None:
    places = [getattr(job.logs, name) for name in given_tables(job.logs)]
    places += [os.fspath(rows) for rows in given if isinstance(rows, str | os.PathLike)]
    for place in places:
        if would_disturb(out, place):
            raise InputError(
                f"{out} is also an input, or would become a part of {place}. Choose another name for --out."
            )
    for folder in job.records, files.join(job.output, "models"):
        if would_disturb(out, folder):
            raise InputError(f"{out} would disturb {folder}. Choose another name for --out.")


def open_rows(job: Job, rows: "Rows | None", name: str) -> Source:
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
