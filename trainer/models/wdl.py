"""Wide & Deep (Cheng et al., 2016): the chance of a purchase, blind to treatment."""

import numpy as np
import tensorflow as tf
import tf_keras as keras

from causcf_core.plugins import Code
from trainer.embeddings import FeatureEmbedding, IdEmbedding, Seeds, Table
from trainer.encoding import PADDING_ROW, Encoded, Encoder
from trainer.models.ncf import NCF
from trainer.pairing import Pairing
from trainer.towers import Network, Squares

_BUCKETS = 64  # for users' categorical values, each of which is crossed with every value of the items


class WithWide(keras.layers.Layer):
    """A vector is the deep part's term, the linear term, and this side's half of the crossings."""

    def __init__(
        self, deep: keras.layers.Layer, encoder: Encoder, holds_crossings: bool, seeds: Seeds
    ) -> None:
        super().__init__()
        self.deep = deep
        self.ids = IdEmbedding(encoder, 1)
        self.features = FeatureEmbedding(encoder, 1, seeds)
        self.linear = Network((self.features.width, 1), seeds)
        self.crossings = (
            Table(np.zeros((encoder.table_rows, _BUCKETS), np.float32), pace=3.0) if holds_crossings else None
        )

    def call(self, encoded: Encoded) -> tuple[tf.Tensor, Squares]:
        deep, squares = self.deep(encoded)
        ids, (linear, shared) = self.ids.of(encoded), self.linear(self.features.of(encoded))
        rows = tf.concat([encoded.rows, *encoded.lists], axis=1)
        cells, count = tf.where(rows != PADDING_ROW), tf.size(encoded.id)
        values, owner = tf.gather_nd(rows, cells), tf.cast(cells[:, 0], tf.int32)
        if self.crossings:
            crossed = self.crossings(values, owner, count)
        else:
            crossed = tf.math.unsorted_segment_sum(tf.one_hot(values % _BUCKETS, _BUCKETS), owner, count)
        vectors = tf.concat([deep, ids + linear, crossed], axis=1)
        return vectors, Squares(squares.ids + ids[:, 0] ** 2, squares.shared + shared)


class WideAndDeep(NCF):
    def make_tower(self, side: str, encoder: Encoder, own: Code | None, seeds: Seeds) -> keras.layers.Layer:
        return WithWide(super().make_tower(side, encoder, own, seeds), encoder, side == "item", seeds)

    def logit(self, users: tf.Tensor, items: tf.Tensor, pairing: Pairing) -> tf.Tensor:
        sides = (tf.split(side, [self.width, 1, _BUCKETS], axis=1) for side in (users, items))
        (user_deep, user_linear, user_values), (item_deep, item_linear, item_weights) = sides
        deep = self.head.of(tf.nn.relu(pairing.user(user_deep) + pairing.item(item_deep)))
        linear = pairing.user(user_linear[:, 0]) + pairing.item(item_linear[:, 0])
        return self.base_logit + deep + linear + pairing.dot(user_values, item_weights)
