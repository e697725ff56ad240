"""What every model gives the training loop and the export."""

import itertools
from typing import ClassVar, NamedTuple

import numpy as np
import tensorflow as tf
import tensorflow_recommenders as tfrs
import tf_keras as keras

from causcf_core.settings import Train
from trainer.data import Data
from trainer.encoding import Encoded
from trainer.inputs import Batch
from trainer.pairing import Pairing
from trainer.towers import Squares

# Losses are sums over pairs. Beside this accumulator a rarely seen row's gradient is small, so such a row
# moves in proportion to its evidence, where Adagrad would otherwise take a full step on noise.
INITIAL_ACCUMULATOR = 10.0
DEFAULT_L2 = 10.0
STEPS_PER_EPOCH = 300  # what batch sizes aim for, and default learning rates assume


class Probabilities(NamedTuple):
    control: tf.Tensor
    treated: tf.Tensor


class EffectModel(tfrs.Model):
    """Two towers and a formula that pairs their vectors. `compute_loss` sums over a batch's pairs."""

    default_towers: ClassVar[tuple[int, ...]]
    default_learning_rate: ClassVar[float]
    uses_positions = False
    caveat: str | None = None  # why these logs cannot back the effects, for whoever uses the export

    def __init__(self, data: Data, settings: Train) -> None:
        super().__init__()
        self.towers = settings.towers or self.default_towers
        self.l2 = DEFAULT_L2 if settings.l2 is None else settings.l2
        self.batch_pairs = settings.batch_pairs or _choose_batch_pairs(data, self.towers)
        # Adagrad travels as the root of its steps, so fewer steps are longer ones.
        stride = np.clip(STEPS_PER_EPOCH * self.batch_pairs / data.pairs, 1, 9) ** 0.5
        self.learning_rate = settings.learning_rate or self.default_learning_rate * float(stride)
        self.training_pairs = data.pairs
        self.sessions_per_user = data.sessions / data.users
        self.base_logit = data.base_logit
        self.seeds = itertools.count(settings.seed * 1000 % 2**30 + 1)
        self.task = tfrs.tasks.Ranking(keras.losses.BinaryCrossentropy(from_logits=True, reduction="sum"))

    def user_vectors(self, users: Encoded) -> tf.Tensor:
        """[users, any]: all that `probabilities` needs to know of each user."""
        raise NotImplementedError

    def item_vectors(self, items: Encoded) -> tf.Tensor:
        raise NotImplementedError

    def probabilities(self, users: tf.Tensor, items: tf.Tensor, pairing: Pairing) -> Probabilities:
        """Each pair's chance of a purchase if unseen and if seen, from what is known at serving time."""
        raise NotImplementedError

    def compute_loss(self, batch: Batch, training: bool = False) -> tf.Tensor:
        """Penalties belong in the loss only when `training`, as validation uses it too."""
        raise NotImplementedError

    def calibrate(self, data: Data) -> None:
        """A last fit of the best weights, in one process, before they are exported."""

    def cross_entropy(self, labels: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
        return self.task(labels[:, None], logits[:, None], compute_metrics=False)

    def penalty(self, batch: Batch, users: Squares, items: Squares, others: tf.Tensor) -> tf.Tensor:
        """This batch's part of the L2 penalty. Over an epoch each weight counts once, like a prior."""
        ids = tf.reduce_sum(users.ids) / self.sessions_per_user + tf.reduce_sum(batch.item_share * items.ids)
        share = tf.cast(tf.size(batch.outcome), tf.float32) / self.training_pairs
        return self.l2 * (ids + share * (users.shared + items.shared + others))


def _choose_batch_pairs(data: Data, towers: tuple[int, ...]) -> int:
    """Small enough for many steps an epoch, and large enough to spread the item tower's cost over."""
    tower_cost = np.dot(towers, (towers[0], *towers[:-1]))
    spreads_tower = np.count_nonzero(data.item_pairs) * tower_cost / 20_000
    wanted = min(max(data.pairs / STEPS_PER_EPOCH, spreads_tower, 8192), data.pairs / 50)
    return int(np.clip(wanted, 256, 65_536))
