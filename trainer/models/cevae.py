"""The causal effect variational autoencoder (Louizos et al., 2017).

Ids and categories have to be embedded before they can be covariates. So `x` is a pair's learned features,
which the auxiliary networks for the treatment and the outcome shape, and which the autoencoder takes as
given. If it could change them too, it would make them constant.
"""

import numpy as np
import tensorflow as tf

from causcf_core.settings import Train
from trainer.data import Data
from trainer.inputs import Batch
from trainer.models.base import ByLevel, at_own_level
from trainer.models.logits import LogitModel
from trainer.models.pair_layers import HEAD_WIDTH, PairNetwork, meet
from trainer.pairing import Pairing
from trainer.towers import Network

LATENT = 20
_COVARIATES = 16
_NOISE = 0.1  # the spread of x given z; z's own starts as narrow
_SCALE = 3.0  # brings x's spread near that of z's prior
_CORRECTION = 0.1  # x is first copied into z and back. The layers add this much of their output.


class CEVAE(PairNetwork, LogitModel):
    def __init__(self, data: Data, settings: Train) -> None:
        super().__init__(data, settings)
        levels, seeds = self.levels, self.seeds
        self.covariates = Network((self.width, _COVARIATES), seeds, gain=1.0)
        self.guess = Network((_COVARIATES, HEAD_WIDTH, 2 * levels), seeds, gain=0.3)  # q(t|x) and q(y|x,t)
        self.encoder = Network((_COVARIATES + 2 * levels, 2 * LATENT), seeds)  # q(z|x,t,y)
        self.x_decoder = Network((LATENT, _COVARIATES), seeds)
        self.t_decoder = Network((LATENT, levels), seeds)
        self.y_decoder = Network((LATENT, HEAD_WIDTH, levels), seeds, gain=0.3)
        self._log_shares = np.float32(np.log(data.class_shares.sum(axis=1)))
        self._first_intercepts = self.intercepts.copy()  # calibration moves only those of the result
        draw = np.random.default_rng(next(seeds)).normal(size=LATENT).astype(np.float32)
        self._draws = np.array([draw, -draw])

    def describe(self, users: tf.Tensor, items: tf.Tensor, pairing: Pairing) -> tf.Tensor:
        """x"""
        return _SCALE * self.covariates(meet(users, items, pairing))[0]

    def logits(self, users: tf.Tensor, items: tf.Tensor, pairing: Pairing) -> ByLevel:
        """p(y|z,t), summed over the treatments and outcomes that x makes likely, at fixed draws of z."""
        x = self.describe(users, items, pairing)
        treatment, outcome = self._guess(x)
        likely, bought, chances = tf.nn.softmax(treatment), tf.sigmoid(outcome), 0.0
        for level in range(self.levels):
            for y, share in enumerate([1 - bought[:, level], bought[:, level]]):
                mean, log_spread = self._encode(x, tf.fill(tf.shape(x)[:1], 2 * level + y))
                spread = tf.exp(log_spread)
                drawn = [tf.sigmoid(self._decode_y(mean + spread * draw)) for draw in self._draws]
                chances += (likely[:, level] * share / len(drawn))[:, None] * tf.add_n(drawn)
        chances = tf.clip_by_value(chances, 1e-12, 1 - 1e-6)
        return tf.unstack(
            tf.math.log(chances / (1 - chances)) + (self.intercepts - self._first_intercepts), axis=1
        )

    def pair_loss(self, batch: Batch, users: tf.Tensor, items: tf.Tensor, training: bool) -> tf.Tensor:
        if not training:  # x moves, so bounds of different epochs cannot be compared
            return self.cross_entropy(
                batch, at_own_level(self.logits(users, items, batch.pairs), batch.treatment)
            )
        x = self.describe(users, items, batch.pairs)
        return self._misfit(batch, *self._guess(x)) + self.negative_bound(batch, tf.stop_gradient(x))

    def negative_bound(self, batch: Batch, x: tf.Tensor) -> tf.Tensor:
        """Minus the evidence lower bound, at one draw of z for each pair, and up to a constant."""
        mean, log_spread = self._encode(x, 2 * batch.treatment + tf.cast(batch.outcome, tf.int32))
        spread = tf.exp(log_spread)
        z = mean + spread * tf.random.stateless_normal(tf.shape(mean), batch.seed + 1)
        divergence = tf.reduce_sum((mean**2 + spread**2 - 1) / 2 - log_spread, axis=1)
        rebuilt = z[:, :_COVARIATES] + _CORRECTION * self.x_decoder(z)[0]
        error = tf.reduce_sum((rebuilt - x) ** 2, axis=1) / (2 * _NOISE**2)
        decoded = self._misfit(batch, self._log_shares + self.t_decoder(z)[0], self._decode_y(z))
        return tf.reduce_sum(batch.weights * (divergence + error)) + decoded

    def _guess(self, x: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        treatment, outcome = tf.split(self.guess(x / _SCALE)[0], 2, axis=1)
        return self._log_shares + treatment, self._first_intercepts + outcome

    def _encode(self, x: tf.Tensor, kind: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """`kind` is twice the level, plus one if bought."""
        inputs = tf.concat([x, tf.one_hot(kind, 2 * self.levels)], axis=1)
        mean, width = tf.split(_CORRECTION * self.encoder(inputs)[0], 2, axis=1)
        mean += tf.pad(x, [[0, 0], [0, LATENT - _COVARIATES]])
        return mean, np.float32(np.log(_NOISE)) + 3 * tf.tanh(width / 3)

    def _decode_y(self, z: tf.Tensor) -> tf.Tensor:
        return self._first_intercepts + self.y_decoder(z / _SCALE)[0]

    def _misfit(self, batch: Batch, treatment: tf.Tensor, outcome: tf.Tensor) -> tf.Tensor:
        """Minus the log-likelihood of t and of y, from logits that are both [pairs, levels]."""
        own = tf.one_hot(batch.treatment, self.levels)
        of_treatment = tf.reduce_sum(batch.weights * tf.nn.softmax_cross_entropy_with_logits(own, treatment))
        return of_treatment + self.cross_entropy(batch, tf.reduce_sum(own * outcome, axis=1))
