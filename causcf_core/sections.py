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
_SLIPS = {
    r"[\u2018-\u201e]": 'Replace the curly quotes with straight ones (").',
    r"[\xa0\u202f\u200b]": "The line holds a no-break or invisible space. Type it again.",
    r"\r": "Save the file with Unix or Windows line ends.",
    r"\\": "Write paths with / between folders.",
    r"=\s*(True|False|TRUE|FALSE)\b": "Write true and false in lower case.",
    r"=\s*\d+[-/.]\d+[-/.]\d": "Write a time as 2026-03-11T00:00:00Z, with its seconds.",
    r"=\s*\d+,\d": "Write numbers with a decimal point, and no mark between thousands.",
    r"""=\s*[^\s"'\[{]""": 'Put text between quotes, as in window = "24h".',
}


def _parse_duration(value: Any) -> timedelta:
    if isinstance(value, timedelta):
        return value
    match = re.fullmatch(r"\s*(\d{1,9}(?:\.\d+)?)\s*([smhdw])\s*", str(value).lower())
    if not match:
        raise ValueError('write a number and a unit (s, m, h, d or w), such as "24h"')
    if str(value).rstrip().endswith("M"):
        raise ValueError('M may be minutes or months. Write "m" for minutes, or days such as "30d"')
    return timedelta(seconds=min(float(match[1]) * _SECONDS_PER_UNIT[match[2]], 1e12))


def _refuse_other_numbers(value: Any) -> Any:
    """pydantic takes any number for Unix time, so that 20260311 would be a day in 1970."""
    if re.fullmatch(r"\d+(\.\d*)?", str(value)):
        is_unix_time = 1e8 <= float(value) < 1e10 or 1e12 <= float(value) < 1e13
        if not is_unix_time or re.fullmatch(r"20\d\d(0[1-9]|1[0-2])[0-3]\d[0-2]\d", str(value)):
            raise ValueError("write a time such as 2026-03-11T00:00:00Z")
    return value


def _as_utc(time: datetime) -> datetime:
    return time.replace(tzinfo=UTC) if time.tzinfo is None else time.astimezone(UTC)


def _beside_settings_file(path: str, context: ValidationInfo) -> str:
    if not files.is_local(path):
        return path
    # Between double quotes, the \r of "out\run" has already become a control character.
    if not path.startswith("/") and re.search(r"[\\\x00-\x1f]|^[A-Za-z]:/", path):
        raise ValueError(
            "this looks like a Windows path. Write it with / between folders, and no drive letter"
        )
    joined = os.path.join(context.context or "", os.path.expanduser(path))
    return os.path.abspath(joined) if files.is_local(joined) else joined


Duration = Annotated[timedelta, BeforeValidator(_parse_duration)]
Time = Annotated[datetime, BeforeValidator(_refuse_other_numbers), AfterValidator(_as_utc)]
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
        text = files.read_bytes(path).decode("utf-8-sig")
        values = tomllib.loads(text)
    except FileNotFoundError:
        raise InputError(f"{path}: no such {name}.") from None
    except UnicodeError:
        raise InputError(f"{path}: is not UTF-8 text. Save the {name} as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path}: cannot be read as a TOML {name}: {error}{_advise(text, error)}") from None
    except (OSError, RecursionError) as error:
        raise InputError(f"{path}: cannot be read as a TOML {name}: {error}") from None
    try:
        return kind.model_validate(values, context=folder or os.path.dirname(path))
    except pydantic.ValidationError as error:
        raise InputError(explain(error, path)) from None


def _advise(text: str, error: tomllib.TOMLDecodeError) -> str:
    """The line at fault, and the usual cause. tomllib gives only its number."""
    place = re.search(r"at line (\d+)", str(error))
    line = text.split("\n")[int(place[1]) - 1] if place else text.rstrip().rpartition("\n")[2]
    if re.match("Cannot (overwrite|declare)", str(error)):
        advice = "This key or section is there twice. Remove one."
    else:
        advice = next((advice for slip, advice in _SLIPS.items() if re.search(slip, line.strip("\r"))), "")
    return f"\n    {line.strip().splitlines()[0][:120] if line.strip() else ''}\n{advice}".rstrip()


def explain(error: pydantic.ValidationError, source: str) -> str:
    """One line for each bad setting: where it is, what it says and what is wrong."""
    lines = []
    for problem in error.errors():
        key = ".".join(str(part) for part in problem["loc"] if part != "[key]")
        value = "" if isinstance(problem["input"], dict) else f" = {problem['input']!r}"
        reason = "is required" if problem["type"] == "missing" else problem["msg"]
        lines.append(": ".join(filter(None, [source, key + value, reason.removeprefix("Value error, ")])))
    return "\n".join(lines)
