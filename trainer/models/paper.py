"""CausCF as Xie et al. (2021) state it, in Equations 5 to 9."""

import tensorflow as tf
import tf_keras as keras

from causcf_core.settings import Train
from trainer.data import Data
from trainer.encoding import Encoded, Encoder
from trainer.inputs import Batch
from trainer.models.base import EffectModel, Probabilities
from trainer.pairing import Pairing
from trainer.towers import EMBEDDING_WIDTH, FeatureEmbedding, Network, Seeds, Table


class Tower(keras.layers.Layer):
    """Equation 6. Returns the vectors, and each one's embeddings for the L2 penalty."""

    def __init__(self, encoder: Encoder, widths: tuple[int, ...], seeds: Seeds) -> None:
        super().__init__()
        self.ids = Table(encoder.ids.size, EMBEDDING_WIDTH, 0.0, seeds)
        self.features = FeatureEmbedding(encoder, seeds)
        self.network = Network(widths, seeds)

    def call(self, encoded: Encoded) -> tuple[tf.Tensor, tf.Tensor]:
        ids = self.ids(encoded.id)
        return self.network(tf.concat([ids, self.features(encoded)], axis=1)), ids


class PaperCausCF(EffectModel):
    default_towers = (512, 256, 128)
    default_learning_rate = 0.01
    default_l2 = 10.0

    def __init__(self, data: Data, settings: Train) -> None:
        super().__init__(data, settings)
        self.user_tower = Tower(data.user_encoder, self.towers, self.seeds)
        self.item_tower = Tower(data.item_encoder, self.towers, self.seeds)
        # Equal rows start the model at no effect.
        start = tf.random.stateless_normal([1, self.towers[-1]], [next(self.seeds), 0], stddev=0.1)
        self.treatments = tf.Variable(tf.tile(start, [2, 1]), name="treatments")

    def user_vectors(self, users: Encoded) -> tf.Tensor:
        return self.user_tower(users)[0]

    def item_vectors(self, items: Encoded) -> tf.Tensor:
        return self.item_tower(items)[0]

    def logits(self, users: tf.Tensor, items: tf.Tensor, pairing: Pairing) -> list[tf.Tensor]:
        """Equation 9: p·q + p·d + q·d for each treatment. The constant only centres the initial weights."""
        preference = self.base_logit + pairing.dot(users, items)
        by_user, by_item = (
            tf.unstack(tf.matmul(self.treatments, v, transpose_b=True)) for v in (users, items)
        )
        return [preference + pairing.user(u) + pairing.item(i) for u, i in zip(by_user, by_item, strict=True)]

    def probabilities(self, users: tf.Tensor, items: tf.Tensor, pairing: Pairing) -> Probabilities:
        return Probabilities(*map(tf.sigmoid, self.logits(users, items, pairing)))

    def compute_loss(self, batch: Batch, training: bool = False) -> tf.Tensor:
        """Equation 8."""
        (users, user_ids), (items, item_ids) = self.user_tower(batch.users), self.item_tower(batch.items)
        control, treated = self.logits(users, items, batch.pairs)
        loss = self.cross_entropy(batch.outcome, tf.where(batch.treatment == 1, treated, control))
        if not training:
            return loss
        # Only the rows in use are penalised, or the tables' gradients would be dense.
        penalty = tf.reduce_sum(user_ids**2) / self.sessions_per_user
        penalty += tf.reduce_sum(batch.item_share[:, None] * item_ids**2)
        dense = self.user_tower.network.squared_weights() + self.item_tower.network.squared_weights()
        return loss + self.l2 * (
            penalty + self.batch_share(batch) * (dense + tf.reduce_sum(self.treatments**2))
        )
