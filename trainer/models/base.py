"""What every model gives the training loop and the export."""

import itertools
from collections.abc import Sequence
from typing import ClassVar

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

DEFAULT_L2 = 10.0
STEPS_PER_EPOCH = 300  # what batch sizes aim for, and default learning rates assume

ByLevel = Sequence[tf.Tensor]  # one for each treatment level, the control first
Results = dict[str, tf.Tensor]  # the export's outputs, by name


class Model(tfrs.Model):
    """Two towers and a formula that pairs their vectors. `compute_loss` sums over a batch's pairs."""

    default_towers: ClassVar[tuple[int, ...]] = (128, 64)
    default_learning_rate: ClassVar[float] = 0.01
    max_batch_pairs: ClassVar[int] = 131_072
    per_pair = False  # whether layers run on each pair, so that many pairs at once take much memory
    uses_positions = False
    caveat: str | None = None  # why these logs cannot back the effects, for whoever uses the export

    def __init__(self, data: Data, settings: Train) -> None:
        super().__init__()
        self.towers = settings.towers or self.default_towers
        self.l2 = DEFAULT_L2 if settings.l2 is None else settings.l2
        self.batch_pairs = settings.batch_pairs or min(
            _choose_batch_pairs(data, self.towers), self.max_batch_pairs
        )
        # Adagrad travels as the root of its steps, so fewer steps are longer ones.
        stride = np.clip(STEPS_PER_EPOCH * self.batch_pairs / data.pairs, 1, 9) ** 0.5
        self.learning_rate = settings.learning_rate or self.default_learning_rate * float(stride)
        self.training_pairs = data.pairs
        self.sessions_per_user = data.sessions / data.users
        self.base_logit = data.base_logit
        self.levels = data.levels
        self.seeds = itertools.count(settings.seed * 1000 % 2**30 + 1)
        self.task = tfrs.tasks.Ranking(keras.losses.BinaryCrossentropy(from_logits=True, reduction="sum"))

    def user_vectors(self, users: Encoded) -> tf.Tensor:
        """[users, any]: all that `results` needs to know of each user."""
        return self.user_tower(users)[0]

    def item_vectors(self, items: Encoded) -> tf.Tensor:
        return self.item_tower(items)[0]

    def results(self, users: tf.Tensor, items: tf.Tensor, pairing: Pairing) -> Results:
        """What the export says of each pair. A model that yields no effect gives only `score`."""
        raise NotImplementedError

    def compute_loss(self, batch: Batch, training: bool = False) -> tf.Tensor:
        """Penalties belong in the loss only when `training`, as validation uses it too."""
        raise NotImplementedError

    def calibrate(self, data: Data) -> None:
        """A last fit of the best weights, in one process, before they are exported."""

    def places(self, batch: Batch) -> tf.Tensor:
        """[pairs, any]: what the model allows for of each pair's place in the feed."""
        return tf.zeros([tf.size(batch.outcome), 0])

    def cross_entropy(self, batch: Batch, logits: tf.Tensor, labels: tf.Tensor | None = None) -> tf.Tensor:
        """Against the purchases, or other labels. A pair counts as often as its weight says."""
        labels = batch.outcome if labels is None else labels
        return self.task(labels[:, None], logits[:, None], batch.weight, compute_metrics=False)

    def penalty(self, batch: Batch, users: Squares, items: Squares, others: tf.Tensor) -> tf.Tensor:
        """This batch's part of the L2 penalty. Over an epoch each weight counts once, like a prior."""
        ids = tf.reduce_sum(users.ids) / self.sessions_per_user + tf.reduce_sum(batch.item_share * items.ids)
        share = tf.cast(tf.size(batch.outcome), tf.float32) / self.training_pairs
        return self.l2 * (ids + share * (users.shared + items.shared + others))


class EffectModel(Model):
    def probabilities(self, users: tf.Tensor, items: tf.Tensor, pairing: Pairing) -> ByLevel:
        """Each pair's chance of a purchase at each level, from what is known at serving time."""
        raise NotImplementedError

    def results(self, users: tf.Tensor, items: tf.Tensor, pairing: Pairing) -> Results:
        chances = self.probabilities(users, items, pairing)
        return effect_results(chances, chances)


def effect_results(chances: ByLevel, outcomes: ByLevel) -> Results:
    results = {"p_control": chances[0], "p_treated": chances[1], "ite": outcomes[1] - outcomes[0]}
    if len(outcomes) > 2:
        results["ite_by_level"] = tf.stack([outcome - outcomes[0] for outcome in outcomes], axis=-1)
    return results


def at_own_level(values: ByLevel, treatment: tf.Tensor) -> tf.Tensor:
    """For each pair, the value at the level that it had."""
    own = values[0]
    for level in range(1, len(values)):
        own = tf.where(treatment == level, values[level], own)
    return own


def _choose_batch_pairs(data: Data, towers: tuple[int, ...]) -> int:
    """Small enough for many steps an epoch, and large enough to spread the item tower's cost over."""
    tower_cost = np.dot(towers, (towers[0], *towers[:-1]))
    spreads_tower = np.count_nonzero(data.item_pairs) * tower_cost / 10_000
    wanted = min(max(np.clip(data.pairs / STEPS_PER_EPOCH, 8192, 65_536), spreads_tower), data.pairs / 50)
    return int(max(wanted, 256))
