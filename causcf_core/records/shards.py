"""Shard files: one `tf.train.Example` per session, every feature of it a `bytes_list`.

Arrays are stored as raw little-endian bytes, so a reader decodes a batch of sessions in one step.
"""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from causcf_core import files
from causcf_core.errors import InputError
from causcf_core.records import wire
from causcf_core.records.manifest import SPLITS, Features, Manifest, Shard, Split
from causcf_core.records.sessions import Sessions
from causcf_core.records.wire import Message
from causcf_core.threads import map_ahead

TEXT_FIELDS = ("session_id", "user_id")
SESSION_FIELDS = {"time": "<i8", "leave_position": "<i4"}
PAIR_FIELDS = {
    "item_row": "<i4",
    "treatment": "u1",
    "outcome": "u1",
    "bought_before": "u1",
    "seen_elsewhere": "u1",
    "position": "<i4",
    "amount": "<f4",
    "weight": "<f4",
}
NUMBERS_FIELD = "user_numbers"  # one float32 array, NaN where missing
CATEGORIES_FIELD = "user_categories"  # one value a feature, "" where missing

_Spans = dict[str, tuple[np.ndarray, np.ndarray]]  # where each record's list of values starts and ends


def list_field(index: int) -> str:
    return f"user_list_{index}"


def write_shard(path: str, sessions: Sessions, features: Features) -> None:
    """Writes at least one session. The file appears whole or not at all."""
    single = {name: getattr(sessions, name) for name in TEXT_FIELDS}
    for name, dtype in SESSION_FIELDS.items():
        if (values := getattr(sessions, name)) is not None:
            single[name] = wire.rows(values.astype(dtype, copy=False)[:, None])
    for name, dtype in PAIR_FIELDS.items():
        if (values := getattr(sessions, name)) is not None:
            single[name] = wire.slices(values.astype(dtype, copy=False), sessions.offsets)
    value_lists = {name: Message.of(column).field(1) for name, column in single.items()}
    value_lists |= _encode_user_features(sessions.user_features, features)

    entries = []
    for name, values in value_lists.items():
        key = Message.of(name.encode()).field(1)
        entries.append(Message.of(key, values.field(1).field(2)).field(1))
    files.write_atomic(path, wire.frame(Message.of(*entries).field(1).joined()))


def _encode_user_features(table: pa.Table, features: Features) -> dict[str, Message]:
    encoded = {}
    if features.numbers:
        numbers = np.column_stack([table[feature.name].to_numpy() for feature in features.numbers])
        encoded[NUMBERS_FIELD] = Message.of(wire.rows(numbers.astype("<f4", copy=False))).field(1)
    if features.categories:
        columns = [table[feature.name].combine_chunks().fill_null("") for feature in features.categories]
        encoded[CATEGORIES_FIELD] = Message.of(*(Message.of(column).field(1) for column in columns))
    for index, feature in enumerate(features.lists):
        column = table[feature.name].combine_chunks()
        offsets = np.append(0, np.cumsum(pc.list_value_length(column).fill_null(0).to_numpy()))
        values = Message.of(column.flatten().fill_null("")).field(1).joined()
        encoded[list_field(index)] = Message.of(wire.concatenate_runs(values, offsets))
    return encoded


def read_shard(path: str, features: Features) -> Sessions:
    """The sessions of one shard, with no user features if `features` is empty. Needs no TensorFlow."""
    data, spans = _open_shard(path)

    def single(name: str) -> pa.Array:
        return _first_values(data, spans[name][0])

    columns: dict[str, Any] = {name: single(name).cast(pa.string()) for name in TEXT_FIELDS}
    for name, dtype in (SESSION_FIELDS | PAIR_FIELDS).items():
        columns[name], offsets = wire.flatten(single(name), dtype) if name in spans else (None, None)
        if name == "item_row":
            columns["offsets"] = offsets

    user_columns = []
    if features.numbers:
        numbers = wire.flatten(single(NUMBERS_FIELD), "<f4")[0].reshape(len(columns["time"]), -1)
        user_columns += [pa.array(column, from_pandas=True) for column in numbers.T]
    if features.categories:
        values, offsets = wire.read_repeated(data, *spans[CATEGORIES_FIELD])
        text = pc.if_else(pc.equal(pc.binary_length(values), 0), None, values).cast(pa.string())
        user_columns += [text.take(offsets[:-1] + index) for index in range(len(features.categories))]
    for index in range(len(features.lists)):
        values, offsets = wire.read_repeated(data, *spans[list_field(index)])
        user_columns.append(pa.ListArray.from_arrays(offsets, values.cast(pa.string())))
    return Sessions(**columns, user_features=pa.table(user_columns, names=features.names))


def read_user_ids(path: str) -> pa.Array:
    data, spans = _open_shard(path)
    return _first_values(data, spans["user_id"][0]).cast(pa.string())


def _open_shard(path: str) -> tuple[np.ndarray, _Spans]:
    try:
        content = files.read_bytes(path)
        starts = wire.unframe(content)
    except (OSError, ValueError) as error:
        raise InputError(f"{path} cannot be read ({error}). Run `causcf prepare` again.") from None
    data = np.frombuffer(content, np.uint8)
    return data, _locate_value_lists(data, starts)


def _first_values(data: np.ndarray, starts: np.ndarray) -> pa.Array:
    return wire.gather(data, *wire.read_field(data, starts))


def _locate_value_lists(data: np.ndarray, starts: np.ndarray) -> _Spans:
    """Walks all records in step, which works because `write_shard` gives each the same keys in order."""
    at, end = wire.read_field(data, starts)
    spans = {}
    while at[0] < end[0]:
        entry, at = wire.read_field(data, at)
        key, feature = wire.read_field(data, entry)
        name = data[key[0] : feature[0]].tobytes().decode()
        spans[name] = wire.read_field(data, wire.read_field(data, feature)[0])
    return spans


def read_shards(
    records: str, manifest: Manifest, splits: Iterable[Split] = SPLITS, user_features: bool = True
) -> Iterator[tuple[Shard, Sessions]]:
    """Leaving out the user features makes this several times as fast."""
    features = manifest.user_features if user_features else Features()

    def read(shard: Shard) -> tuple[Shard, Sessions]:
        return shard, read_shard(files.join(records, shard.path), features)

    return map_ahead(read, manifest.shards_of(splits))
