"""CausCF as Xie et al. (2021) state it, in Equations 5 to 9."""

from typing import ClassVar

import tensorflow as tf

from causcf_core.settings import Train
from trainer import weights
from trainer.data import Data
from trainer.inputs import Batch
from trainer.models.base import ByLevel, at_own_level
from trainer.models.logits import LogitModel
from trainer.pairing import Pairing
from trainer.towers import Tower

_TREATMENT_PACE = 10.0  # as for any other `Table`


class PaperCausCF(LogitModel):
    default_towers = (512, 256, 128)
    default_learning_rate = 0.004
    treated_sides: ClassVar[tuple[str, ...]] = ("user", "item")

    def __init__(self, data: Data, settings: Train) -> None:
        super().__init__(data, settings)
        self.user_tower = Tower(data.user_encoder, self.towers, self.seeds, settings.user_tower)
        self.item_tower = Tower(data.item_encoder, self.towers, self.seeds, settings.item_tower)
        # Equal rows start the model at no effect.
        start = tf.random.stateless_normal([1, self.towers[-1]], [next(self.seeds), 0], stddev=0.1)
        start = tf.tile(start, [self.levels, 1])
        self.treatment_table = tf.Variable(start / _TREATMENT_PACE, name="treatments")

    @property
    def treatments(self) -> tf.Tensor:
        return _TREATMENT_PACE * weights.read(self.treatment_table)

    def logits(self, users: tf.Tensor, items: tf.Tensor, pairing: Pairing) -> ByLevel:
        """Equation 9: p·q + p·d + q·d for each treatment. The constant only centres the initial weights."""
        logits = [self.intercepts[0] + pairing.dot(users, items)] * self.levels
        sides = {"user": (users, pairing.user), "item": (items, pairing.item)}
        for vectors, spread in (sides[side] for side in self.treated_sides):
            terms = tf.unstack(tf.matmul(self.treatments, vectors, transpose_b=True))
            logits = [logit + spread(term) for logit, term in zip(logits, terms, strict=True)]
        gaps = self.intercepts - self.intercepts[0]
        return [logit + gap if gap else logit for logit, gap in zip(logits, gaps, strict=True)]

    def compute_loss(self, batch: Batch, training: bool = False) -> tf.Tensor:
        """Equation 8."""
        users, user_squares = self.user_tower(batch.users, training=training)
        items, item_squares = self.item_tower(batch.items, training=training)
        loss = self.cross_entropy(
            batch, at_own_level(self.logits(users, items, batch.pairs), batch.treatment)
        )
        if training:
            loss += self.penalty(batch, user_squares, item_squares, tf.reduce_sum(tf.square(self.treatments)))
        return loss

    def calibrate(self, data: Data) -> None:
        """In the paper's own setting nothing is added to its method."""
        if data.levels > 2 or data.manifest.weighted or data.manifest.outcome != "purchase":
            super().calibrate(data)
