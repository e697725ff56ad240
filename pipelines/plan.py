"""All that is checked and decided before Beam starts: files, headers, and how the work is cut up."""

import math
from dataclasses import dataclass
from typing import get_args

from causcf_core.errors import InputError, suggest
from causcf_core.features.history import Side, feature_names
from causcf_core.log_settings import Logs, TableName
from causcf_core.progress import say
from causcf_core.tables import Source, open_log
from causcf_core.tables.columns import find_header, fold, is_among
from causcf_core.tables.formats import BATCH_CELLS
from causcf_core.tables.logs import given_tables
from causcf_core.tables.pieces import Piece
from causcf_core.tables.values import TEXT_LIST

_BUCKET_CELLS = 10_000_000  # two million slots


@dataclass(frozen=True)
class Sizes:
    """How the work is cut up. The content of the records does not depend on it."""

    buckets: int | None = None  # by default, from the size of the logs
    fan_out: int = 256
    task_cells: int = BATCH_CELLS
    shard_pairs: int = 250_000
    sampled_users: int = 200_000  # the most that vocabularies and scaling are taken from


@dataclass(frozen=True)
class ReadTask:
    table: TableName
    name: str
    pieces: tuple[Piece, ...]


def open_logs(logs: Logs) -> dict[TableName, Source]:
    sources = {name: open_log(logs, name) for name in given_tables(logs)}
    _check_treatment(logs, sources["exposures"])
    _check_features(logs, sources)
    _check_history_names(logs, sources)
    _warn_of_idle_ignore(logs, sources)
    return sources


def level_column(logs: Logs, sources: dict[TableName, Source]) -> str | None:
    """The column of the items table that `item_level` names."""
    if not logs.item_level:
        return None
    items = sources["items"]
    name = find_header(logs.item_level, items.features.names, items.location)
    if name is None:
        offer = suggest(logs.item_level, items.features.names) if items.features else "It has only ids."
        raise InputError(
            f"{items.location}: item_level = {logs.item_level!r} is not a feature column. {offer}"
        )
    if items.features.field(name).type == TEXT_LIST:
        raise InputError(
            f"{items.location}: item_level {name!r} holds lists. Choose a column with one value an item."
        )
    return name


def _check_treatment(logs: Logs, exposures: Source) -> None:
    setting = next((name for name in ("leaves", "controls", "treatments") if getattr(logs, name)), None)
    if setting and "exposed" in exposures.names:
        raise InputError(
            f"{exposures.location} has an `exposed` column, and logs.{setting} is set too. Both say which "
            "slots were seen, so remove one."
        )
    for piece in () if setting else exposures.pieces:
        if "exposed" not in piece.headers:
            raise InputError(
                f"{piece.file.path}: nothing says which slots were seen. Set logs.leaves to a table of leave "
                "positions, or add an `exposed` column of 0 and 1. If every row was seen, set "
                "logs.controls = 5 to sample unseen items."
            )


def _check_features(logs: Logs, sources: dict[TableName, Source]) -> None:
    names = {table: source.features.names for table, source in sources.items() if table in ("users", "items")}
    level = level_column(logs, sources)
    for table, features in names.items():
        for name in features:
            is_shared = table == "items" and name != level and is_among(name, names.get("users", ()))
            if is_shared or name.lower() in ("user_id", "item_id"):
                clash = (
                    f"a feature in {logs.users} too" if is_shared else "the name of one of the model's ids"
                )
                raise InputError(
                    f"{sources[table].location}: the feature {name!r} is {clash}. Rename it with "
                    f'{table[:-1]}_{name} = "{name}" under [logs.columns.{table}], or list it in logs.ignore.'
                )
        spelt = {name.lower(): name for name in features}
        if twin := next((name for name in features if spelt[name.lower()] != name), None):
            raise InputError(
                f"{sources[table].location}: the features {twin!r} and {spelt[twin.lower()]!r} differ "
                "only in letter case, which TensorFlow ignores. Rename one in the file."
            )
    known = [name for features in names.values() for name in features]
    for setting in ("categorical", "lists"):
        for name in getattr(logs, setting):
            if not is_among(name, known):
                offer = suggest(fold(name), known) if known else "The job has no features."
                raise InputError(f"logs.{setting}: {name!r} is not a feature of users or items. {offer}")


def _warn_of_idle_ignore(logs: Logs, sources: dict[TableName, Source]) -> None:
    """Not an error, as the column may have left the file. But a misspelt one stays a feature."""
    tables = [sources[name] for name in ("users", "items") if name in sources]
    pieces = [piece for source in tables for piece in source.pieces]
    headers = list({name for piece in pieces for name in (*piece.file.schema.names, *piece.partitions)})
    for name in logs.ignore:
        if not is_among(name, headers):
            offer = suggest(name, sorted(headers)) if headers else ""
            say(f"Warning: logs.ignore: users and items have no column {name!r}. {offer}".rstrip())


def _check_history_names(logs: Logs, sources: dict[TableName, Source]) -> None:
    if not logs.history:
        return
    ours = [name for side in get_args(Side) for name in feature_names(side, logs.outcome, logs.history.days)]
    for source in sources.values():
        if taken := [name for name in source.features.names if is_among(name, ours)]:
            raise InputError(
                f"{source.location}: logs.history adds a feature with the name of {taken[0]!r}. Rename that "
                f"column under [logs.columns.{source.name}], or list it in logs.ignore."
            )


def _cells(piece: Piece) -> int:
    return piece.part.rows * len(piece.headers)


def count_buckets(logs: Logs, sources: dict[TableName, Source], workers: int) -> int:
    copies = {"items": 0, "exposures": 1 + (logs.controls or 0)}
    cells = sum(
        _cells(piece) * copies.get(name, 1) for name, source in sources.items() for piece in source.pieces
    )
    return math.ceil(cells / _BUCKET_CELLS / workers) * workers


def group_pieces(source: Source, task_cells: int) -> list[tuple[Piece, ...]]:
    """Small files share a task."""
    groups: dict[int, list[Piece]] = {}
    number = cells = 0
    for piece in source.pieces:
        if cells and cells + _cells(piece) > task_cells:
            number, cells = number + 1, 0
        groups.setdefault(number, []).append(piece)
        cells += _cells(piece)
    return [tuple(pieces) for pieces in groups.values()]


def plan_reading(sources: dict[TableName, Source], task_cells: int) -> list[ReadTask]:
    """The largest tasks come first, since workers take them in turn."""
    tasks = [
        ReadTask(table, f"{number:05}", pieces)
        for table, source in sources.items()
        for number, pieces in enumerate(group_pieces(source, task_cells))
    ]
    return sorted(tasks, key=lambda task: -sum(map(_cells, task.pieces)))
