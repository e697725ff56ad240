"""What tasks report about their share of the data. Beam's own counters would also count retries."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any


@dataclass
class Tally:
    """Tallies add up, in any order. Nothing in them grows with the number of users or sessions."""

    sums: Counter[Any] = field(default_factory=Counter)
    least: dict[Any, Any] = field(default_factory=dict)
    most: dict[Any, Any] = field(default_factory=dict)
    warnings: set[str] = field(default_factory=set)
    gathered: dict[str, Any] = field(default_factory=dict)  # values that combine by `+`, for the next step

    def note(self, key: Any, *values: Any) -> None:
        """Keeps the least and the greatest value seen for `key`."""
        self.least[key] = min(self.least.get(key, values[0]), *values)
        self.most[key] = max(self.most.get(key, values[0]), *values)

    def gather(self, name: str, value: Any) -> None:
        self.gathered[name] = self.gathered[name] + value if name in self.gathered else value

    def under(self, *prefix: str) -> dict[str, int]:
        """The non-zero sums whose keys are `prefix` and one more word, by that word."""
        found = {key[-1]: count for key, count in self.sums.items() if key[:-1] == prefix and count}
        return dict(sorted(found.items()))

    def carried_on(self) -> "Tally":
        """A copy for later steps, without the bulky gathered values."""
        return Tally(Counter(self.sums), dict(self.least), dict(self.most), set(self.warnings))

    def __add__(self, other: "Tally") -> "Tally":
        total = self.carried_on()
        total.sums.update(other.sums)
        total.warnings |= other.warnings
        for key, least in other.least.items():
            total.note(key, least, other.most[key])
        for name, value in (*self.gathered.items(), *other.gathered.items()):
            total.gather(name, value)
        return total
