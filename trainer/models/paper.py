"""CausCF as Xie et al. (2021) state it, in Equations 5 to 9."""

import tensorflow as tf
import tf_keras as keras

from causcf_core.settings import Train
from trainer.data import Data
from trainer.encoding import Encoded, Encoder
from trainer.inputs import Batch
from trainer.models.base import EffectModel, Probabilities
from trainer.pairing import Pairing
from trainer.towers import EMBEDDING_WIDTH, FeatureEmbedding, IdEmbedding, Network, Seeds, Squares

_TREATMENT_PACE = 10.0  # as for any other `Table`


class Tower(keras.layers.Layer):
    """Equation 6."""

    def __init__(self, encoder: Encoder, widths: tuple[int, ...], seeds: Seeds) -> None:
        super().__init__()
        self.ids = IdEmbedding(encoder, EMBEDDING_WIDTH)
        self.features = FeatureEmbedding(encoder, EMBEDDING_WIDTH, seeds)
        self.network = Network((EMBEDDING_WIDTH + self.features.width, *widths), seeds)

    def call(self, encoded: Encoded) -> tuple[tf.Tensor, Squares]:
        ids = self.ids.of(encoded)
        vectors, shared = self.network(tf.concat([ids, self.features.of(encoded)], axis=1))
        return vectors, Squares(tf.reduce_sum(ids**2, axis=1), shared)


class PaperCausCF(EffectModel):
    default_towers = (512, 256, 128)
    default_learning_rate = 0.004

    def __init__(self, data: Data, settings: Train) -> None:
        super().__init__(data, settings)
        self.user_tower = Tower(data.user_encoder, self.towers, self.seeds)
        self.item_tower = Tower(data.item_encoder, self.towers, self.seeds)
        # Equal rows start the model at no effect.
        start = tf.random.stateless_normal([1, self.towers[-1]], [next(self.seeds), 0], stddev=0.1)
        self.treatment_table = tf.Variable(tf.tile(start, [2, 1]) / _TREATMENT_PACE, name="treatments")

    @property
    def treatments(self) -> tf.Tensor:
        return _TREATMENT_PACE * self.treatment_table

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
        users, user_squares = self.user_tower(batch.users)
        items, item_squares = self.item_tower(batch.items)
        control, treated = self.logits(users, items, batch.pairs)
        loss = self.cross_entropy(batch.outcome, tf.where(batch.treatment == 1, treated, control))
        if training:
            loss += self.penalty(batch, user_squares, item_squares, tf.reduce_sum(tf.square(self.treatments)))
        return loss
