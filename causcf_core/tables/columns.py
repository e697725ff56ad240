"""The columns that we ask of a table, and how they are found among its headers."""

import functools
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, Self, get_args

from causcf_core.errors import InputError, suggest
from causcf_core.log_settings import Logs, TableName

Kind = Literal["id", "time", "number", "whole", "position", "flag"]

# What pandas calls the row numbers that it saves.
_ROW_NUMBERS = re.compile(r"|Unnamed: \d+|__index_level_\d+__")


@dataclass(frozen=True)
class Column:
    name: str
    kind: Kind
    required: bool = True
    may_be_empty: bool = False


@dataclass(frozen=True)
class Spelling:
    """What the job says about how to read cells. The fields are those of `Logs`."""

    decimal: str | None = None
    day_first: bool | None = None
    categorical: tuple[str, ...] = ()
    lists: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()

    @classmethod
    def of(cls, logs: Logs) -> Self:
        return cls(logs.decimal, logs.day_first, logs.categorical, logs.lists, logs.ignore)


@functools.lru_cache(4096)
def fold(name: str) -> str:
    """The form in which "User ID", "userId" and "user_id" are equal."""
    return re.sub(r"[\s_\ufeff\u200b-]+", "", unicodedata.normalize("NFC", name)).casefold()


def is_among(name: str, names: Iterable[str]) -> bool:
    return fold(name) in map(fold, names)


def find_header(name: str, headers: Sequence[str], path: str) -> str | None:
    """The header that is `name`: exactly, or else but for letter case and spacing."""
    matches = [header for header in headers if header == name]
    matches = matches or [header for header in headers if fold(header) == fold(name)]
    if len(matches) > 1:
        raise InputError(f"{path}: the columns {matches} could each be {name!r}. Rename or remove one.")
    return matches[0] if matches else None


@dataclass(frozen=True)
class Request:
    """What is wanted from every file of one table."""

    table: str
    columns: tuple[Column, ...]
    renames: Mapping[str, str]  # our name: the file's name
    features: bool  # whether every other column is wanted too
    spelling: Spelling
    named: tuple[str, ...] = ()  # features that are wanted by name

    def header_for(self, column: Column) -> str:
        return self.renames.get(column.name, column.name)

    def match(self, headers: Sequence[str], path: str) -> dict[str, str]:
        """For each wanted column that the file has, our name and its header."""
        wanted = {column.name: column.required for column in self.columns}
        wanted |= {name: True for name in self.renames if self.features or name in wanted}
        wanted |= dict.fromkeys(self.named, True)
        matched = {}
        for name, required in wanted.items():
            theirs = self.renames.get(name, name)
            if (header := find_header(theirs, headers, path)) is not None:
                matched[name] = header
            elif required:
                advice = _nearest(theirs, headers)
                if self.table in get_args(TableName):
                    advice += (
                        f'If it has another name, set {name} = "that name" under [logs.columns.{self.table}].'
                    )
                raise InputError(f"{path}: no column {theirs!r} among {_listed(headers)}. {advice}".rstrip())
        taken = set(matched.values())
        for header in headers if self.features else ():
            name = header.strip()
            if header in taken and headers.count(header) == 1:
                continue
            if _ROW_NUMBERS.fullmatch(name) or is_among(name, self.spelling.ignore):
                continue
            if name in matched:
                raise InputError(
                    f"{path}: two columns would be called {name!r}. Rename one, or list it in logs.ignore."
                )
            matched[name] = header
        return matched


def merge_spellings(matches: list[dict[str, str]]) -> list[dict[str, str]]:
    """Gives one name to a feature that the files of a table spell in different ways."""
    first: dict[str, str] = {}
    distinct = set()  # some file has both spellings, so they are two features
    for names in dict.fromkeys(map(tuple, matches)):
        distinct |= {key for key, count in Counter(map(fold, names)).items() if count > 1}
        first = {fold(name): name for name in names} | first
    return [
        {name if fold(name) in distinct else first[fold(name)]: header for name, header in matched.items()}
        for matched in matches
    ]


def _listed(headers: Sequence[str]) -> str:
    return ", ".join(repr(header[:40]) for header in headers[:12]) + (", ..." if len(headers) > 12 else "")


def _nearest(name: str, headers: Sequence[str]) -> str:
    offer = suggest(name, headers)
    return f"{offer} " if offer.endswith("?") else ""
