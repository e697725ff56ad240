"""TARNet (Shalit et al., 2017): a shared representation, and a head for each treatment level."""

import numpy as np
import tensorflow as tf

from causcf_core.settings import Train
from trainer.data import Data
from trainer.inputs import Batch
from trainer.models.base import ByLevel
from trainer.models.logits import LogitModel
from trainer.models.pair_layers import PairNetwork, equal_heads, meet
from trainer.pairing import Pairing


class TARNet(PairNetwork, LogitModel):
    def __init__(self, data: Data, settings: Train) -> None:
        super().__init__(data, settings)
        self.heads = equal_heads(self.width, self.levels, self.seeds)
        # All levels weigh the same. For two, that is t/2u + (1 - t)/2(1 - u), where u is the treated share.
        self._level_weights = 1 / (self.levels * data.class_shares.sum(axis=1, dtype=np.float32))

    def logits(self, users: tf.Tensor, items: tf.Tensor, pairing: Pairing) -> ByLevel:
        shared = meet(users, items, pairing)
        return [
            intercept + head.of(shared) for intercept, head in zip(self.intercepts, self.heads, strict=True)
        ]

    def pair_loss(self, batch: Batch, users: tf.Tensor, items: tf.Tensor, training: bool) -> tf.Tensor:
        loss = 0.0
        for level, head in enumerate(self.heads):
            arm = batch.only(batch.treatment == level)
            logit = self.intercepts[level] + head.of(meet(users, items, arm.pairs))
            loss += self._level_weights[level] * self.cross_entropy(arm, logit)
        return loss
