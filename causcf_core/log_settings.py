"""The [logs] section of the job file: the tables, and how they become pairs."""

from datetime import timedelta
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from causcf_core.sections import Duration, Location, Section, Time

TableName = Literal["exposures", "leaves", "purchases", "users", "items"]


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

    @model_validator(mode="after")
    def _check_combinations(self) -> Self:
        if self.item_level and not self.items:
            raise ValueError("item_level names a column of the items table, so `items` must be set")
        if self.leave_offset and not self.leaves:
            raise ValueError("leave_offset shifts leave positions, so `leaves` must be set")
        if self.test_from and self.test_from >= self.purchases_until:
            raise ValueError("test_from must come before purchases_until")
        return self
