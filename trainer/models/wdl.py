"""Wide & Deep (Cheng et al., 2016): the chance of a purchase, blind to treatment."""

import numpy as np
import tensorflow as tf
import tf_keras as keras

from causcf_core.settings import Train
from trainer.data import Data
from trainer.embeddings import FeatureEmbedding, IdEmbedding, Seeds, Table
from trainer.encoding import PADDING_ROW, Encoded, Encoder
from trainer.inputs import Batch
from trainer.models.ncf import NCF
from trainer.pairing import Pairing
from trainer.towers import Network, Squares

_BUCKETS = 64  # for users' categorical values, each of which is crossed with every value of the items


class Linear(keras.layers.Layer):
    """A weight for the id, each number and each categorical value."""

    def __init__(self, encoder: Encoder, seeds: Seeds) -> None:
        super().__init__()
        self.ids = IdEmbedding(encoder, 1)
        self.features = FeatureEmbedding(encoder, 1, seeds)
        self.network = Network((self.features.width, 1), seeds)

    def call(self, encoded: Encoded) -> tuple[tf.Tensor, Squares]:
        ids, (features, shared) = self.ids.of(encoded), self.network(self.features.of(encoded))
        return ids + features, Squares(ids[:, 0] ** 2, shared)


class WideAndDeep(NCF):
    """A vector is the deep part's term, the linear term, and one side of the crossed features."""

    def __init__(self, data: Data, settings: Train) -> None:
        super().__init__(data, settings)
        self.user_linear, self.item_linear = (
            Linear(side, self.seeds) for side in (data.user_encoder, data.item_encoder)
        )
        self.crosses = Table(np.zeros((data.item_encoder.table_rows, _BUCKETS), np.float32), pace=3.0)

    def user_vectors(self, users: Encoded) -> tf.Tensor:
        return tf.concat([super().user_vectors(users), self._wide_users(users)[0]], axis=1)

    def item_vectors(self, items: Encoded) -> tf.Tensor:
        return tf.concat([super().item_vectors(items), self._wide_items(items)[0]], axis=1)

    def logit(self, users: tf.Tensor, items: tf.Tensor, pairing: Pairing) -> tf.Tensor:
        sides = (tf.split(side, [self.width, 1, _BUCKETS], axis=1) for side in (users, items))
        (user_deep, user_linear, user_values), (item_deep, item_linear, item_weights) = sides
        deep = self.head.of(tf.nn.relu(pairing.user(user_deep) + pairing.item(item_deep)))
        linear = pairing.user(user_linear[:, 0]) + pairing.item(item_linear[:, 0])
        return self.base_logit + deep + linear + pairing.dot(user_values, item_weights)

    def pair_loss(self, batch: Batch, users: tf.Tensor, items: tf.Tensor, training: bool) -> tf.Tensor:
        wide_users, user_squares = self._wide_users(batch.users)
        wide_items, item_squares = self._wide_items(batch.items)
        vectors = tf.concat([users, wide_users], axis=1), tf.concat([items, wide_items], axis=1)
        loss = super().pair_loss(batch, *vectors, training)
        return loss + self.penalty(batch, user_squares, item_squares, 0.0) if training else loss

    def _wide_users(self, users: Encoded) -> tuple[tf.Tensor, Squares]:
        linear, squares = self.user_linear(users)
        values, owner = _values(users)
        counts = tf.math.unsorted_segment_sum(
            tf.one_hot(values % _BUCKETS, _BUCKETS), owner, tf.size(users.id)
        )
        return tf.concat([linear, counts], axis=1), squares

    def _wide_items(self, items: Encoded) -> tuple[tf.Tensor, Squares]:
        linear, squares = self.item_linear(items)
        return tf.concat([linear, self.crosses(*_values(items), tf.size(items.id))], axis=1), squares


def _values(encoded: Encoded) -> tuple[tf.Tensor, tf.Tensor]:
    """The table rows of all categorical values, and whose each is."""
    rows = tf.concat([encoded.rows, *encoded.lists], axis=1)
    cells = tf.where(rows != PADDING_ROW)
    return tf.gather_nd(rows, cells), tf.cast(cells[:, 0], tf.int32)
