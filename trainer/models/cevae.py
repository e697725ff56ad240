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
_NOISE = 0.1  # the spread of x given z, in x's standard deviations; z's spread starts as narrow
_PAIRS_PER_PURCHASE = 4  # in the sample from which the bound is estimated
_LEAST_SHARE = 0.05


class CEVAE(PairNetwork, LogitModel):
    def __init__(self, data: Data, settings: Train) -> None:
        super().__init__(data, settings)
        levels, seeds = self.levels, self.seeds
        self.covariates = Network((self.width, _COVARIATES), seeds, gain=1.0)
        self.guess = Network((_COVARIATES, HEAD_WIDTH, 2 * levels), seeds, gain=0.3)  # q(t|x) and q(y|x,t)
        self.encoder = Network((_COVARIATES + 2 * levels, 2 * LATENT), seeds, gain=1.0)  # q(z|x,t,y)
        self.x_decoder = Network((LATENT, _COVARIATES), seeds, gain=1.0)
        self.t_decoder = Network((LATENT, levels), seeds)
        self.y_decoder = Network((LATENT, HEAD_WIDTH, levels), seeds, gain=0.3)
        self._log_shares = np.float32(np.log(data.class_shares.sum(axis=1)))
        self._first_intercepts = self.intercepts.copy()  # calibration moves only those of the result
        self._kept = np.float32(_PAIRS_PER_PURCHASE * data.level_rates)
        draw = np.random.default_rng(next(seeds)).normal(size=LATENT).astype(np.float32)
        self._draws = np.array([draw, -draw])

    def logits(self, users: tf.Tensor, items: tf.Tensor, pairing: Pairing) -> ByLevel:
        """p(y|z,t), summed over the treatments and outcomes that x makes likely, at fixed draws of z."""
        x = self.covariates(meet(users, items, pairing))[0]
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
        x = self.covariates(meet(users, items, batch.pairs))[0]
        share = tf.maximum(tf.gather(self._kept, batch.treatment) * batch.weights, _LEAST_SHARE)
        sample = batch.thinned(share, batch.seed)
        given = tf.stop_gradient(self.covariates(meet(users, items, sample.pairs))[0])
        return self._misfit(batch, *self._guess(x)) + self.negative_bound(sample, given)

    def negative_bound(self, batch: Batch, x: tf.Tensor) -> tf.Tensor:
        """Minus the evidence lower bound, at one draw of z for each pair, and up to a constant."""
        mean, log_spread = self._encode(x, 2 * batch.treatment + tf.cast(batch.outcome, tf.int32))
        spread = tf.exp(log_spread)
        z = mean + spread * tf.random.stateless_normal(tf.shape(mean), batch.seed + 1)
        divergence = tf.reduce_sum((mean**2 + spread**2 - 1) / 2 - log_spread, axis=1)
        variance = tf.reduce_sum((x - tf.reduce_mean(x, axis=0)) ** 2, axis=0) / tf.cast(
            tf.shape(x)[0], tf.float32
        )
        error = tf.reduce_sum((self.x_decoder(z)[0] - x) ** 2 / (2 * _NOISE**2 * (variance + 1e-3)), axis=1)
        decoded = self._misfit(batch, self._log_shares + self.t_decoder(z)[0], self._decode_y(z))
        return tf.reduce_sum(batch.weights * (divergence + error)) + decoded

    def _guess(self, x: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        treatment, outcome = tf.split(self.guess(x)[0], 2, axis=1)
        return self._log_shares + treatment, self._first_intercepts + outcome

    def _encode(self, x: tf.Tensor, kind: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """`kind` is twice the level, plus one if bought."""
        inputs = tf.concat([x, _NOISE * tf.one_hot(kind, 2 * self.levels)], axis=1)
        mean, width = tf.split(self.encoder(inputs)[0], 2, axis=1)
        return mean, np.float32(np.log(_NOISE)) + 3 * tf.tanh(width / 3)

    def _decode_y(self, z: tf.Tensor) -> tf.Tensor:
        return self._first_intercepts + self.y_decoder(z)[0]

    def _misfit(self, batch: Batch, treatment: tf.Tensor, outcome: tf.Tensor) -> tf.Tensor:
        """Minus the log-likelihood of t and of y, from logits that are both [pairs, levels]."""
        own = tf.one_hot(batch.treatment, self.levels)
        of_treatment = tf.reduce_sum(batch.weights * tf.nn.softmax_cross_entropy_with_logits(own, treatment))
        return of_treatment + self.cross_entropy(batch, tf.reduce_sum(own * outcome, axis=1))
