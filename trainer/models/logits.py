"""Models that give a pair its log-odds of a purchase at each level."""

import numpy as np
import tensorflow as tf
from scipy import optimize, special

from causcf_core.settings import Train
from trainer.data import Data
from trainer.inputs import Batch
from trainer.models.base import ByLevel, EffectModel, at_own_level
from trainer.models.sampling import MAX_PURCHASES, OTHERS_PER_PURCHASE, sampler
from trainer.pairing import Pairing

_PAIRS_WITHOUT_THINNING = 500_000


class LogitModel(EffectModel):
    def __init__(self, data: Data, settings: Train) -> None:
        super().__init__(data, settings)
        self.intercepts = special.logit(data.starting_rates).astype(np.float32)

    def logits(self, users: tf.Tensor, items: tf.Tensor, pairing: Pairing) -> ByLevel:
        """Each includes its level's entry of `intercepts`."""
        raise NotImplementedError

    def probabilities(self, users: tf.Tensor, items: tf.Tensor, pairing: Pairing) -> ByLevel:
        return [tf.sigmoid(logit) for logit in self.logits(users, items, pairing)]

    def calibrate(self, data: Data) -> None:
        """Stochastic steps leave each level's mean a few percent off, which is the size of an effect."""
        shares = np.float32(OTHERS_PER_PURCHASE * data.level_rates)

        def describe(batch: Batch, seed: tf.Tensor) -> tuple[tf.Tensor, ...]:
            keep = tf.gather(shares, batch.treatment) * batch.weights
            batch = batch.thinned(tf.maximum(keep, _PAIRS_WITHOUT_THINNING / data.pairs), seed)
            logits = self.logits(self.user_vectors(batch.users), self.item_vectors(batch.items), batch.pairs)
            return batch.treatment, at_own_level(logits, batch.treatment), batch.outcome, batch.weights

        sample = sampler(data, describe)(data.validation + data.train, MAX_PURCHASES)
        treatment, *columns = (column.numpy() for column in sample)
        for level in range(self.levels):
            self.intercepts[level] += _offset(*(column[treatment == level] for column in columns))


def _offset(logit: np.ndarray, outcome: np.ndarray, weight: np.ndarray) -> float:
    """The most probable addition to the log-odds, under a standard normal prior."""
    bought, weight = outcome.sum(dtype=np.float64), weight.astype(np.float64)
    return optimize.brentq(
        lambda offset: weight @ special.expit(logit + offset) - bought + offset,
        -weight.sum() - 1,
        bought + 1,
        xtol=1e-5,
    )
