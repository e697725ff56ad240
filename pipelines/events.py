"""Whether a user did something with an item within a span of time, for millions of pairs at once."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa

from causcf_core.spans import spread_spans
from causcf_core.tables.versions import latest_rows
from pipelines.arrays import list_lengths, to_offsets, unnest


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

    def only(self, wanted: np.ndarray) -> Self:
        """The same sessions, with the pairs at these rising indices."""
        lengths = np.diff(np.searchsorted(wanted, to_offsets(self.lengths)))
        return type(self)(self.user, self.time, lengths, self.unit[wanted])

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
        # Most pairs have no event at any time, and this hashed table spares nearly all of those the search.
        self._sieve = np.zeros(1 << min((16 * len(user)).bit_length(), 26), bool)
        self._sieve[(self._cell(user) + unit) & (len(self._sieve) - 1)] = True

    def _key_of_each(self) -> np.ndarray:
        user = self._user
        return self._first[user] * (self._units - 1) + np.arange(len(user)) + self._unit * self._count[user]

    def _rows_before(self, user: np.ndarray, time: np.ndarray) -> np.ndarray:
        """How many of each user's events come before that time."""
        last = latest_rows(self._user, self._time, user, time - 1)
        return np.where(last >= 0, last + 1 - self._first[user], 0)

    def _cell(self, user: np.ndarray) -> np.ndarray:
        """Where a user's units start in the sieve. The odd factor scatters users over it."""
        return (user.astype(np.uint32) * np.uint32(0x9E3779B1) >> np.uint32(6)).astype(np.int32)

    def _key_ranges(self, pairs: Pairs, start: int, end: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The pairs that may have an event in the span, and the lowest key and number of keys for each."""
        skipped = self._rows_before(pairs.user, pairs.time + start)
        in_span = self._rows_before(pairs.user, pairs.time + end) - skipped
        cells = pairs.spread(self._cell(pairs.user)) + pairs.unit
        cells &= len(self._sieve) - 1
        chosen = np.flatnonzero(self._sieve.take(cells) & pairs.spread(in_span > 0))
        session = pairs.spread(np.arange(len(in_span), dtype=np.int32))[chosen]
        lowest = self._count[pairs.user][session] * pairs.unit[chosen]
        lowest += (self._first[pairs.user] * self._units + skipped)[session]
        return chosen, lowest, in_span[session]

    def match(self, pairs: Pairs, start: int, end: int) -> np.ndarray:
        """Which pairs have an event from `start` until just before `end`, both counted from their session."""
        chosen, lowest, width = self._key_ranges(pairs, start, end)
        matched = np.zeros(len(pairs.unit), bool)
        matched[chosen] = self._keys[np.searchsorted(self._keys, lowest)] - lowest < width
        return matched

    def total(self, pairs: Pairs, start: int, end: int, values: np.ndarray) -> np.ndarray:
        """For each pair, the sum of `values`, one an event, over the events that `match` would find."""
        chosen, lowest, width = self._key_ranges(pairs, start, end)
        pair, place = spread_spans(*(np.searchsorted(self._keys, key) for key in (lowest, lowest + width)))
        in_order = values[np.argsort(self._key_of_each())]
        return np.bincount(chosen[pair], in_order[place], len(pairs.unit))

    def within(self, pairs: Pairs, start: int, end: int) -> tuple[np.ndarray, np.ndarray]:
        """The session and unit of every event in a session's span, whether or not it has such a pair."""
        first = self._first[pairs.user]
        session, row = spread_spans(
            *(first + self._rows_before(pairs.user, pairs.time + edge) for edge in (start, end))
        )
        return session, self._unit[row]
