"""The five tables of a job."""

import dataclasses
import hashlib
import json
from typing import get_args

import pyarrow as pa

from causcf_core.errors import InputError, suggest
from causcf_core.log_settings import Logs, TableName
from causcf_core.tables.columns import Column, Spelling, fold
from causcf_core.tables.paths import find_files
from causcf_core.tables.source import Source, open_table

_SESSION, _USER, _ITEM = (Column(name, "id") for name in ("session_id", "user_id", "item_id"))
_TIME = Column("timestamp", "time")
_VALID_FROM = Column("valid_from", "time", required=False, may_be_empty=True)
_COLUMNS: dict[TableName, tuple[Column, ...]] = {
    "exposures": (_SESSION, _USER, _ITEM, _TIME, Column("exposed", "flag", required=False)),
    "leaves": (_SESSION, Column("leave_position", "whole")),
    "purchases": (_USER, _ITEM, _TIME, Column("quantity", "number", required=False, may_be_empty=True)),
    "users": (_USER, _VALID_FROM),
    "items": (_ITEM, _VALID_FROM),
}
_OTHER_NAMES = {"exposures": ["position", "treatment"], "purchases": ["amount"]}


def given_tables(logs: Logs) -> list[TableName]:
    return [name for name in get_args(TableName) if getattr(logs, name)]


def open_log(logs: Logs, name: TableName, location: str | pa.Table | None = None) -> Source:
    columns, renames = _COLUMNS[name], logs.columns.get(name, {})
    has_features = name in ("users", "items")
    known = [column.name for column in columns] + _OTHER_NAMES.get(name, [])
    spelt = {fold(ours): ours for ours in known}  # or `Valid_From` would become a feature
    renames = {
        ours if spelt.get(fold(ours)) in renames else spelt.get(fold(ours), ours): theirs
        for ours, theirs in renames.items()
    }
    for ours in renames:
        if ours not in known and not has_features:
            raise InputError(
                f"logs.columns.{name}: {ours!r} is not one of our columns. {suggest(ours, known)}"
            )
    if name == "exposures" and logs.leaves:
        columns += (Column("position", "position"),)
    if name == "exposures" and logs.treatments:
        columns += (Column("treatment", "id", may_be_empty="" in logs.treatments),)
    if name == "purchases" and logs.outcome != "purchase":
        others = (column for column in columns if column.name != logs.outcome)
        columns = (*others, Column(logs.outcome, "number", may_be_empty=logs.outcome == "quantity"))
    spelling = Spelling.of(logs)
    if name == "items" and logs.item_level:
        spelling = dataclasses.replace(spelling, categorical=(*logs.categorical, logs.item_level))
    location = getattr(logs, name) if location is None else location
    return open_table(location, name, columns, renames=renames, features=has_features, spelling=spelling)


def fingerprint(logs: Logs) -> str:
    """Changes when an input file or a [logs] setting does. Reads no file's content."""
    found = [entry for name in given_tables(logs) for entry in find_files(getattr(logs, name), name)]
    state = [logs.identity(), [(entry.path, entry.size, entry.modified) for entry in found]]
    return hashlib.sha256(json.dumps(state, sort_keys=True).encode()).hexdigest()[:32]
