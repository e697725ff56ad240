"""The [logs] section of the job file: the tables, and how they become pairs."""

from datetime import time, timedelta
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from causcf_core.records.manifest import TWO_LEVELS, Outcome
from causcf_core.sections import Duration, Location, Section, Time

TableName = Literal["exposures", "leaves", "purchases", "users", "items"]

MAX_LEVELS = 16
# Records made before these settings existed keep their fingerprint.
_OMITTED_AT_DEFAULT = ("controls", "count_exposures", "treatments", "outcome", "history")

_LevelName = Annotated[
    str,
    BeforeValidator(lambda name: str(name).lower() if isinstance(name, int | float) else name),
    Field(max_length=60),
]


class Logs(Section, frozen=True):
    exposures: Location
    leaves: Location | None = None
    purchases: Location
    users: Location | None = None
    items: Location | None = None
    window: Annotated[Duration, Field(gt=timedelta(0), le=timedelta(days=3660))] = timedelta(hours=24)
    purchases_until: Time
    test_from: Time | None = None
    item_level: str | None = None
    grid: bool = False
    leave_offset: Annotated[int, Field(ge=-1000, le=1000, strict=True)] = 0
    categorical: tuple[str, ...] = ()
    lists: tuple[str, ...] = ()  # feature columns whose cells are values separated by "|", ";" or ","
    ignore: tuple[str, ...] = ()  # columns of users or items that are not features
    decimal: Literal[".", ","] | None = None  # needed only where a text file leaves it ambiguous
    day_first: bool | None = None  # the same, for dates such as 01/02/2026
    columns: dict[TableName, dict[str, str]] = Field(default_factory=dict)
    controls: Annotated[int, Field(ge=1, le=100, strict=True)] | None = None  # to sample for each seen pair
    count_exposures: Annotated[int, Field(ge=1, lt=MAX_LEVELS, strict=True)] | None = None  # the top level
    treatments: Annotated[tuple[_LevelName, ...], Field(min_length=2, max_length=MAX_LEVELS)] | None = None
    outcome: Outcome = "purchase"
    history: Annotated[Duration, Field(ge=timedelta(days=1), le=timedelta(days=366))] | None = None

    @property
    def levels(self) -> tuple[str, ...]:
        """The names of the treatments, the control first."""
        if top := self.count_exposures:
            return (*map(str, range(top)), f"{top}+")
        return tuple(name or "empty" for name in self.treatments or TWO_LEVELS)

    def identity(self) -> dict[str, Any]:
        """The settings as the records' fingerprint takes them."""
        unused = {
            name for name in _OMITTED_AT_DEFAULT if getattr(self, name) == Logs.model_fields[name].default
        }
        return self.model_dump(mode="json", exclude=unused)

    @model_validator(mode="after")
    def _check_combinations(self) -> Self:
        if self.item_level and not self.items:
            raise ValueError("item_level names a column of the items table, so `items` must be set")
        if self.leave_offset and not self.leaves:
            raise ValueError("leave_offset shifts leave positions, so `leaves` must be set")
        if self.test_from and self.test_from >= self.purchases_until:
            raise ValueError("test_from must come before purchases_until")
        if self.history and self.history % timedelta(days=1):
            raise ValueError('history counts whole days, such as "10d"')
        return self

    @model_validator(mode="after")
    def _check_treatment(self) -> Self:
        if self.leaves and self.controls:
            raise ValueError(
                "`leaves` says which served slots were unseen, and `controls` is for logs that list only "
                "what was seen. Remove one"
            )
        if self.treatments and (self.leaves or self.count_exposures):
            other = "leaves" if self.leaves else "count_exposures"
            raise ValueError(
                f"`treatments` and `{other}` would both decide each pair's treatment. Remove one"
            )
        if len(set(self.levels)) < len(self.levels):
            raise ValueError("`treatments` names a value twice")
        if self.count_exposures and self.test_from and self.test_from.time() != time():
            raise ValueError("count_exposures keeps each UTC day whole, so test_from must be at midnight UTC")
        return self
