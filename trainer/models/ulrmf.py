"""NCF trained on uplift classes (Sato et al., 2019). Its score ranks items, and is not an effect."""

import numpy as np
import tensorflow as tf
from scipy import special

from causcf_core.settings import Train
from trainer.data import Data
from trainer.inputs import Batch
from trainer.models.ncf import NCF

ALPHA = 0.4  # the chance that a pair which was neither treated nor bought is taken for a positive
# Control then treated, by not bought then bought.
_DRAWN = np.outer([0.5, 0.5], [0.8, 0.2])
_LABELS = np.array([[ALPHA, 0], [0, 1]], np.float32)


class ULRMF(NCF):
    """Weights and soft labels give the expected loss of drawing classes and labels, without the noise."""

    def __init__(self, data: Data, settings: Train) -> None:
        super().__init__(data, settings)
        shares = np.array([data.class_shares[0], data.class_shares[1:].sum(axis=0)])
        self._class_weights = np.float32(_DRAWN / shares)
        self.base_logit = float(special.logit(np.sum(_DRAWN * _LABELS)))

    def pair_loss(self, batch: Batch, users: tf.Tensor, items: tf.Tensor, training: bool) -> tf.Tensor:
        kind = 2 * tf.minimum(batch.treatment, 1) + tf.cast(batch.outcome, tf.int32)
        drawn = batch.reweighted(tf.gather(self._class_weights.ravel(), kind))
        return self.cross_entropy(
            drawn, self.logit(users, items, batch.pairs), tf.gather(_LABELS.ravel(), kind)
        )
