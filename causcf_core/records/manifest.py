"""`records/manifest.json`: what a prepared data set holds. Without it there is no data set."""

import functools
import json
from collections.abc import Iterable
from datetime import datetime
from itertools import chain
from typing import Literal, Self, get_args

import pydantic

from causcf_core import files
from causcf_core.errors import InputError

FORMAT_VERSION = 2  # the latest that can be read; `Manifest.versioned` chooses the one to write

Split = Literal["train", "validation", "test"]
SPLITS: tuple[Split, ...] = get_args(Split)
TRAINING_DAYS: tuple[Split, ...] = ("train", "validation")

Outcome = Literal["purchase", "quantity", "amount"]
TWO_LEVELS = ("control", "treated")


class NumberFeature(pydantic.BaseModel, frozen=True):
    name: str
    log: bool = False  # whether `mean` and `std` describe sign(x) * log1p(|x|) rather than x
    mean: float = 0.0
    std: float = 1.0  # never zero
    missing_share: float = 0.0
    levels: tuple[float, ...] = ()  # the distinct values, if few and whole: they may be codes


class TextFeature(pydantic.BaseModel, frozen=True):
    name: str
    vocabulary: tuple[str, ...] = ()  # most frequent first; never ""
    capped: bool = False  # whether rarer values were cut off


class Features(pydantic.BaseModel, frozen=True):
    """One table's feature columns. Their Arrow types are float32, string and list<string>, in this order."""

    numbers: tuple[NumberFeature, ...] = ()
    categories: tuple[TextFeature, ...] = ()
    lists: tuple[TextFeature, ...] = ()

    @property
    def names(self) -> list[str]:
        return [feature.name for group in (self.numbers, self.categories, self.lists) for feature in group]


class Shard(pydantic.BaseModel, frozen=True):
    path: str  # relative to the records folder
    split: Split
    sessions: int
    users: int
    pairs: int
    treated: int  # pairs at any level above the control
    purchased: int
    weight: float | None = None  # the sum of the pairs' weights, if they have any
    amount: float | None = None  # the weighted sum of their amounts, if they have any


class Counts(pydantic.BaseModel, frozen=True):
    sessions: int
    pairs: int
    treated: int
    purchased: int
    left_out: dict[str, int] = {}  # sessions, by reason
    rejected: dict[str, dict[str, int]] = {}  # rows, by table and reason


class Positions(pydantic.BaseModel, frozen=True):
    first: int
    last: int


class Buying(pydantic.BaseModel, frozen=True):
    """Sums over a set of sessions, from which purchases per pair and their variance follow."""

    sessions: int = 0
    pairs: int = 0
    purchased: int = 0
    pairs_squared: int = 0  # each session's count is squared, then added
    purchased_squared: int = 0
    pairs_by_purchased: int = 0


class History(pydantic.BaseModel, frozen=True):
    """The behaviour features' span and files. Days are counted from 1970."""

    days: int
    sessions_from: int  # the first day of each log
    purchases_from: int
    until: int  # the day for which the latest features hold
    tables: dict[str, tuple[str, ...]]  # the files of users, items, user_days and item_days


class Manifest(pydantic.BaseModel, frozen=True):
    format_version: int = 1
    fingerprint: str  # of the input files and the [logs] settings
    shards: tuple[Shard, ...]
    items: str  # the table of item versions, relative to the records folder
    user_features: Features
    item_features: Features
    positions: Positions | None  # None when the logs have no leave positions
    test_from: datetime
    window_seconds: float
    item_level: str | None = None
    leave_offset: int = 0
    counts: Counts
    with_leave_row: Buying = Buying()
    without_leave_row: Buying = Buying()  # left out of the records; kept to test that they are alike
    levels: tuple[str, ...] = TWO_LEVELS  # the treatments; the first is the control
    outcome: Outcome = "purchase"  # unless it is "purchase", pairs have an `amount` in these units
    weighted: bool = False  # whether pairs have a `weight`, because the controls are a sample
    daily: bool = False  # whether a session is a user's whole day, and the levels count views
    typical_amount: float = 1.0  # Σa² / Σa: sums of amounts are as noisy as counts of purchases of this size
    history: History | None = None

    def versioned(self) -> Self:
        """With the oldest format version whose readers would not misread these records."""
        is_new = self.levels != TWO_LEVELS or self.outcome != "purchase" or self.weighted or self.history
        return self.model_copy(update={"format_version": 2 if is_new else 1})

    def shards_of(self, splits: Iterable[Split]) -> list[Shard]:
        wanted = set(splits)
        return [shard for shard in self.shards if shard.split in wanted]


def manifest_path(records: str) -> str:
    return files.join(records, "manifest.json")


def write_manifest(records: str, manifest: Manifest) -> None:
    files.write_atomic(manifest_path(records), manifest.versioned().model_dump_json(indent=1))


def read_manifest(records: str) -> Manifest:
    path = manifest_path(records)
    if not files.exists(path):
        raise InputError(f"{records} holds no prepared records. Run `causcf prepare` first.")
    try:
        values = json.loads(files.read_bytes(path))
        if values["format_version"] > FORMAT_VERSION:
            raise InputError(f"{path} was written by a later causcf. Upgrade, or run `causcf prepare` again.")
        return Manifest.model_validate(values)
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{path} is damaged. Run `causcf prepare` again.") from None


def read_whole_manifest(records: str) -> Manifest:
    """The manifest, once every file that it lists has been found."""
    manifest = read_manifest(records)
    history = chain(*manifest.history.tables.values()) if manifest.history else ()
    # One listing, since an object store would take an hour over a large log's shards one by one.
    names_in = functools.cache(lambda folder: set(files.list_names(files.join(records, folder))))
    for path in manifest.items, *(shard.path for shard in manifest.shards), *history:
        folder, _, name = path.rpartition("/")
        if name not in names_in(folder):
            raise InputError(f"{files.join(records, path)} is missing. Run `causcf prepare` again.")
    return manifest
