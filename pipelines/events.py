"""Whether a user did something with an item within a span of time, for millions of pairs at once."""

from dataclasses import dataclass

import numpy as np

from causcf_core.tables.versions import latest_rows


@dataclass(frozen=True)
class Pairs:
    """Sessions sorted by user and time, and the units of their pairs. Users and units are numbers from 0."""

    user: np.ndarray
    time: np.ndarray
    lengths: np.ndarray
    unit: np.ndarray  # one value a pair

    def spread(self, per_session: np.ndarray) -> np.ndarray:
        return np.repeat(per_session, self.lengths)


class Events:
    """Events sorted by user and time.

    Each gets one integer key that orders it by user, unit and time, so that a pair costs one search. A user
    whose n events start at row r owns the keys from r * units, n of them for each unit.
    """

    def __init__(self, user: np.ndarray, time: np.ndarray, unit: np.ndarray, users: int, units: int) -> None:
        self._user, self._time, self._units = user, time, units
        self._count = np.bincount(user, minlength=users)
        self._first = np.cumsum(self._count) - self._count
        keys = self._first[user] * (units - 1) + np.arange(len(user)) + unit * self._count[user]
        self._keys = np.append(np.sort(keys), np.iinfo(np.int64).max)

    def _rows_before(self, user: np.ndarray, time: np.ndarray) -> np.ndarray:
        """How many of each user's events come before that time."""
        last = latest_rows(self._user, self._time, user, time - 1)
        return np.where(last >= 0, last + 1 - self._first[user], 0)

    def match(self, pairs: Pairs, start: int, end: int) -> np.ndarray:
        """Which pairs have an event from `start` until just before `end`, both counted from their session."""
        skipped = self._rows_before(pairs.user, pairs.time + start)
        in_span = self._rows_before(pairs.user, pairs.time + end) - skipped
        asked = in_span > 0
        user, lengths, matched = pairs.user[asked], pairs.lengths[asked], pairs.spread(asked)
        lowest = np.repeat(self._count[user], lengths) * pairs.unit[matched]
        lowest += np.repeat(self._first[user] * self._units + skipped[asked], lengths)
        distance = self._keys[np.searchsorted(self._keys, lowest)] - lowest
        matched[matched] = distance < np.repeat(in_span[asked], lengths)
        return matched
