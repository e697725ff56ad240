"""Neural collaborative filtering (He et al., 2017): the chance of a purchase, blind to treatment."""

import tensorflow as tf

from causcf_core.settings import Train
from trainer.data import Data
from trainer.inputs import Batch
from trainer.models.base import Results
from trainer.models.pair_layers import Head, PairNetwork, meet
from trainer.pairing import Pairing


class NCF(PairNetwork):
    def __init__(self, data: Data, settings: Train) -> None:
        super().__init__(data, settings)
        self.head = Head(self.width, self.seeds)

    def logit(self, users: tf.Tensor, items: tf.Tensor, pairing: Pairing) -> tf.Tensor:
        return self.base_logit + self.head.of(meet(users, items, pairing))

    def results(self, users: tf.Tensor, items: tf.Tensor, pairing: Pairing) -> Results:
        return {"score": tf.sigmoid(self.logit(users, items, pairing))}

    def pair_loss(self, batch: Batch, users: tf.Tensor, items: tf.Tensor, training: bool) -> tf.Tensor:
        return self.cross_entropy(batch, self.logit(users, items, batch.pairs))
