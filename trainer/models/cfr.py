"""Counterfactual regression (Shalit et al., 2017): TARNet, with levels' representations drawn together."""

from typing import Any

import tensorflow as tf

from causcf_core.settings import Train
from trainer.data import Data
from trainer.inputs import Batch
from trainer.models.pair_layers import meet
from trainer.models.tarnet import TARNet

MAX_ROWS = 512  # of each level, since the kernel's cost grows with the square
_STRENGTH = 0.3  # for each purchase, as the loss that it competes with grows with those


class CFR(TARNet):
    def __init__(self, data: Data, settings: Train) -> None:
        super().__init__(data, settings)
        self._strength = _STRENGTH * data.purchase_rate

    def pair_loss(self, batch: Batch, users: tf.Tensor, items: tf.Tensor, training: bool) -> tf.Tensor:
        loss = super().pair_loss(batch, users, items, training)
        if training:
            loss += self._strength * tf.reduce_sum(batch.weights) * self.imbalance(batch, users, items)
        return loss

    def imbalance(self, batch: Batch, users: tf.Tensor, items: tf.Tensor) -> tf.Tensor:
        """The mean, over treated levels, of the squared MMD from the control in the pairs' first layer."""
        luck, arms = tf.random.stateless_uniform(tf.shape(batch.outcome), batch.seed), []
        for level in range(self.levels):
            rows = tf.where(batch.treatment == level)[:, 0]
            drawn = tf.math.top_k(tf.gather(luck, rows), tf.minimum(tf.size(rows), MAX_ROWS)).indices
            arm = batch.take(tf.gather(rows, drawn))
            arms.append((meet(users, items, arm.pairs), arm.weights))
        return tf.reduce_mean([squared_mmd(*arms[0], *arm) for arm in arms[1:]])


def squared_mmd(
    first: tf.Tensor, first_weight: tf.Tensor, second: tf.Tensor, second_weight: tf.Tensor
) -> tf.Tensor:
    """Zero if either sample is empty. The Gaussian kernel is as wide as the rows' spread.

    With a fixed width, a network could escape the penalty by shrinking its representation.
    """
    rows = tf.concat([first, second], axis=0)
    count = tf.cast(tf.maximum(tf.shape(rows)[0], 1), tf.float32)
    rows -= tf.reduce_sum(rows, axis=0) / count
    rows *= tf.math.rsqrt(tf.reduce_sum(rows**2) / count + 1e-12)
    shares = [
        tf.math.divide_no_nan(weight, tf.reduce_sum(weight)) for weight in (first_weight, second_weight)
    ]
    signed = tf.concat([shares[0], -shares[1]], axis=0)[:, None]
    return _kernel_sum(rows, signed) * tf.reduce_sum(shares[0]) * tf.reduce_sum(shares[1])


@tf.custom_gradient
def _kernel_sum(rows: tf.Tensor, signed: tf.Tensor) -> tuple[tf.Tensor, Any]:
    """Σ s(a)·s(b)·exp(-|a - b|²/2) over all pairs of rows. The gradient needs no second pass over them."""
    halves, ones = tf.reduce_sum(rows**2, axis=1, keepdims=True) / 2, tf.ones_like(signed)
    left, right = tf.concat([rows, halves, ones], axis=1), tf.concat([rows, -ones, -halves], axis=1)
    sums = signed * (tf.exp(tf.matmul(left, right, transpose_b=True)) @ (signed * left))
    pulls, nearness = sums[:, :-2], sums[:, -1:]
    return tf.reduce_sum(nearness), lambda upstream: (2 * upstream * (pulls - nearness * rows), None)
