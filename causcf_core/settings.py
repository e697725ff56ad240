"""The job file: its keys, defaults and checks."""

import os
import re
from datetime import timedelta
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from causcf_core import files
from causcf_core.cluster_settings import Cluster
from causcf_core.sections import Count, Duration, Location, Section, Time, load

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


class Train(Section, frozen=True):
    """`None` leaves a value to the model, which may choose it from the size of the data."""

    model: str = "causcf"
    seed: Annotated[int, Field(ge=0, lt=2**31, strict=True)] = 0
    epochs: Count = 20
    patience: Count = 3
    towers: Annotated[tuple[Count, ...], Field(min_length=1)] | None = None
    batch_pairs: Count | None = None
    learning_rate: Annotated[float, Field(gt=0)] | None = None
    l2: Annotated[float, Field(ge=0)] | None = None


class Job(Section, frozen=True):
    output: Location = Field("out", validate_default=True)
    logs: Logs
    train: Train = Train()
    cluster: Cluster = Cluster()

    @model_validator(mode="after")
    def _check_output(self) -> Self:
        if re.search(r"[*?\[]", self.output):
            raise ValueError(
                f"TensorFlow would read *, ? or [ in {self.output} as a pattern. Choose another output"
            )
        return self

    @property
    def records(self) -> str:
        return files.join(self.output, "records")

    def with_model(self, name: str | None) -> Self:
        return self.model_copy(
            update={"train": self.train.model_copy(update={"model": name or self.train.model})}
        )

    def model_folder(self, name: str) -> str:
        return files.join(self.output, "models", name)


def load_job(path: str | os.PathLike[str]) -> Job:
    return load(Job, path)
