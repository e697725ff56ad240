"""The default model's tower, for users or for items."""

from typing import NamedTuple

import numpy as np
import tensorflow as tf
import tf_keras as keras

from causcf_core.plugins import Code
from trainer.embeddings import EMBEDDING_WIDTH, IdEmbedding, Seeds
from trainer.encoding import Encoded, Encoder
from trainer.towers import Network, Squares, embed_features

RESPONSE_WIDTH = 8
_RESPONSE_HIDDEN = 16
_RESPONSE_EMBEDDING_WIDTH = 4
_ID_FACTORS = 16

# Each is a multiple of the job's `l2`.
_NETWORK_PENALTY = 20.0
_PROJECTION_PENALTY = 10.0
_RESPONSE_PENALTY = 2.0
_ID_PENALTIES = [3.0] * _ID_FACTORS + [1.0, 1.0]  # the factors and both biases
_ID_RESPONSE_PENALTY = 0.5


class Vectors(NamedTuple):
    """The parts of a user's or an item's vector. `Scores` says what each leads to."""

    preference: tf.Tensor  # [n, k]
    served: tf.Tensor  # [n, k]
    response: tf.Tensor  # [n, RESPONSE_WIDTH], to pair with the treatment embeddings
    preference_bias: tf.Tensor  # these three are [n, 1]
    served_bias: tf.Tensor
    mood: tf.Tensor  # used of users only
    id_response: (
        tf.Tensor
    )  # used of items only: a column that all levels share, then one each if they are several


class Tower(keras.layers.Layer):
    """Features pass through the networks. An id only adds to their result, so a new id does no harm.

    Effects are far noisier than purchase rates, so the response is mostly linear. It has its own embeddings,
    since shared ones would be shaped by the rates alone.
    """

    def __init__(
        self,
        encoder: Encoder,
        widths: tuple[int, ...],
        levels: int,
        id_penalty: float,
        seeds: Seeds,
        own: Code | None,
    ) -> None:
        super().__init__()
        self._factors = 2 * widths[-1]
        self._id_responses = levels if levels > 2 else 1
        self.features = embed_features(encoder, EMBEDDING_WIDTH, seeds, own)
        self.network = Network((self.features.width, *(() if own else widths[:-1]), self._factors + 3), seeds)
        self.response_features = embed_features(encoder, _RESPONSE_EMBEDDING_WIDTH, seeds, own)
        self.response = Network(
            (self.response_features.width, RESPONSE_WIDTH + _RESPONSE_HIDDEN), seeds, gain=0.1
        )
        self.response_bend = Network((_RESPONSE_HIDDEN, RESPONSE_WIDTH), seeds)
        self.ids = IdEmbedding(encoder, _ID_FACTORS + 2 + self._id_responses)
        self.id_projection = Network((_ID_FACTORS, self._factors), seeds, gain=0.7)
        penalties = _ID_PENALTIES + [_ID_RESPONSE_PENALTY] * self._id_responses
        self._id_penalties = id_penalty * np.array(penalties, np.float32)

    def call(self, encoded: Encoded) -> tuple[Vectors, Squares]:
        outputs, squares = self.network(self.features.of(encoded))
        factors, biases, mood = tf.split(outputs, [self._factors, 2, 1], axis=1)
        response, response_squares = self.response(self.response_features.of(encoded))
        line, hidden = tf.split(response, [RESPONSE_WIDTH, _RESPONSE_HIDDEN], axis=1)
        bend, bend_squares = self.response_bend(tf.nn.relu(hidden))
        ids = self.ids.of(encoded)
        id_factors, id_biases, id_response = tf.split(ids, [_ID_FACTORS, 2, self._id_responses], axis=1)
        projected, projection_squares = self.id_projection(id_factors)
        vectors = Vectors._make(
            [
                *tf.split(factors + projected, 2, axis=1),
                line + bend,
                *tf.split(biases + id_biases, 2, axis=1),
                mood,
                id_response,
            ]
        )
        shared = _NETWORK_PENALTY * squares + _PROJECTION_PENALTY * projection_squares
        shared += _RESPONSE_PENALTY * (response_squares + bend_squares)
        # The logarithm leaves small values to L2, and lets go of an id that the data show to be far out.
        return vectors, Squares(tf.reduce_sum(self._id_penalties * tf.math.log1p(ids**2), axis=1), shared)

    def unpack(self, packed: tf.Tensor) -> Vectors:
        """The inverse of joining a `Vectors` along its columns."""
        widths = [self._factors // 2] * 2 + [RESPONSE_WIDTH, 1, 1, 1, self._id_responses]
        return Vectors(*tf.split(packed, widths, axis=1))
