"""Places each pair of a feed by its slot, its session's depth and its distance from the leave position."""

import dataclasses
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np

from causcf_core.errors import InputError
from causcf_core.records.sessions import Sessions
from causcf_core.statistics.jackknife import user_groups

MAX_SLOTS = 64
_SAMPLE_PAIRS = 500_000


@dataclass(frozen=True)
class Slots:
    """The slot that starts at each of `starts` runs up to the next. Most feeds get one a position."""

    starts: np.ndarray

    def __len__(self) -> int:
        return len(self.starts)

    @classmethod
    def choose(cls, shards: Iterable[Sessions]) -> Self:
        """From the first few shards. A long feed's positions share slots, least so where users leave."""
        served, last_seen = [], []
        for sessions in shards:
            position, leave = _positions(sessions)
            served.append(position)
            last_seen.append(leave.clip(position.min(), position.max()))
            if sum(map(len, served)) >= _SAMPLE_PAIRS:
                break
        positions = np.concatenate(served or [np.zeros(1, int)])
        starts = np.unique(positions)
        if len(starts) > MAX_SLOTS:
            even = np.linspace(0, 1, MAX_SLOTS // 8, endpoint=False)
            by_leaving = np.linspace(0, 1, MAX_SLOTS - MAX_SLOTS // 4, endpoint=False)
            chosen = [
                starts[: MAX_SLOTS // 8],  # buying falls fastest at the top
                np.quantile(positions, even, method="lower"),
                np.quantile(np.concatenate(last_seen), by_leaving, method="lower") + 1,
            ]
            starts = np.unique(np.concatenate(chosen))
        return cls(starts.astype(np.int64))

    def place(self, sessions: Sessions) -> "Placed":
        position, leave = _positions(sessions)
        session, first = sessions.session_of_pair, sessions.offsets[:-1]
        seen = sessions.treatment.astype(bool)

        # Rows are a session's distinct positions, so gaps close up and a grid's row counts once.
        opens_row = np.append(True, position[1:] != position[:-1])
        opens_row[first] = True
        rows = np.add.reduceat(opens_row, first, dtype=np.int64)
        seen_rows = np.add.reduceat(opens_row & seen, first, dtype=np.int64)
        lag = np.cumsum(opens_row) - (np.cumsum(rows) - rows + seen_rows)[session]

        slot = (np.searchsorted(self.starts, position, "right") - 1).clip(0)
        depth = np.searchsorted(self.starts, np.minimum(leave, position[sessions.offsets[1:] - 1]), "right")
        # A slot of several positions can be partly seen. Its pairs must still fall on their own side.
        pair_depth = np.where(seen, np.maximum(depth[session], slot + 1), np.minimum(depth[session], slot))
        group = user_groups(sessions.user_id.to_pylist())
        return Placed(
            sessions, group, depth, seen_rows, rows - seen_rows, session, position, slot, pair_depth, lag
        )


@dataclass(frozen=True)
class Placed:
    sessions: Sessions

    # One value a session.
    group: np.ndarray  # of its user
    depth: np.ndarray  # slots that it reached
    seen_rows: np.ndarray
    unseen_rows: np.ndarray

    # One value a pair.
    session: np.ndarray
    position: np.ndarray
    slot: np.ndarray
    pair_depth: np.ndarray  # above `slot` exactly when the pair was seen
    lag: np.ndarray  # 0 for the last seen row, 1 for the first unseen one

    @property
    def ran_out(self) -> np.ndarray:
        """For each session, 1 if it saw all that it was served."""
        return (self.unseen_rows == 0).astype(np.int64)

    def around_leave(self, rows: int) -> np.ndarray:
        """The pairs within `rows` of the leave position, or fewer so that both sides have as many."""
        reach = np.minimum(np.minimum(self.seen_rows, self.unseen_rows), rows)[self.session]
        return np.flatnonzero((self.lag <= reach) & (self.lag > -reach))


class Additive:
    """For dataclasses whose array fields are sums: `a + b` holds the sums of both."""

    def __add__(self, other: Self) -> Self:
        sums = {name: value for name, value in vars(self).items() if isinstance(value, np.ndarray)}
        added = {name: value + getattr(other, name) for name, value in sums.items()}
        return dataclasses.replace(self, **added)  # type: ignore[type-var]


def add_at(sums: np.ndarray, index: tuple[np.ndarray, ...], values: np.ndarray | float = 1.0) -> None:
    """`sums[index] += values`, counting repeats. NumPy is far faster at this on flat arrays of one type."""
    np.add.at(sums.reshape(-1), np.ravel_multi_index(index, sums.shape), np.asarray(values, sums.dtype))


def add_cells(cell: np.ndarray, *terms: tuple[np.ndarray, np.ndarray | None]) -> None:
    """For each array of sums and its values, adds the values at the flat indices `cell`. `None` counts."""
    for sums, values in terms:
        sums += np.bincount(cell, values, sums.size).reshape(sums.shape)


def _positions(sessions: Sessions) -> tuple[np.ndarray, np.ndarray]:
    if sessions.position is None or sessions.leave_position is None:
        raise InputError("A regression discontinuity needs logs with positions and a `leaves` table.")
    return sessions.position, sessions.leave_position
