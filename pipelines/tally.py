"""What tasks report about their share of the data. Beam's own counters would also count retries."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

import apache_beam as beam


@dataclass
class Tally:
    sums: Counter[Any] = field(default_factory=Counter)
    least: dict[Any, Any] = field(default_factory=dict)
    most: dict[Any, Any] = field(default_factory=dict)
    warnings: set[str] = field(default_factory=set)

    def note(self, key: Any, *values: Any) -> None:
        """Keeps the least and the greatest value seen for `key`."""
        self.least[key] = min(self.least.get(key, values[0]), *values)
        self.most[key] = max(self.most.get(key, values[0]), *values)

    def under(self, *prefix: str) -> dict[str, int]:
        """The non-zero sums whose keys are `prefix` and one more word, by that word."""
        found = {key[-1]: count for key, count in self.sums.items() if key[:-1] == prefix and count}
        return dict(sorted(found.items()))

    def __add__(self, other: "Tally") -> "Tally":
        total = Tally(
            self.sums + other.sums, dict(self.least), dict(self.most), self.warnings | other.warnings
        )
        for key, least in other.least.items():
            total.note(key, least, other.most[key])
        return total


class Fold(beam.CombineFn):
    """Combines values two at a time. No values give None."""

    def __init__(self, combine: Callable[[Any, Any], Any]) -> None:
        self._combine = combine

    def create_accumulator(self) -> Any:
        return None

    def add_input(self, total: Any, value: Any) -> Any:
        if total is None or value is None:
            return value if total is None else total
        return self._combine(total, value)

    def merge_accumulators(self, totals: Iterable[Any]) -> Any:
        merged = None
        for total in totals:
            merged = self.add_input(merged, total)
        return merged

    def extract_output(self, total: Any) -> Any:
        return total
