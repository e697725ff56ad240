"""The baseline for `prepare_speed.py`: the join as Beam's guides would have it, one row at a time.

It does less than `prepare`: no checks, versions, vocabularies, splits or item features.
"""

import os
from collections import defaultdict
from collections.abc import Iterator
from datetime import timedelta
from typing import Any

import apache_beam as beam
from apache_beam.io.parquetio import ReadFromParquetBatched
from tensorflow.core.example.example_pb2 import Example

from causcf_core.settings import Logs
from pipelines.runner import make_pipeline


def join_rows(logs: Logs, folder: str) -> None:
    """Writes one `tf.train.Example` per pair. One thread, since more would only contend for Python's lock."""
    with make_pipeline(["--direct_num_workers=1"]) as pipeline:

        def read(name: str, key: str, *columns: str) -> beam.PCollection:
            batches = pipeline | f"Read {name}" >> ReadFromParquetBatched(getattr(logs, name))
            return batches | f"Key {name}" >> beam.FlatMap(_keyed_rows, key, columns)

        by_session = {
            "slots": read("exposures", "session_id", "user_id", "item_id", "position", "timestamp"),
            "leaves": read("leaves", "session_id", "leave_position"),
        }
        sessions = by_session | "By session" >> beam.CoGroupByKey() | beam.FlatMap(_to_session, logs)
        by_user = {
            "sessions": sessions,
            "purchases": read("purchases", "user_id", "item_id", "timestamp"),
            "users": read("users", "user_id"),
        }
        examples = by_user | "By user" >> beam.CoGroupByKey() | beam.FlatMap(_to_examples, logs.window)
        _ = examples | beam.io.WriteToTFRecord(os.path.join(folder, "pairs"))


def _keyed_rows(table: Any, key: str, columns: tuple[str, ...]) -> Iterator[tuple[str, Any]]:
    """Tuples of the given columns, or else dicts of all. Times become numbers, which Beam encodes faster."""
    for row in table.to_pylist():
        if "timestamp" in row:
            row["timestamp"] = row["timestamp"].timestamp()
        yield row.pop(key), tuple(row[name] for name in columns) if columns else row


def _to_session(group: tuple[str, dict[str, list]], logs: Logs) -> Iterator[tuple[str, Any]]:
    slots, leaves = group[1]["slots"], group[1]["leaves"]
    if not slots or not leaves:
        return
    time = min(slot[3] for slot in slots)
    if time + logs.window.total_seconds() <= logs.purchases_until.timestamp():
        positions: dict[str, int] = {}
        for _, item, position, _ in slots:
            positions[item] = min(position, positions.get(item, position))
        yield slots[0][0], (time, max(leaves)[0], positions)


def _to_examples(group: tuple[str, dict[str, list]], window: timedelta) -> Iterator[bytes]:
    user, rows = group
    bought = defaultdict(list)
    for item, time in rows["purchases"]:
        bought[item].append(time)
    # Serialised messages merge when joined, so a user's features are encoded only once.
    profile = _example({"user_id": user} | (rows["users"][0] if rows["users"] else {}))
    for time, leave, positions in rows["sessions"]:
        end = time + window.total_seconds()
        for item, position in positions.items():
            outcome = any(time <= at < end for at in bought.get(item, ()))
            pair = {"item_id": item, "position": position, "leave_position": leave}
            yield profile + _example(pair | {"treatment": int(position <= leave), "outcome": int(outcome)})


def _example(values: dict[str, Any]) -> bytes:
    example = Example()
    for name, value in values.items():
        feature = example.features.feature[name]
        for cell in value if isinstance(value, list) else [value]:
            if isinstance(cell, str):
                feature.bytes_list.value.append(cell.encode())
            elif isinstance(cell, int):
                feature.int64_list.value.append(cell)
            elif cell is not None:
                feature.float_list.value.append(cell)
    return example.SerializeToString()
