"""Raw columns to scaled numbers and embedding rows, in stock ops, for training and serving alike.

Values are found by their 63-bit hash in a sorted constant. A lookup table would be a resource, which every
worker and every loader of the export would have to create and fill.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from causcf_core.records.manifest import Features, TextFeature

MAX_LIST_LENGTH = 64
OVERFLOW_ROWS = 1024  # shared by the values that a capped vocabulary leaves out
PADDING_ROW = 0
_MAX_STANDARD_SCORE = 8.0


class Raw(NamedTuple):
    """Users or items as the logs describe them."""

    id: tf.Tensor  # [n] string
    numbers: tf.Tensor  # [n, numbers] float32, NaN where missing
    categories: tf.Tensor  # [n, categories] string, "" where missing
    lists: tuple[tf.Tensor, ...]  # each [n, any] string, padded with ""


class Encoded(NamedTuple):
    id: tf.Tensor  # [n] int32 row of the id table
    numbers: tf.Tensor  # [n, Encoder.number_width] float32
    rows: tf.Tensor  # [n, Encoder.row_width] int32 rows of the fused feature table
    lists: tuple[tf.Tensor, ...]  # each [n, any] int32 rows of that table, padded with PADDING_ROW


def hash_text(text: tf.Tensor | Sequence[str]) -> tf.Tensor:
    return tf.strings.to_hash_bucket_fast(tf.convert_to_tensor(text, tf.string), 2**63 - 1)


class KeyIndex:
    """Finds the places of int64 keys in a fixed list."""

    def __init__(self, keys: np.ndarray) -> None:
        padded = np.append(keys.astype(np.int64), np.iinfo(np.int64).max)
        self._places = np.argsort(padded).astype(np.int32)
        self._sorted = padded[self._places]
        self.size = len(keys)

    def find(self, keys: tf.Tensor) -> tf.Tensor:
        """Each key's place, or `size` if it is not in the list."""
        flat, known = tf.reshape(keys, [-1]), tf.constant(self._sorted)
        at = tf.searchsorted(known, flat)
        places = tf.where(tf.gather(known, at) == flat, tf.gather(self._places, at), self.size)
        return tf.reshape(places, tf.shape(keys))


class Ids:
    """Rows for ids: one each for those `known`, and `hashed` rows that all others share."""

    def __init__(self, known: Sequence[str] = (), hashed: int = 1) -> None:
        self._known = KeyIndex(hash_text(known).numpy())
        self._hashed = hashed
        self.size = len(known) + hashed

    def rows(self, ids: tf.Tensor) -> tf.Tensor:
        keys = hash_text(ids)
        place = self._known.find(keys)
        return place + tf.where(place == self._known.size, tf.cast(keys % self._hashed, tf.int32), 0)


class Encoder:
    """Lays all features of one table out in a single embedding table, so that one lookup serves them."""

    def __init__(self, features: Features, ids: Ids) -> None:
        self.features, self.ids = features, ids
        numbers = features.numbers
        self._coded = [index for index, feature in enumerate(numbers) if len(feature.levels) > 2]
        self._sometimes_missing = [index for index, feature in enumerate(numbers) if feature.missing_share]
        self.number_width = len(numbers) + len(self._sometimes_missing)
        self.row_width = len(self._coded) + len(features.categories)

        texts: list[TextFeature] = [*features.categories, *features.lists]
        keys = [_hash_numbers(tf.constant(numbers[index].levels, tf.float32)) for index in self._coded]
        keys += [hash_text(["", *feature.vocabulary]) for feature in texts]
        # Mixing the column's number into each key keeps equal values of two columns apart.
        salted = [values.numpy() ^ column for column, values in enumerate(keys)]
        self._known = KeyIndex(np.concatenate([np.empty(0, np.int64), *salted]))
        spare = [1] * len(self._coded) + [OVERFLOW_ROWS if feature.capped else 1 for feature in texts]
        self._spare_rows = np.array(spare, np.int64)
        first_spare = PADDING_ROW + 1 + self._known.size
        self._first_spare_row = first_spare + np.cumsum(self._spare_rows) - self._spare_rows
        self.table_rows = first_spare + sum(spare)
        first_rows = PADDING_ROW + 1 + np.cumsum([0, *map(len, salted)])
        missing = first_rows[len(self._coded) : -1]
        self.rows_for_no_value = np.append(missing, np.arange(first_spare, self.table_rows))  # or none known

    def encode(self, raw: Raw) -> Encoded:
        coded = _hash_numbers(_columns(raw.numbers, self._coded))
        keys = tf.concat([coded, hash_text(raw.categories)], axis=1)
        lists = []
        for column, values in enumerate(raw.lists, self.row_width):
            values = values[:, :MAX_LIST_LENGTH]
            lists.append(tf.where(values == "", PADDING_ROW, self._rows(hash_text(values), np.array(column))))
        rows = self._rows(keys, np.arange(self.row_width))
        return Encoded(self.ids.rows(raw.id), self._scale(raw.numbers), rows, tuple(lists))

    def unknown(self) -> Raw:
        """One row of which nothing is known."""
        features = self.features
        return Raw(
            tf.constant([""]),
            tf.fill([1, len(features.numbers)], np.nan),
            tf.fill([1, len(features.categories)], ""),
            tuple(tf.constant([[""]]) for _ in features.lists),
        )

    def _rows(self, keys: tf.Tensor, columns: np.ndarray) -> tf.Tensor:
        place = self._known.find(tf.bitwise.bitwise_xor(keys, columns.astype(np.int64)))
        spare = tf.cast(keys % self._spare_rows[columns] + self._first_spare_row[columns], tf.int32)
        return tf.where(place == self._known.size, spare, PADDING_ROW + 1 + place)

    def _scale(self, numbers: tf.Tensor) -> tf.Tensor:
        log, mean, std = (
            np.array([getattr(feature, name) for feature in self.features.numbers], dtype)
            for name, dtype in (("log", bool), ("mean", np.float32), ("std", np.float32))
        )
        present = tf.math.is_finite(numbers)
        values = tf.where(log, tf.sign(numbers) * tf.math.log1p(tf.abs(numbers)), numbers)
        scores = tf.clip_by_value((values - mean) / std, -_MAX_STANDARD_SCORE, _MAX_STANDARD_SCORE)
        missing = tf.cast(~_columns(present, self._sometimes_missing), tf.float32)
        return tf.concat([tf.where(present, scores, 0.0), missing], axis=1)


def _columns(matrix: tf.Tensor, columns: list[int]) -> tf.Tensor:
    return tf.gather(matrix, tf.constant(columns, tf.int32), axis=1)


def _hash_numbers(numbers: tf.Tensor) -> tf.Tensor:
    # The shift leaves the low bits to the column's number.
    bits = tf.bitcast(tf.where(numbers == 0, 0.0, numbers), tf.int32)
    return tf.cast(bits, tf.int64) * 2**24
