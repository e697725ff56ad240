"""The layers that turn an encoded user or item into a vector."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf
import tf_keras as keras

from trainer.encoding import PADDING_ROW, Encoded, Encoder
from trainer.pairing import take

EMBEDDING_WIDTH = 8
ID_PACE = 5.0

Seeds = Iterator[int]  # one for each initialiser, so that no global seed is touched


class Squares(NamedTuple):
    """A tower's weights in use, squared and summed, for the L2 penalty."""

    ids: tf.Tensor  # [n]: only the rows looked up, or the table's gradient would be dense
    shared: tf.Tensor


class Table(keras.layers.Layer):
    """An embedding table. Each distinct row travels from its server once, and only those rows are updated.

    Rows are stored divided by `pace`, so Adagrad moves them that many times faster than the dense layers,
    whose many weights all push the same outputs.
    """

    def __init__(self, rows: int, width: int, spread: float, pace: float, seeds: Seeds) -> None:
        super().__init__()
        self._pace = pace
        initializer = keras.initializers.RandomNormal(stddev=spread / pace, seed=next(seeds))
        self.table = self.add_weight("table", (rows, width), initializer=initializer)

    def call(self, rows: tf.Tensor) -> tf.Tensor:
        distinct, place = tf.unique(rows)
        return take(self._pace * tf.nn.embedding_lookup(self.table, distinct), place)


class FeatureEmbedding(keras.layers.Layer):
    """All features side by side, [n, width], from one lookup. A list is the mean of its values."""

    def __init__(self, encoder: Encoder, seeds: Seeds) -> None:
        super().__init__()
        self.table = Table(encoder.table_rows, EMBEDDING_WIDTH, 0.3, 10.0, seeds)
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
    """Dense layers with ReLU between them. `gain` scales the last layer's initial weights.

    All layers share one variable, so a step costs one trip to its server rather than two a layer.
    """

    def __init__(self, widths: Sequence[int], seeds: Seeds, gain: float = 0.1) -> None:
        """`widths` starts with the input's."""
        super().__init__()
        self._shapes = list(itertools.pairwise(widths))
        random = np.random.default_rng(next(seeds))
        gains = [2**0.5] * (len(self._shapes) - 1) + [gain]
        kernels = [
            random.normal(0, scale / max(inputs, 1) ** 0.5, inputs * outputs)
            for scale, (inputs, outputs) in zip(gains, self._shapes, strict=True)
        ]
        self._sizes = [*map(len, kernels), *widths[1:]]
        start = np.concatenate([*kernels, np.zeros(sum(widths[1:]))]).astype(np.float32)
        self.flat = tf.Variable(start, name="network")

    def call(self, values: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """The outputs, and the kernels' sum of squares."""
        parts = tf.split(tf.convert_to_tensor(self.flat), self._sizes)
        kernels, biases = parts[: len(self._shapes)], parts[len(self._shapes) :]
        for layer, (shape, kernel, bias) in enumerate(zip(self._shapes, kernels, biases, strict=True)):
            values = tf.nn.bias_add(
                tf.matmul(tf.nn.relu(values) if layer else values, tf.reshape(kernel, shape)), bias
            )
        return values, 2 * tf.add_n([tf.nn.l2_loss(kernel) for kernel in kernels])
