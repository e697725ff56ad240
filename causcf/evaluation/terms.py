"""What a job's effects are of, and in which units, with the words for both."""

from typing import NamedTuple, Self

import pydantic

from causcf.evaluation import wording
from causcf_core.records.manifest import TWO_LEVELS, Manifest, Outcome


class _Words(NamedTuple):
    unit: str  # after "in", or in a heading
    suffix: str  # after a number
    long_suffix: str
    target: str  # what showing an item changes
    per_pair: str  # the mean outcome


_WORDS: dict[Outcome, _Words] = {
    "purchase": _Words("points", "points", "percentage points", "its chance of being bought", "Bought"),
    "quantity": _Words("units", "units", "units", "the quantity bought of it", "Units bought per pair"),
    "amount": _Words("amount", "in amount", "", "the amount spent on it", "Amount per pair"),
}


class Terms(pydantic.BaseModel, frozen=True):
    """The fields are those of `Manifest`."""

    outcome: Outcome = "purchase"
    levels: tuple[str, ...] = TWO_LEVELS
    daily: bool = False
    weighted: bool = False
    typical_amount: float = 1.0

    @classmethod
    def of(cls, manifest: Manifest) -> Self:
        return cls(**{name: getattr(manifest, name) for name in cls.model_fields})

    @property
    def has_amounts(self) -> bool:
        return self.outcome != "purchase"

    @property
    def words(self) -> _Words:
        return _WORDS[self.outcome]

    @property
    def scale(self) -> int:
        """From a figure as stored to one as shown."""
        return 1 if self.has_amounts else 100

    def number(self, effect: float | None, signed: bool = True) -> str:
        return (wording.amount if self.has_amounts else wording.points)(effect, signed)

    def spell(self, effect: float | None, signed: bool = True, long: bool = False) -> str:
        """With its unit. The `long` form goes beside `words.target`."""
        return (
            f"{self.number(effect, signed)} {self.words.long_suffix if long else self.words.suffix}".strip()
        )

    def rate(self, mean: float | None) -> str:
        """A mean outcome."""
        return self.spell(mean, signed=False) if self.has_amounts else wording.percent(mean)

    @property
    def is_named(self) -> bool:
        return not self.daily and self.levels != TWO_LEVELS

    def level(self, index: int) -> str:
        name = self.levels[index]
        return (
            f"{name} view{'s' * (name != '1')}"
            if self.daily
            else f"\N{LEFT DOUBLE QUOTATION MARK}{name}\N{RIGHT DOUBLE QUOTATION MARK}"
        )

    @property
    def action(self) -> str:
        """The treatment that the main figures are about: the first level above the control."""
        if self.daily:
            return f"showing an item {'once' if len(self.levels) > 2 else 'at least once'} in a day"
        return (
            f"giving an item {self.level(1)} in place of {self.level(0)}"
            if self.is_named
            else "showing an item"
        )

    @property
    def contrast(self) -> str:
        is_plain = len(self.levels) == 2 and not self.is_named
        return "seen items against unseen ones" if is_plain else f"{self.level(1)} against {self.level(0)}"

    @property
    def meaning(self) -> str:
        cause = "one more impression adds to that item's purchases, given every other impression"
        if self.daily:
            cause = "a day's views of an item add to its purchases against none, given those of other days"
        elif self.is_named:
            cause = (
                f"a treatment adds to that item's purchases against {self.level(0)}, given all other sessions"
            )
        pairs = "for pairs that the ranker would serve"
        if self.weighted:
            pairs = "averaged over the whole catalogue, for which the sampled controls are weighted to stand"
        extra = "revenue" if self.outcome == "amount" else "orders"
        return (
            f"The effect is what {cause}, {pairs}. It does not add up to the feed's total worth, and it is "
            f"not extra {extra}, since a switch between brands counts."
        )

    @property
    def why_no_discontinuity(self) -> str:
        if self.weighted:
            reason = "These logs list only what was seen"
        else:
            reason = (
                "A day's merged sessions have no leave position"
                if self.daily
                else "These logs have no leave positions"
            )
        return f"{reason}, so there is no discontinuity to measure."
