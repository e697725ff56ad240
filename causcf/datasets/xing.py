"""The files of the RecSys Challenge 2017, by Xing, as the CausCF paper uses them.

An impression is a recommendation, and a click, bookmark or application is a purchase. Both are stamped with
their UTC day, and a session is a user's day. The files may not be shared, so this follows their description.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from causcf.datasets.parquet import open_tables
from causcf_core import files, progress
from causcf_core.errors import InputError
from causcf_core.features.conforming import unreadable
from causcf_core.tables import Column, Source, Spelling, open_table
from causcf_core.tables.columns import fold, is_among
from causcf_core.tables.times import DAY, to_datetime
from causcf_core.tables.values import is_text, plain, to_numbers
from causcf_core.tables.versions import index_in

_IMPRESSION, _POSITIVE, _LAST_TYPE = 0, (1, 2, 3), 5
_INTERACTIONS = (
    Column("user_id", "id"),
    Column("item_id", "id"),
    Column("interaction_type", "whole"),
    Column("created_at", "time"),
)
_LISTS = ("jobroles", "title", "tags", "edu_fieldofstudies")
_CODES = ("career_level", "discipline_id", "industry_id", "country", "region", "employment", "edu_degree")
_ROWS_BETWEEN_MERGES = 5_000_000
_TIME = pa.timestamp("us", "UTC")
_JOB = """\
# The RecSys Challenge 2017 data, by Xing. They may not be shared.
output = "out"

[logs]
exposures = "exposures.parquet"
purchases = "purchases.parquet"
{profiles}controls = 5
window = "24h"  # times are the starts of their days, so this is the same day
purchases_until = {until:%Y-%m-%dT%H:%M:%SZ}
"""


@dataclass(frozen=True)
class Imported:
    tables: dict[str, pa.Table]
    job: str  # the text of the job file


def read_logs(source: str, min_users: int = 10, min_days: int = 10) -> Imported:
    """Keeps items that `min_users` users interacted with, and users who were active on `min_days` days.

    Both count rows of any type, on the whole file. It is read twice, and only distinct rows are held.
    """
    if min(min_users, min_days) < 1:
        raise InputError("--min-users and --min-days must be at least 1.")
    if (path := _find(source, "interactions")) is None:
        raise InputError(f"{source} holds no interactions.csv. Give the folder with the challenge's files.")
    interactions = _open(path, "interactions", _INTERACTIONS)
    profiles = {name: _open_profiles(source, name) for name in ("users", "items")}

    active, popular = _Distinct(min_days), _Distinct(min_users)
    for rows in _days(interactions):
        active.add(rows["user_id"], rows["day"])
        popular.add(rows["item_id"], rows["user_id"])
    users, items = active.frequent(), popular.frequent()

    parts = []
    for rows in _days(interactions):
        user, item = index_in(rows["user_id"], users), index_in(rows["item_id"], items)
        kind = rows["kind"].to_numpy()
        kept = (user >= 0) & (item >= 0) & np.isin(kind, (_IMPRESSION, *_POSITIVE))
        events = pa.table({"user": user, "day": rows["day"], "item": item, "seen": kind == _IMPRESSION})
        parts.append(_distinct(events.filter(kept)))
    events = _distinct(pa.concat_tables(parts)).sort_by(
        [(name, "ascending") for name in ("user", "day", "item")]
    )
    seen, bought = events.filter(events["seen"]), events.filter(pc.invert(events["seen"]))
    if not (len(seen) and len(bought)):
        raise InputError(
            f"{path}: no {'click, bookmark or application' if len(seen) else 'impression'} is left among the "
            f"{len(users):,} users with {min_days} days and the {len(items):,} items with {min_users} users. "
            "Lower --min-days or --min-users."
        )

    exposures = _log(seen, users, items)
    session_id = pc.binary_join_element_wise(exposures["user_id"], seen["day"].cast(pa.string()), "/")
    tables = {
        "exposures": exposures.add_column(0, "session_id", session_id),
        "purchases": _log(bought, users, items),
    }
    for (name, listed), ids in zip(profiles.items(), (users, items), strict=True):
        if listed:
            tables[name] = _read_profiles(listed, name[:-1], ids)
    unvisited = len(bought.join(seen, ["user", "day"], join_type="left anti"))
    progress.say(
        f"Kept {len(users):,} users and {len(items):,} items: {len(seen):,} impressions and {len(bought):,} "
        "positive interactions, each counted once a day. "
        f"{unvisited:,} of those are on days with no impression, and so in no session."
    )
    return Imported(tables, _describe_job(tables, pc.max(events["day"].cast(pa.int32())).as_py()))


def write_logs(folder: str, imported: Imported) -> str:
    """Writes the logs and, last, `job.toml`, whose path it returns."""
    with open_tables(folder) as append:
        append(imported.tables)
    files.write_atomic(job := files.join(folder, "job.toml"), imported.job)
    return job


class _Distinct:
    """Finds the keys that occur with at least `least` distinct values. Those that have are forgotten."""

    def __init__(self, least: int) -> None:
        self._least, self._reached = least, pa.array([], pa.string())
        self._parts: list[pa.Table] = []
        self._unmerged = 0

    def add(self, key: pa.ChunkedArray, value: pa.ChunkedArray) -> None:
        rows = _distinct(pa.table({"key": key, "value": value}))
        self._parts.append(rows := self._open(rows))
        self._unmerged += len(rows)
        if self._unmerged > max(_ROWS_BETWEEN_MERGES, len(self._parts[0])):
            self.frequent()

    def frequent(self) -> pa.Array:
        rows = _distinct(pa.concat_tables(self._parts))
        counts = pc.value_counts(rows["key"])
        reached = counts.field("values").filter(pc.greater_equal(counts.field("counts"), self._least))
        self._reached = pa.concat_arrays([self._reached, reached]).sort()
        self._parts, self._unmerged = [self._open(rows)], 0
        return self._reached

    def _open(self, rows: pa.Table) -> pa.Table:
        return rows.filter(index_in(rows["key"], self._reached) < 0)


def _distinct(rows: pa.Table) -> pa.Table:
    return rows.group_by(rows.column_names, use_threads=False).aggregate([])


def _find(source: str, name: str) -> str | None:
    paths = (files.join(source, f"{name}.csv{suffix}") for suffix in ("", ".gz"))
    return next(filter(files.exists, paths), None)


def _open(path: str, name: str, columns: tuple[Column, ...], features: bool = False) -> Source:
    """Headers may carry a table's name and a dot, so each is renamed to what follows the dot."""
    headers = open_table(path, name, (), features=True).features.names
    known = {fold(column.name): column.name for column in columns}
    bare = {header.rpartition(".")[2]: header for header in headers if "." in header}
    renames = {known.get(fold(ours), ours): header for ours, header in bare.items()}
    spelling = Spelling(lists=_LISTS, categorical=_CODES)
    return open_table(path, name, columns, renames=renames, features=features, spelling=spelling)


def _open_profiles(source: str, name: str) -> Source | None:
    if (path := _find(source, name)) is None:
        progress.say(f"{source} holds no {name}.csv, so {name} will have no features.")
        return None
    published = (Column("created_at", "time", required=False, may_be_empty=True),)
    return _open(path, name, (Column("id", "id"), *published * (name == "items")), features=True)


def _days(interactions: Source) -> Iterator[pa.Table]:
    for rows in interactions.batches():
        kind = rows["interaction_type"].to_numpy()
        if len(unknown := kind[(kind < 0) | (kind > _LAST_TYPE)]):
            raise InputError(
                f"{interactions.location}: interaction_type is {unknown[0]}, and the challenge's run "
                f"from 0 to {_LAST_TYPE}."
            )
        day = pa.array((rows["created_at"].to_numpy() // DAY).astype(np.int32), pa.date32())
        yield pa.table({"user_id": rows["user_id"], "item_id": rows["item_id"], "kind": kind, "day": day})


def _log(events: pa.Table, users: pa.Array, items: pa.Array) -> pa.Table:
    ids = {"user_id": users.take(events["user"]), "item_id": items.take(events["item"])}
    return pa.table(ids | {"timestamp": events["day"].cast(_TIME)})


def _read_profiles(source: Source, side: str, ids: pa.Array) -> pa.Table:
    """Features get their side's name in front, since users and items have several in common."""
    rows = pa.concat_tables(rows.filter(index_in(rows["id"], ids) >= 0) for rows in source.batches())
    if not len(rows):
        raise InputError(f"{source.location}: no id matches a {side} of the interactions, such as {ids[0]}.")
    columns = {f"{side}_id": rows["id"]}
    if side == "item" and "created_at" in rows.column_names:  # so that no job is a control before it existed
        columns["valid_from"] = pc.floor_temporal(rows["created_at"].cast(_TIME), unit="day")
    for name in source.features.names:
        cells = plain(rows[name])
        is_code = not is_text(cells.type) or is_among(name, _CODES)
        numbers = cells if is_code else to_numbers(cells)
        columns[f"{side}_{name}"] = cells if is_code or len(unreadable(cells, numbers)) else numbers
    return pa.table(columns)


def _describe_job(tables: dict[str, pa.Table], last_day: int) -> str:
    profiles = "".join(f'{name} = "{name}.parquet"\n' for name in ("users", "items") if name in tables)
    return _JOB.format(profiles=profiles, until=to_datetime((last_day + 1) * DAY))
