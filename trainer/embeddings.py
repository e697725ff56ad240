"""Embedding tables for ids and features."""

from collections.abc import Iterator

import numpy as np
import tensorflow as tf
import tf_keras as keras

from trainer import weights
from trainer.encoding import PADDING_ROW, Encoded, Encoder

EMBEDDING_WIDTH = 8

Seeds = Iterator[int]  # one for each initialiser, so that no global seed is touched


class Table(keras.layers.Layer):
    """An embedding table. Of a large one, only the distinct rows in use travel from the servers and back.

    Rows are stored divided by `pace`, so Adagrad moves them that many times faster than the dense layers,
    whose many weights all push the same outputs.
    """

    def __init__(self, start: np.ndarray, pace: float) -> None:
        super().__init__()
        self.pace = pace
        self.table = tf.Variable(start / np.float32(pace), name="table")

    def call(self, rows: tf.Tensor, bags: tf.Tensor, count: tf.Tensor) -> tf.Tensor:
        """[count, width]: for each bag, the mean of the rows in it."""
        found, place = self._fetch(rows)
        # As a sparse product, this and its gradient are twice as fast as `segment_mean`.
        shares = tf.gather(1 / tf.raw_ops.Bincount(arr=bags, size=count, weights=tf.zeros(0)), bags)
        shape = tf.cast(tf.stack([count, tf.shape(found)[0]]), tf.int64)
        return tf.raw_ops.SparseTensorDenseMatMul(
            a_indices=tf.stack([bags, place], axis=1), a_values=shares, a_shape=shape, b=found
        )

    def _fetch(self, rows: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Some of the table, and the place of each of `rows` in that."""
        if weights.is_small(self.table):
            return self.pace * weights.read(self.table), rows
        distinct, place = tf.unique(rows)
        return self.pace * tf.nn.embedding_lookup(self.table, distinct), place


class IdEmbedding(Table):
    """Rows start at zero, so an id that training never saw adds nothing."""

    def __init__(self, encoder: Encoder, width: int, pace: float = 5.0) -> None:
        super().__init__(np.zeros((encoder.ids.size, width), np.float32), pace)

    def of(self, encoded: Encoded) -> tf.Tensor:
        return tf.gather(*self._fetch(encoded.id))


class FeatureEmbedding(Table):
    """One table for all features. A list is the mean of its values."""

    def __init__(self, encoder: Encoder, width: int, seeds: Seeds) -> None:
        start = np.random.default_rng(next(seeds)).normal(0, 0.3, (encoder.table_rows, width))
        start[encoder.rows_for_no_value] = 0  # training may never meet these, and noise would stay
        super().__init__(start.astype(np.float32), pace=10.0)
        self._columns = encoder.row_width + len(encoder.features.lists)
        self._embedded_width = width * self._columns
        self.width = encoder.number_width + self._embedded_width

    def of(self, encoded: Encoded) -> tf.Tensor:
        """[n, self.width]: the numbers and the embeddings side by side."""
        count, rows = tf.size(encoded.id), tf.concat([encoded.rows, *encoded.lists], axis=1)
        cells = [1] * encoded.rows.shape[1] + [tf.shape(values)[1] for values in encoded.lists]
        bags = tf.range(count)[:, None] * self._columns + tf.repeat(
            tf.range(self._columns), tf.cast(cells, tf.int32)
        )
        filled = tf.where(tf.reshape(rows, [-1]) != PADDING_ROW)[:, 0]
        rows, bags = (tf.gather(tf.reshape(values, [-1]), filled) for values in (rows, bags))
        embedded = tf.reshape(self(rows, bags, count * self._columns), [count, self._embedded_width])
        return tf.concat([encoded.numbers, embedded], axis=1)
