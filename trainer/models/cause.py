"""CausE (Bonner and Vasile, 2018): an NCF for each treatment level, tied to the control's by a penalty."""

import itertools
from typing import ClassVar

import tensorflow as tf
import tf_keras as keras

from causcf_core.plugins import Code
from causcf_core.settings import Train
from trainer import weights
from trainer.data import Data
from trainer.embeddings import Seeds
from trainer.encoding import Encoded, Encoder
from trainer.inputs import Batch
from trainer.models.base import ByLevel
from trainer.models.logits import LogitModel
from trainer.models.pair_layers import PairNetwork, equal_heads, meet
from trainer.pairing import Pairing
from trainer.towers import Squares, Tower

_TIE = 0.1  # on each user's and item's squared distance from the control's factors, as a multiple of `l2`
_HEAD_TIE = 10.0


class Copies(keras.layers.Layer):
    """Towers that start equal, with their vectors side by side. Their squares include the tie."""

    def __init__(self, towers: list[Tower]) -> None:
        super().__init__()
        self.copies = towers

    def call(self, encoded: Encoded) -> tuple[tf.Tensor, Squares]:
        vectors, squares = zip(*(tower(encoded) for tower in self.copies), strict=True)
        tie = sum(tf.reduce_sum((own - vectors[0]) ** 2, axis=1) for own in vectors[1:])
        ids, shared = map(sum, zip(*squares, strict=True))
        return tf.concat(vectors, axis=1), Squares(ids + _TIE * tie, shared)


class CausE(PairNetwork, LogitModel):
    shares_users: ClassVar[bool] = False

    def __init__(self, data: Data, settings: Train) -> None:
        super().__init__(data, settings)
        self.heads = equal_heads(self.width, self.levels, self.seeds)

    def make_tower(self, side: str, encoder: Encoder, own: Code | None, seeds: Seeds) -> keras.layers.Layer:
        make = super().make_tower
        if side == "user" and self.shares_users:
            return make(side, encoder, own, seeds)
        return Copies([make(side, encoder, own, same) for same in itertools.tee(seeds, self.levels)])

    def logits(self, users: tf.Tensor, items: tf.Tensor, pairing: Pairing) -> ByLevel:
        return [self._logit(level, users, items, pairing) for level in range(self.levels)]

    def pair_loss(self, batch: Batch, users: tf.Tensor, items: tf.Tensor, training: bool) -> tf.Tensor:
        loss = 0.0
        for level in range(self.levels):
            arm = batch.only(batch.treatment == level)
            loss += self.cross_entropy(arm, self._logit(level, users, items, arm.pairs))
        return loss

    def head_squares(self) -> tf.Tensor:
        control, *treated = (weights.read(head.flat) for head in self.heads)
        return super().head_squares() + _HEAD_TIE * sum(
            tf.reduce_sum((own - control) ** 2) for own in treated
        )

    def _logit(self, level: int, users: tf.Tensor, items: tf.Tensor, pairing: Pairing) -> tf.Tensor:
        own = slice(level * self.width, (level + 1) * self.width)
        met = meet(users if self.shares_users else users[:, own], items[:, own], pairing)
        return self.intercepts[level] + self.heads[level].of(met)


class CausEItems(CausE):
    """All levels share the user's factors."""

    shares_users = True
