"""Whether a user did something with an item within a span of time, for millions of pairs at once."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa

from causcf_core.spans import spread_spans
from causcf_core.tables.versions import latest_rows
from pipelines.arrays import list_lengths, unnest


@dataclass(frozen=True)
class Pairs:
    """Sessions sorted by user and time, and the units of their pairs. Users and units are numbers from 0."""

    user: np.ndarray
    time: np.ndarray
    lengths: np.ndarray
    unit: np.ndarray  # one value a pair

    @classmethod
    def of(cls, sessions: pa.Table) -> Self:
        user, time = sessions["user"].to_numpy(), sessions["time"].to_numpy()
        return cls(user, time, list_lengths(sessions["unit"]), unnest(sessions["unit"]))

    def spread(self, per_session: np.ndarray) -> np.ndarray:
        return np.repeat(per_session, self.lengths)


class Events:
    """Events sorted by user and time.

    Each gets one integer key that orders it by user, unit and time, so that a pair costs one search. A user
    whose n events start at row r owns the keys from r * units, n of them for each unit.
    """

    def __init__(self, user: np.ndarray, time: np.ndarray, unit: np.ndarray, users: int, units: int) -> None:
        self._user, self._time, self._unit, self._units = user, time, unit, units
        self._count = np.bincount(user, minlength=users)
        self._first = np.cumsum(self._count) - self._count
        self._keys = np.append(np.sort(self._key_of_each()), np.iinfo(np.int64).max)

    def _key_of_each(self) -> np.ndarray:
        user = self._user
        return self._first[user] * (self._units - 1) + np.arange(len(user)) + self._unit * self._count[user]

    def _rows_before(self, user: np.ndarray, time: np.ndarray) -> np.ndarray:
        """How many of each user's events come before that time."""
        last = latest_rows(self._user, self._time, user, time - 1)
        return np.where(last >= 0, last + 1 - self._first[user], 0)

    def _key_ranges(self, pairs: Pairs, start: int, end: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Which pairs' users have any event in the span, and the lowest key and number of keys for each."""
        skipped = self._rows_before(pairs.user, pairs.time + start)
        in_span = self._rows_before(pairs.user, pairs.time + end) - skipped
        asked = in_span > 0
        user, lengths, chosen = pairs.user[asked], pairs.lengths[asked], pairs.spread(asked)
        lowest = np.repeat(self._count[user], lengths) * pairs.unit[chosen]
        lowest += np.repeat(self._first[user] * self._units + skipped[asked], lengths)
        return chosen, lowest, np.repeat(in_span[asked], lengths)

    def match(self, pairs: Pairs, start: int, end: int) -> np.ndarray:
        """Which pairs have an event from `start` until just before `end`, both counted from their session."""
        matched, lowest, width = self._key_ranges(pairs, start, end)
        matched[matched] = self._keys[np.searchsorted(self._keys, lowest)] - lowest < width
        return matched

    def total(self, pairs: Pairs, start: int, end: int, values: np.ndarray) -> np.ndarray:
        """For each pair, the sum of `values`, one an event, over the events that `match` would find."""
        chosen, lowest, width = self._key_ranges(pairs, start, end)
        pair, place = spread_spans(*(np.searchsorted(self._keys, key) for key in (lowest, lowest + width)))
        in_order = values[np.argsort(self._key_of_each())]
        return np.bincount(np.flatnonzero(chosen)[pair], in_order[place], len(chosen))

    def within(self, pairs: Pairs, start: int, end: int) -> tuple[np.ndarray, np.ndarray]:
        """The session and unit of every event in a session's span, whether or not it has such a pair."""
        first = self._first[pairs.user]
        session, row = spread_spans(
            *(first + self._rows_before(pairs.user, pairs.time + edge) for edge in (start, end))
        )
        return session, self._unit[row]
