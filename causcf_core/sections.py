"""What settings files share: kinds of value, strict sections, and errors that name the key."""

import os
import re
import tomllib
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any, TypeVar

import pydantic
from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo, model_validator

from causcf_core import files
from causcf_core.errors import InputError, suggest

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


def _beside_settings_file(path: str, context: ValidationInfo) -> str:
    if not files.is_local(path):
        return path
    joined = os.path.join(context.context or "", os.path.expanduser(path))
    return os.path.abspath(joined) if files.is_local(joined) else joined


Duration = Annotated[timedelta, BeforeValidator(_parse_duration)]
Time = Annotated[datetime, AfterValidator(_as_utc)]
Location = Annotated[str, Field(min_length=1), AfterValidator(_beside_settings_file)]
Count = Annotated[int, Field(ge=1, strict=True)]


class Section(pydantic.BaseModel, frozen=True, allow_inf_nan=False):
    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, values: Any) -> Any:
        for key in values if isinstance(values, dict) else ():
            if key not in cls.model_fields:
                raise ValueError(f"unknown key {key!r}. {suggest(key, cls.model_fields)}")
        return values


Settings = TypeVar("Settings", bound=Section)


def load(kind: type[Settings], path: str | os.PathLike[str], folder: str | None = None) -> Settings:
    """Reads a TOML file. Paths that are relative to it, or to `folder` for a copy, come back absolute."""
    path, name = os.fspath(path), f"{kind.__name__.lower()} file"
    try:
        values = tomllib.loads(files.read_bytes(path).decode("utf-8-sig"))
    except FileNotFoundError:
        raise InputError(f"{path}: no such {name}.") from None
    except (OSError, UnicodeError, tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"{path}: cannot be read as a TOML {name}: {error}") from None
    try:
        return kind.model_validate(values, context=folder or os.path.dirname(path))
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
