"""The job file: its keys, defaults and checks."""

import os
import re
import tomllib
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any, Literal, Self

import pydantic
from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo, model_validator

from causcf_core import files
from causcf_core.errors import InputError, suggest

TableName = Literal["exposures", "leaves", "purchases", "users", "items"]

_SECONDS_PER_UNIT = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}


def _parse_duration(value: Any) -> timedelta:
    if isinstance(value, timedelta):
        return value
    match = re.fullmatch(r"\s*(\d{1,9}(?:\.\d+)?)\s*([smhdw])\s*", str(value).lower())
    if not match:
        raise ValueError('write a number and a unit (s, m, h, d or w), such as "24h"')
    return timedelta(seconds=min(float(match[1]) * _SECONDS_PER_UNIT[match[2]], 1e12))


def _as_utc(time: datetime) -> datetime:
    return time.replace(tzinfo=UTC) if time.tzinfo is None else time.astimezone(UTC)


def _beside_job_file(path: str, context: ValidationInfo) -> str:
    if not files.is_local(path):
        return path
    return os.path.abspath(os.path.join(context.context or "", os.path.expanduser(path)))


Duration = Annotated[timedelta, BeforeValidator(_parse_duration)]
Time = Annotated[datetime, AfterValidator(_as_utc)]
Location = Annotated[str, Field(min_length=1), AfterValidator(_beside_job_file)]
Count = Annotated[int, Field(ge=1, strict=True)]


class Section(pydantic.BaseModel, frozen=True, allow_inf_nan=False):
    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, values: Any) -> Any:
        for key in values if isinstance(values, dict) else ():
            if key not in cls.model_fields:
                raise ValueError(f"unknown key {key!r}. {suggest(key, cls.model_fields)}")
        return values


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
    columns: dict[TableName, dict[str, str]] = {}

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


class Cluster(Section, frozen=True):
    image: str | None = None
    workers: Count = 2
    ps: Count = 1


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
    """Reads a job file. Its relative paths come back absolute."""
    path = os.fspath(path)
    try:
        values = tomllib.loads(files.read_bytes(path).decode("utf-8-sig"))
    except FileNotFoundError:
        raise InputError(f"{path}: no such job file.") from None
    except (OSError, UnicodeDecodeError, tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"{path}: cannot be read as a TOML job file: {error}") from None
    try:
        return Job.model_validate(values, context=os.path.dirname(path))
    except pydantic.ValidationError as error:
        raise InputError(explain(error, path)) from None


def explain(error: pydantic.ValidationError, source: str) -> str:
    """One line for each bad setting: where it is, what it says and what is wrong."""
    lines = []
    for problem in error.errors():
        key = ".".join(str(part) for part in problem["loc"] if part != "[key]")
        value = "" if isinstance(problem["input"], dict) else f" = {problem['input']!r}"
        reason = "is required" if problem["type"] == "missing" else problem["msg"]
        lines.append(": ".join(filter(None, [source, key + value, reason.removeprefix("Value error, ")])))
    return "\n".join(lines)
