"""Reads one row a person, and refuses tables from which no effect can be learned."""

import contextlib
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from causcf.split_treatment.study import Study
from causcf_core.errors import InputError
from causcf_core.tables import Column, Source, Spelling, open_table
from causcf_core.tables.columns import Kind, fold

LEAST_IN_ARM = 20
_LARGEST_OUTCOME = 1e30

Table: TypeAlias = "str | pa.Table"


@dataclass(frozen=True)
class People:
    source: str
    ids: pa.Array  # text
    id_type: pa.DataType  # what the ranking writes them as, so that it joins with the user's table
    covariates: pa.Table
    untyped: frozenset[str] = frozenset()
    treated: np.ndarray = field(default_factory=lambda: np.zeros(0))
    outcome: np.ndarray = field(default_factory=lambda: np.zeros(0))
    assigned: np.ndarray = field(default_factory=lambda: np.zeros(0))
    left_out: dict[str, int] = field(default_factory=dict)  # by reason
    warnings: tuple[str, ...] = ()


@contextlib.contextmanager
def study_hints() -> Iterator[None]:
    """The reader's advice names a job file's keys. A study file has them at the top, and has no `ignore`."""
    try:
        yield
    except InputError as error:
        message = re.sub(r", or list (it|the feature) in logs\.ignore", "", str(error))
        raise InputError(re.sub(r"Set logs\.(decimal|day_first)", r"Set \1", message)) from None


def spelling_of(study: Study) -> Spelling:
    return Spelling(study.decimal, study.day_first, study.categorical, study.lists)


def columns_of(study: Study) -> list[str]:
    """The covariates, with each sequence's columns in place of its name."""
    return list(dict.fromkeys(column for name in study.names for column in study.sequences.get(name, [name])))


def check_roles(study: Study) -> None:
    roles = {"id": study.id}
    if not study.events:
        roles |= {"proxy": study.proxy, "outcome": study.outcome}
    if study.experiment:
        roles["assignment"] = study.experiment.assignment
    taken: dict[str, str] = {}
    for role, name in roles.items():
        if taken.setdefault(fold(name), role) != role:
            raise InputError(
                f"The column {name!r} is both the {taken[fold(name)]} and the {role}. They must differ."
            )
    for name in columns_of(study):
        if role := taken.get(fold(name), ""):
            raise InputError(
                f"The {role} {name!r} is among the covariates. Remove it: covariates describe people as they "
                "were before the proxy's window."
            )


def stored_id_type(source: Source, name: str) -> pa.DataType:
    kinds = {
        piece.file.schema.field(header).type
        if (header := piece.headers[name]) not in piece.partitions
        else pa.string()
        for piece in source.pieces
    }
    kind = kinds.pop()
    return kind if not kinds and pa.types.is_integer(kind) else pa.string()


def read_people(
    location: Table,
    table: str,
    id_name: str,
    covariates: Sequence[str],
    spelling: Spelling,
    **roles: str,
) -> People:
    """`roles` names the columns for any of `treated`, `outcome` and `assigned`."""

    def read(outcome: Kind) -> tuple[Source, pa.Table]:
        columns = [Column(name, outcome if role == "outcome" else "flag") for role, name in roles.items()]
        source = open_table(
            location, table, [Column(id_name, "id"), *columns], named=covariates, spelling=spelling
        )
        return source, source.read()

    try:
        try:
            source, rows = read("number")
        except InputError as error:
            if not re.search(r"is not a number: ' *(yes|no|[yntf]) *'", str(error), re.IGNORECASE):
                raise
            source, rows = read("flag")
    except InputError as error:
        for role, word in ("treated", "proxy"), ("assigned", "assignment"):
            if f"{roles.get(role)} is not 0 or 1" in str(error):
                raise InputError(
                    f"{error} The {word} must be binary: 0 or 1, false or true, no or yes."
                ) from None
        raise
    ids = rows[id_name].combine_chunks()
    if len(pc.unique(ids)) < len(ids):
        counts = pc.value_counts(ids)
        repeated = counts.filter(pc.greater(counts.field("counts"), 1))
        raise InputError(
            f"{source.location}: {len(repeated):,} ids in {id_name!r} are repeated, such as "
            f"{repeated[0]['values'].as_py()[:60]!r}. Give each person one row. A log of events "
            "needs [events]."
        )
    values = {role: rows[name].to_numpy().astype(np.float64) for role, name in roles.items()}
    return People(
        source.location,
        ids,
        stored_id_type(source, id_name),
        rows.select(covariates),
        source.untyped,
        **values,
    )


def check_logs(people: People, study: Study) -> None:
    _check_arms(people.source, f"proxy {study.proxy!r}", people.treated)
    _check_outcome(people, study)
    if people.outcome.min() == people.outcome.max():
        raise InputError(
            f"{people.source}: the outcome {study.outcome!r} never varies: it is "
            f"{people.outcome[0]:g} for everyone."
        )


def check_experiment(people: People, study: Study) -> None:
    assert study.experiment
    _check_arms(people.source, f"assignment {study.experiment.assignment!r}", people.assigned)
    _check_outcome(people, study)


def _check_arms(source: str, what: str, arms: np.ndarray) -> None:
    ones = int(arms.sum())
    if ones in (0, len(arms)):
        raise InputError(
            f"{source}: the {what} never varies: it is {int(ones > 0)} for everyone, so there is "
            "nobody to compare with."
        )
    if min(ones, len(arms) - ones) < LEAST_IN_ARM:
        raise InputError(
            f"{source}: the {what} is 1 for {ones:,} people and 0 for {len(arms) - ones:,}. At "
            f"least {LEAST_IN_ARM} of each are needed."
        )


def _check_outcome(people: People, study: Study) -> None:
    if len(rows := np.flatnonzero(~(np.abs(people.outcome) < _LARGEST_OUTCOME))):
        raise InputError(
            f"{people.source}: the outcome {study.outcome!r} is {people.outcome[rows[0]]:g} for "
            f"{people.ids[rows[0]].as_py()[:60]!r}. Correct or remove that row."
        )
