"""The layers that turn an encoded user or item into a vector."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf
import tf_keras as keras

from trainer.encoding import PADDING_ROW, Encoded, Encoder

EMBEDDING_WIDTH = 8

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

    def __init__(self, start: np.ndarray, pace: float) -> None:
        super().__init__()
        self.pace = pace
        self.table = tf.Variable(start / np.float32(pace), name="table")

    def call(self, rows: tf.Tensor, bags: tf.Tensor, count: tf.Tensor) -> tf.Tensor:
        """[count, width]: for each bag, the mean of the rows in it. `bags` is sorted."""
        distinct, place = tf.unique(rows)
        found = self.pace * tf.nn.embedding_lookup(self.table, distinct)
        return tf.sparse.segment_mean(found, place, bags, num_segments=count)


class IdEmbedding(Table):
    """Rows start at zero, so an id that training never saw adds nothing."""

    def __init__(self, encoder: Encoder, width: int, pace: float = 5.0) -> None:
        super().__init__(np.zeros((encoder.ids.size, width), np.float32), pace)

    def of(self, encoded: Encoded) -> tf.Tensor:
        return self(encoded.id, tf.range(tf.size(encoded.id)), tf.size(encoded.id))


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


class Tower(keras.layers.Layer):
    """Equation 6 of the paper: an id's and its features' embeddings, through dense layers."""

    def __init__(self, encoder: Encoder, widths: tuple[int, ...], seeds: Seeds, gain: float = 0.1) -> None:
        super().__init__()
        self.ids = IdEmbedding(encoder, EMBEDDING_WIDTH)
        self.features = FeatureEmbedding(encoder, EMBEDDING_WIDTH, seeds)
        self.network = Network((EMBEDDING_WIDTH + self.features.width, *widths), seeds, gain)

    def call(self, encoded: Encoded) -> tuple[tf.Tensor, Squares]:
        ids = self.ids.of(encoded)
        vectors, shared = self.network(tf.concat([ids, self.features.of(encoded)], axis=1))
        return vectors, Squares(tf.reduce_sum(ids**2, axis=1), shared)
