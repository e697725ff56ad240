"""The layers that turn an encoded user or item into a vector."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf
import tf_keras as keras

from causcf_core.plugins import Code
from trainer import weights
from trainer.embeddings import EMBEDDING_WIDTH, FeatureEmbedding, IdEmbedding, Seeds
from trainer.encoding import Encoded, Encoder
from trainer.own_tower import OwnLayers


class Squares(NamedTuple):
    """A tower's weights in use, squared and summed, for the L2 penalty."""

    ids: tf.Tensor  # [n]: only the rows looked up, or the table's gradient would be dense
    shared: tf.Tensor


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
        parts = tf.split(weights.read(self.flat), self._sizes)
        kernels, biases = parts[: len(self._shapes)], parts[len(self._shapes) :]
        for layer, (shape, kernel, bias) in enumerate(zip(self._shapes, kernels, biases, strict=True)):
            values = tf.nn.bias_add(
                tf.matmul(tf.nn.relu(values) if layer else values, tf.reshape(kernel, shape)), bias
            )
        return values, 2 * tf.add_n([tf.nn.l2_loss(kernel) for kernel in kernels])

    def squares(self) -> tf.Tensor:
        """The kernels' sum of squares alone."""
        return 2 * tf.nn.l2_loss(weights.read(self.flat)[: sum(self._sizes[: len(self._shapes)])])


def embed_features(
    encoder: Encoder, width: int, seeds: Seeds, own: Code | None
) -> FeatureEmbedding | OwnLayers:
    return OwnLayers(own, encoder, EMBEDDING_WIDTH, seeds) if own else FeatureEmbedding(encoder, width, seeds)


class Tower(keras.layers.Layer):
    """Equation 6 of the paper: an id's and its features' embeddings, through dense layers.

    A user's `own` layers replace all of those but the last.
    """

    def __init__(
        self, encoder: Encoder, widths: tuple[int, ...], seeds: Seeds, own: Code | None, gain: float = 0.1
    ) -> None:
        super().__init__()
        widths = widths[-1:] if own else widths
        self.ids = IdEmbedding(encoder, EMBEDDING_WIDTH)
        self.features = embed_features(encoder, EMBEDDING_WIDTH, seeds, own)
        self.network = Network((EMBEDDING_WIDTH + self.features.width, *widths), seeds, gain)

    def call(self, encoded: Encoded) -> tuple[tf.Tensor, Squares]:
        ids = self.ids.of(encoded)
        vectors, shared = self.network(tf.concat([ids, self.features.of(encoded)], axis=1))
        return vectors, Squares(tf.reduce_sum(ids**2, axis=1), shared)
