"""One row a person from a log of events: covariates before, first use of the proxy during, outcome after.

Who is in the study is settled by the first window alone. Taking in someone because they appear later would
select on the outcome.
"""

import dataclasses
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pydantic

from causcf.split_treatment.people import People, Table, read_people, stored_id_type
from causcf.split_treatment.study import Events, Study
from causcf_core.errors import InputError, suggest
from causcf_core.tables import Column, Spelling, open_table
from causcf_core.tables.columns import fold
from causcf_core.tables.times import MICROSECOND
from causcf_core.tables.versions import index_in

_MOST_CELLS = 600_000_000  # people x event names x steps


class Recipe(pydantic.BaseModel, frozen=True):
    """How covariates come from events. A saved model keeps it, to build the same ones for new people."""

    windows: Events
    counted: tuple[str, ...]  # event names
    static: tuple[str, ...]  # columns of the table of people

    @property
    def steps(self) -> int:
        return self.windows.before // self.windows.step

    def summaries(self, event: str) -> list[str]:
        kinds = "count", "active", "idle", *(["sum"] if self.windows.value else [])
        return [f"{event}:{kind}" for kind in kinds]

    def sequence(self, event: str) -> list[str]:
        """The oldest step first; none if sequences are off."""
        return [
            f"{event}:-{ago}" for ago in range(self.steps, 0, -1) if self.windows.sequences and self.steps > 1
        ]


@dataclass(frozen=True)
class Log:
    source: str
    ids: pa.Array  # distinct
    id_type: pa.DataType
    names: list[str]  # distinct
    person: np.ndarray  # each event's place in `ids`
    name: np.ndarray  # and in `names`
    time: np.ndarray
    value: np.ndarray

    def is_named(self, name: str) -> np.ndarray:
        return self.name == (self.names.index(name) if name in self.names else -1)


def read_log(location: Table, id_name: str, windows: Events, spelling: Spelling) -> Log:
    columns = [Column(id_name, "id"), Column(windows.name, "id"), Column(windows.time, "time")]
    if windows.value:
        columns.append(Column(windows.value, "number", may_be_empty=True))
    if len({column.name for column in columns}) < len(columns):
        raise InputError("The id, and the time, name and value under [events], must be different columns.")
    source = open_table(location, "events", columns, spelling=spelling)
    rows = source.read()
    people, names = (pc.dictionary_encode(rows[name]).combine_chunks() for name in (id_name, windows.name))
    return Log(
        source.location,
        people.dictionary,
        stored_id_type(source, id_name),
        names.dictionary.to_pylist(),
        people.indices.to_numpy(),
        names.indices.to_numpy(),
        rows[windows.time].to_numpy(),
        np.nan_to_num(rows[windows.value].to_numpy(), posinf=np.inf, neginf=-np.inf)
        if windows.value
        else np.zeros(0),
    )


def plan(study: Study, log: Log) -> Recipe:
    """A covariate is an event's name if the log has it, and otherwise a column of the table of people."""
    assert study.events
    static = [name for name in study.names if name not in log.names]
    require_events(log, [] if study.events.people else static)
    return Recipe(
        windows=study.events.model_copy(update={"people": None}),
        counted=tuple(name for name in study.names if name in log.names),
        static=tuple(static),
    )


def _offsets(times: np.ndarray, start: datetime) -> np.ndarray:
    return times - round(start.timestamp() * 1e6)


def _within(offsets: np.ndarray, begin: timedelta, length: timedelta) -> np.ndarray:
    return (offsets >= begin // MICROSECOND) & (offsets < (begin + length) // MICROSECOND)


def _check_window(
    log: Log, inside: np.ndarray, name: str, begin: datetime, length: timedelta, step: timedelta
) -> tuple[str, ...]:
    """Refuses an empty window, and returns a warning if the log covers only part of it."""
    if not inside.any():
        first, last = np.array([log.time.min(), log.time.max()], "datetime64[us]").astype("datetime64[m]")
        raise InputError(
            f"{log.source}: no event falls in the `{name}` window, {begin:%Y-%m-%d %H:%M} to "
            f"{begin + length:%Y-%m-%d %H:%M} UTC. The log runs from {first} to {last}. Check `start`."
        )
    first, last = (
        int(end) * MICROSECOND for end in _offsets(np.array([log.time.min(), log.time.max()]), begin)
    )
    if (short := max(first, timedelta(0)) + max(length - last, timedelta(0))) <= 2 * step:
        return ()
    return (
        f"{log.source} does not cover {short / timedelta(days=1):.1f} days of the `{name}` window. "
        "Everyone counts as idle in them.",
    )


def require_events(log: Log, names: Iterable[str]) -> None:
    for name in names:
        if name not in log.names:
            raise InputError(f"{log.source}: no event is named {name!r}. {suggest(name, log.names[:30])}")


def _other_spellings(log: Log, names: Iterable[str]) -> tuple[str, ...]:
    names = set(names)
    folded = {fold(name): name for name in sorted(names)}
    return tuple(
        f"{log.source} has events named {other!r}, which are not counted as {folded[fold(other)]!r}."
        for other in log.names
        if other not in names and fold(other) in folded
    )


def roster(
    log: Log,
    recipe: Recipe,
    start: datetime,
    table: "Table | None",
    id_name: str,
    spelling: Spelling,
    **roles: str,
) -> People:
    """Those in `table`, or else everyone with an event in the first window, with their covariates."""
    windows, offsets = recipe.windows, _offsets(log.time, start)
    early = _within(offsets, -windows.before, windows.before)
    warnings = _check_window(log, early, "before", start - windows.before, windows.before, windows.step)
    # A small log may lack a rare event. One that spells it another way, or lacks them all, is a mistake.
    absent, spellings = [name for name in recipe.counted if name not in log.names], set(map(fold, log.names))
    require_events(
        log, (name for name in absent if fold(name) in spellings or len(absent) == len(recipe.counted))
    )
    warnings += tuple(f"{log.source} has no event named {name!r}, so it counts as 0." for name in absent)
    warnings += _other_spellings(log, recipe.counted)
    if table is not None:
        people = read_people(table, "people", id_name, recipe.static, spelling, **roles)
    else:
        ids = log.ids.take(np.unique(log.person[early]))
        ids = ids.take(pc.sort_indices(ids))
        people = People(
            log.source,
            ids,
            log.id_type,
            pa.table({}),
            left_out={"no event in the first window": len(log.ids) - len(ids)},
        )
    size, rows = len(people.ids), _rows(log, people)
    if not (rows >= 0).any():
        raise InputError(
            f"{people.source}: none of its ids, such as {people.ids[0].as_py()[:60]!r}, is in {log.source}."
        )
    if size * len(recipe.counted) * recipe.steps > _MOST_CELLS:
        raise InputError(
            f"People times event names times steps is above {_MOST_CELLS:,}. Set a longer events.step."
        )

    columns = {name: people.covariates[name] for name in recipe.static}
    for event in recipe.counted:
        chosen = np.flatnonzero(early & log.is_named(event) & (rows >= 0))
        steps = offsets[chosen] // (windows.step // MICROSECOND) + recipe.steps
        counts = (
            np.bincount(steps * size + rows[chosen], minlength=recipe.steps * size)
            .reshape(-1, size)
            .astype(np.float32)
        )
        active = counts > 0
        summaries = [
            counts.sum(axis=0),
            active.sum(axis=0),
            np.where(active.any(axis=0), active[::-1].argmax(axis=0), recipe.steps),
        ]
        if windows.value:
            summaries.append(np.bincount(rows[chosen], log.value[chosen], size))
        columns |= dict(zip(recipe.summaries(event), summaries, strict=True))
        columns |= dict(zip(recipe.sequence(event), counts, strict=False))
    return dataclasses.replace(people, covariates=pa.table(columns), warnings=warnings)


def _rows(log: Log, people: People) -> np.ndarray:
    """Each event's row among `people`, or -1."""
    return index_in(log.ids, people.ids).astype(np.int64)[log.person]


def follow_up(people: People, log: Log, study: Study, start: datetime) -> People:
    """Adds the proxy and the outcome, and leaves out those whose first use came before the proxy's window."""
    assert study.events
    require_events(log, [study.proxy, study.outcome])
    windows, offsets = study.events, _offsets(log.time, start)
    rows, size = _rows(log, people), len(people.ids)
    during, after = (
        _within(offsets, timedelta(0), windows.during),
        _within(offsets, windows.during, windows.after),
    )
    warnings = _check_window(log, during, "during", start, windows.during, windows.step)
    warnings += _check_window(log, after, "after", start + windows.during, windows.after, windows.step)
    warnings += _other_spellings(log, {study.proxy, study.outcome}.difference(study.names))

    def per_person(chosen: np.ndarray, amounts: np.ndarray | None = None) -> np.ndarray:
        return np.bincount(rows[chosen], None if amounts is None else amounts[chosen], size).astype(
            np.float64
        )

    uses, results = log.is_named(study.proxy) & (rows >= 0), log.is_named(study.outcome) & (rows >= 0) & after
    if windows.measure == "active":
        steps = (offsets[results] - windows.during // MICROSECOND) // (windows.step // MICROSECOND)
        outcome = np.bincount(np.unique(steps * size + rows[results]) % size, minlength=size).astype(
            np.float64
        )
    else:
        outcome = per_person(results, log.value if windows.measure == "sum" else None)
    new = per_person(uses & (offsets < 0)) == 0
    if not new.any():
        raise InputError(
            f"{log.source}: everyone used {study.proxy!r} before `start`, so nobody has a first use after it."
        )
    return dataclasses.replace(
        people,
        ids=people.ids.filter(new),
        covariates=people.covariates.filter(new),
        treated=np.minimum(per_person(uses & during), 1)[new],
        outcome=(np.minimum(outcome, 1) if windows.measure == "any" else outcome)[new],
        assigned=people.assigned[new] if len(people.assigned) else people.assigned,
        left_out=people.left_out | {"used the proxy before its window": int((~new).sum())},
        warnings=people.warnings + warnings,
    )
