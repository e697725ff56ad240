"""Protocol-buffer fields and TFRecord frames, for a whole column of records at a time.

The protobuf library builds one message per call, which would cost more than the join itself.
"""

import itertools
import struct
from typing import Any, NamedTuple

import google_crc32c
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_BYTES = pa.large_binary()
_NOTHING = pa.scalar(b"", _BYTES)
_VARINT_SHIFTS = np.arange(0, 35, 7)


def slices(data: np.ndarray, offsets: np.ndarray) -> pa.Array:
    """The bytes of `data[offsets[i]:offsets[i + 1]]` for each i, without a copy."""
    byte_offsets = offsets.astype(np.int64) * data.itemsize
    buffers = [None, pa.py_buffer(byte_offsets), pa.py_buffer(np.ascontiguousarray(data))]
    return pa.Array.from_buffers(_BYTES, len(offsets) - 1, buffers)


def rows(matrix: np.ndarray) -> pa.Array:
    """The bytes of each row of `matrix`."""
    return slices(matrix.ravel(), np.arange(len(matrix) + 1) * matrix.shape[1])


def flatten(column: pa.Array, dtype: np.dtype | str) -> tuple[np.ndarray, np.ndarray]:
    """The inverse of `slices`, for a column that starts at the start of its buffers."""
    offsets = np.frombuffer(column.buffers()[1], np.int64, len(column) + 1) // np.dtype(dtype).itemsize
    return np.frombuffer(column.buffers()[2], dtype, offsets[-1]), offsets


def concatenate(*parts: pa.Array | bytes) -> pa.Array:
    """Joins the parts row by row. Plain bytes go into every row."""
    typed = [pa.scalar(part, _BYTES) if isinstance(part, bytes) else part.cast(_BYTES) for part in parts]
    return pc.binary_join_element_wise(*typed, _NOTHING)


def concatenate_runs(column: pa.Array, offsets: np.ndarray) -> pa.Array:
    """Joins `column[offsets[i]:offsets[i + 1]]` for each i."""
    data, starts = flatten(column, "u1")
    return slices(data, starts[offsets])


class Message(NamedTuple):
    """A column of byte strings, each in parts. Nesting only adds parts, so the payload is copied once."""

    parts: tuple[pa.Array | bytes, ...]
    lengths: np.ndarray

    @classmethod
    def of(cls, *parts: "pa.Array | bytes | Message") -> "Message":
        """Joins the parts row by row. Plain bytes go into every row."""
        flat: list[pa.Array | bytes] = []
        lengths: Any = 0
        for part in parts:
            if isinstance(part, Message):
                flat, lengths = flat + list(part.parts), lengths + part.lengths
            else:
                size = len(part) if isinstance(part, bytes) else pc.binary_length(part).to_numpy()
                flat, lengths = [*flat, part], lengths + np.asarray(size, np.int64)
        return cls(tuple(flat), lengths)

    def field(self, number: int) -> "Message":
        """Each row as a length-delimited field."""
        lengths = np.atleast_1d(self.lengths)
        if is_same := len(lengths) and (lengths == lengths[0]).all():
            lengths = lengths[:1]
        width = max(1, -(-int(lengths.max(initial=0)).bit_length() // 7))
        remaining = lengths[:, None] >> _VARINT_SHIFTS[:width]
        digits = ((remaining & 0x7F) | ((remaining > 0x7F) << 7)).astype(np.uint8)
        used = remaining > 0
        used[:, 0] = True
        varints = slices(digits[used], np.append(0, np.cumsum(used.sum(axis=1))))
        return Message.of(bytes([number << 3 | 2]), digits.tobytes() if is_same else varints, self)

    def joined(self) -> pa.Array:
        runs = itertools.groupby(self.parts, lambda part: isinstance(part, bytes))
        return concatenate(*(part for fixed, run in runs for part in ([b"".join(run)] if fixed else run)))


def read_field(data: np.ndarray, at: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where the payload starts and ends, for the length-delimited field at each of `at`."""
    digit, start = data[at + 1].astype(np.int64), at + 2
    lengths, unfinished = digit & 0x7F, np.flatnonzero(digit > 0x7F)
    for shift in _VARINT_SHIFTS[1:]:
        if not len(unfinished):
            break
        digit = data[start[unfinished]].astype(np.int64)
        lengths[unfinished] |= (digit & 0x7F) << shift
        start[unfinished] += 1
        unfinished = unfinished[digit > 0x7F]
    return start, start + lengths


def read_repeated(data: np.ndarray, start: np.ndarray, end: np.ndarray) -> tuple[pa.Array, np.ndarray]:
    """The payloads of the fields that fill each `start:end`, and the offsets that group them."""
    owners, starts, ends = ([np.empty(0, np.int64)] for _ in range(3))
    owner = np.flatnonzero(start < end)
    at = start[owner]
    while len(owner):
        payload, at = read_field(data, at)
        owners.append(owner)
        starts.append(payload)
        ends.append(at)
        more = at < end[owner]
        owner, at = owner[more], at[more]
    counts = np.bincount(np.concatenate(owners), minlength=len(start))
    values = gather(data, np.sort(np.concatenate(starts)), np.sort(np.concatenate(ends)))
    return values, np.append(0, np.cumsum(counts))


def gather(data: np.ndarray, start: np.ndarray, end: np.ndarray) -> pa.Array:
    """The bytes of each `data[start:end]`, for ranges in rising order."""
    edges = np.append(0, np.column_stack([start, end]).ravel())
    return slices(data, edges).take(np.arange(1, 2 * len(start), 2))


def frame(records: pa.Array) -> pa.Buffer:
    """The content of a TFRecord file."""
    distinct, place = np.unique(pc.binary_length(records).to_numpy(), return_inverse=True)
    lengths = rows(distinct.astype("<u8")[:, None])
    headers = concatenate(lengths, _checksums(lengths)).take(place)
    data, _ = flatten(concatenate(headers, records, _checksums(records)), "u1")
    return pa.py_buffer(data)


def unframe(content: bytes) -> np.ndarray:
    """Where each record of a TFRecord file starts. Raises ValueError if the file is damaged."""
    starts, ends = [], []
    at = 0
    while at + 16 <= len(content):
        starts.append(at + 12)
        at += 16 + struct.unpack_from("<Q", content, at)[0]
        ends.append(at - 4)
    if at != len(content):
        raise ValueError("the file ends inside a record")
    data = np.frombuffer(content, np.uint8)
    start, end = np.array(starts, np.int64), np.array(ends, np.int64)
    if not _checksums(gather(data, start, end)).equals(gather(data, end, end + 4)):
        raise ValueError("a record does not match its checksum")
    return start


def _checksums(column: pa.Array) -> pa.Array:
    crc = np.fromiter(map(google_crc32c.value, column.to_pylist()), "<u4", len(column))
    return rows((((crc >> 15) | (crc << 17)) + np.uint32(0xA282EAD8))[:, None])
