"""What the networks that run layers on each pair share.

A first dense layer over a user's and an item's vectors side by side is a sum of one term for each. So the
towers end in those terms, and run once a session or item. Only what follows runs on each pair.
"""

import numpy as np
import tensorflow as tf
import tf_keras as keras

from causcf_core.plugins import Code
from causcf_core.settings import Train
from trainer.data import Data
from trainer.embeddings import Seeds
from trainer.encoding import Encoder
from trainer.inputs import Batch
from trainer.models.base import Model
from trainer.models.sampling import OTHERS_PER_PURCHASE
from trainer.pairing import Pairing
from trainer.towers import Network, Tower

HEAD_WIDTH = 32
_LEAST_SHARE = 0.25
_TOWER_GAIN = 0.5  # products of smaller vectors would start with almost no gradient


class PairNetwork(Model):
    max_batch_pairs = 16_384  # larger ones leave the processor's cache, and take fewer steps
    per_pair = True

    def __init__(self, data: Data, settings: Train) -> None:
        super().__init__(data, settings)
        self.user_tower = self.make_tower("user", data.user_encoder, settings.user_tower, self.seeds)
        self.item_tower = self.make_tower("item", data.item_encoder, settings.item_tower, self.seeds)
        self.width = self.towers[-1]
        self._shares = np.float32(OTHERS_PER_PURCHASE * data.level_rates)

    def make_tower(self, side: str, encoder: Encoder, own: Code | None, seeds: Seeds) -> keras.layers.Layer:
        return Tower(encoder, self.towers, seeds, own, _TOWER_GAIN)

    def pair_loss(self, batch: Batch, users: tf.Tensor, items: tf.Tensor, training: bool) -> tf.Tensor:
        """The loss, given the towers' vectors and apart from their penalty."""
        raise NotImplementedError

    def head_squares(self) -> tf.Tensor:
        return tf.add_n([layer.squares() for layer in self.layers if isinstance(layer, Network)])

    def compute_loss(self, batch: Batch, training: bool = False) -> tf.Tensor:
        users, user_squares = self.user_tower(batch.users, training=training)
        items, item_squares = self.item_tower(batch.items, training=training)
        loss = self.pair_loss(self._sample(batch) if training else batch, users, items, training)
        if training:
            loss += self.penalty(batch, user_squares, item_squares, self.head_squares())
        return loss

    def _sample(self, batch: Batch) -> Batch:
        """Pairs that were not bought tell little each, so a step runs on a weighted sample of them."""
        share = tf.gather(self._shares, batch.treatment) * batch.weights
        return batch.thinned(tf.maximum(share, _LEAST_SHARE), batch.seed)


def meet(users: tf.Tensor, items: tf.Tensor, pairing: Pairing) -> tf.Tensor:
    """[pairs, width]: half of the units are a dense layer, and half multiply factors as NCF's GMF does."""
    dense = (tf.shape(users)[1] + 1) // 2
    summed = pairing.user(users[:, :dense]) + pairing.item(items[:, :dense])
    return tf.concat(
        [tf.nn.relu(summed), pairing.user(users[:, dense:]) * pairing.item(items[:, dense:])], axis=1
    )


class Head(Network):
    """One hidden layer, to one number a pair."""

    def __init__(self, width: int, seeds: Seeds) -> None:
        super().__init__((width, HEAD_WIDTH, 1), seeds, gain=0.3)

    def of(self, values: tf.Tensor) -> tf.Tensor:
        return tf.squeeze(self(values)[0], axis=1)


def equal_heads(width: int, count: int, seeds: Seeds) -> list[Head]:
    """Heads with equal weights, which start a model at no effect."""
    seed = next(seeds)
    return [Head(width, iter([seed])) for _ in range(count)]
