"""The default model's tower, for users or for items."""

import os
from typing import NamedTuple

import numpy as np
import tensorflow as tf
import tf_keras as keras

from trainer.encoding import Encoded, Encoder
from trainer.towers import ID_PACE, FeatureEmbedding, Network, Seeds, Squares, Table


def H(name, default):
    return float(os.environ.get(name, default))


RESPONSE_WIDTH = 8
_RESPONSE_HIDDEN = 16
_ID_FACTORS = 16


class Vectors(NamedTuple):
    """The parts of a user's or an item's vector. `Scores` says what each leads to."""

    preference: tf.Tensor  # [n, k]
    served: tf.Tensor  # [n, k]
    response: tf.Tensor  # [n, RESPONSE_WIDTH], to pair with the treatment embeddings
    preference_bias: tf.Tensor  # the rest are [n, 1]
    served_bias: tf.Tensor
    mood: tf.Tensor  # used of users only
    id_response: tf.Tensor  # used of items only


class Tower(keras.layers.Layer):
    """Features pass through the networks. An id only adds to their result, so a new id does no harm.

    Effects are far noisier than purchase rates, so the response is mostly linear. It has embeddings of its own,
    since shared ones would be shaped by the rates alone.
    """

    def __init__(self, encoder: Encoder, widths: tuple[int, ...], id_penalty: float, seeds: Seeds) -> None:
        super().__init__()
        self._factors = 2 * widths[-1]
        self.features = FeatureEmbedding(encoder, seeds)
        self.network = Network((self.features.width, *widths[:-1], self._factors + 3), seeds)
        self.response_features = FeatureEmbedding(encoder, seeds)
        self.response_line = Network((self.features.width, RESPONSE_WIDTH), seeds, gain=0.05)
        self.response_bend = Network(
            (self.features.width, _RESPONSE_HIDDEN, RESPONSE_WIDTH), seeds, gain=0.05
        )
        self.ids = Table(encoder.ids.size, _ID_FACTORS + 3, 0.0, ID_PACE, seeds)
        self.id_projection = Network((_ID_FACTORS, self._factors), seeds, gain=0.7)
        self._id_penalties = id_penalty * np.float32([H("IDL2", 30)] * _ID_FACTORS + [1, 1, H("IDRL2", 0.3)])

    def call(self, encoded: Encoded) -> tuple[Vectors, Squares]:
        outputs, squares = self.network(self.features(encoded))
        factors, biases, mood = tf.split(outputs, [self._factors, 2, 1], axis=1)
        own = self.response_features(encoded)
        (line, line_squares), (bend, bend_squares) = self.response_line(own), self.response_bend(own)
        ids = self.ids(encoded.id)
        id_factors, id_biases, id_response = tf.split(ids, [_ID_FACTORS, 2, 1], axis=1)
        projected, projection_squares = self.id_projection(id_factors)
        vectors = Vectors(
            *tf.split(factors + projected, 2, axis=1),
            line + H("NONLIN", 0.3) * bend,
            *tf.split(biases + id_biases, 2, axis=1),
            mood,
            id_response,
        )
        shared = (
            H("NL2", 20) * squares
            + 10 * projection_squares
            + H("LL2", 1) * line_squares
            + H("RL2", 1) * bend_squares
        )
        return vectors, Squares(tf.reduce_sum(self._id_penalties * ids**2, axis=1), shared)

    def unpack(self, packed: tf.Tensor) -> Vectors:
        """The inverse of joining a `Vectors` along its columns."""
        return Vectors(*tf.split(packed, [self._factors // 2] * 2 + [RESPONSE_WIDTH] + [1] * 4, axis=1))
