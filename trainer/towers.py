"""The layers that turn an encoded user or item into a vector."""

from collections.abc import Iterator, Sequence

import tensorflow as tf
import tf_keras as keras

from trainer.encoding import PADDING_ROW, Encoded, Encoder
from trainer.pairing import take

EMBEDDING_WIDTH = 8

Seeds = Iterator[int]  # one for each initialiser, so that no global seed is touched


class Table(keras.layers.Layer):
    """An embedding table. Each distinct row travels from its server once, and only those rows are updated."""

    def __init__(self, rows: int, width: int, spread: float, seeds: Seeds) -> None:
        super().__init__()
        initializer = keras.initializers.RandomNormal(stddev=spread, seed=next(seeds))
        self.table = self.add_weight("table", (rows, width), initializer=initializer)

    def call(self, rows: tf.Tensor) -> tf.Tensor:
        distinct, place = tf.unique(rows)
        return take(tf.nn.embedding_lookup(self.table, distinct), place)


class FeatureEmbedding(keras.layers.Layer):
    """All features side by side, [n, width], from one lookup. A list is the mean of its values."""

    def __init__(self, encoder: Encoder, seeds: Seeds) -> None:
        super().__init__()
        self.table = Table(encoder.table_rows, EMBEDDING_WIDTH, 0.05, seeds)
        self.width = encoder.number_width + EMBEDDING_WIDTH * (
            encoder.row_width + len(encoder.features.lists)
        )

    def call(self, encoded: Encoded) -> tf.Tensor:
        count = tf.size(encoded.id)
        filled = [tf.where(rows != PADDING_ROW) for rows in encoded.lists]
        rows = [tf.reshape(encoded.rows, [-1]), *map(tf.gather_nd, encoded.lists, filled)]
        single, *listed = tf.split(self.table(tf.concat(rows, 0)), tf.stack(list(map(tf.size, rows))))
        parts = [encoded.numbers, tf.reshape(single, [count, EMBEDDING_WIDTH * encoded.rows.shape[1]])]
        for values, cells in zip(listed, filled, strict=True):
            parts.append(tf.math.unsorted_segment_mean(values, cells[:, 0], count))
        return tf.ensure_shape(tf.concat(parts, axis=1), [None, self.width])


class Network(keras.layers.Layer):
    """Dense layers with ReLU between them. `gain` scales the last layer's initial weights."""

    def __init__(self, widths: Sequence[int], seeds: Seeds, gain: float = 0.1) -> None:
        super().__init__()
        self.dense = []
        for width in widths[:-1]:
            initializer = keras.initializers.HeNormal(next(seeds))
            self.dense.append(keras.layers.Dense(width, "relu", kernel_initializer=initializer))
        last = keras.initializers.VarianceScaling(gain**2, seed=next(seeds))
        self.dense.append(keras.layers.Dense(widths[-1], kernel_initializer=last))

    def call(self, values: tf.Tensor) -> tf.Tensor:
        for layer in self.dense:
            values = layer(values)
        return values

    def squared_weights(self) -> tf.Tensor:
        return tf.add_n([2 * tf.nn.l2_loss(layer.kernel) for layer in self.dense])
