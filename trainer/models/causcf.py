"""The default model: CausCF's towers and treatment embeddings, with the feed's design in the likelihood."""

import os
from typing import NamedTuple

import numpy as np
import tensorflow as tf
import tf_keras as keras

from causcf_core.settings import Train
from trainer import calibration, link
from trainer.data import Data
from trainer.encoding import Encoded, Encoder
from trainer.feed_terms import FeedTerms, Places
from trainer.inputs import Batch
from trainer.link import Link, Scores
from trainer.models.base import EffectModel, Probabilities
from trainer.pairing import Pairing
from trainer.towers import FeatureEmbedding, Network, Seeds, Table


def H(name, default):
    return float(os.environ.get(name, default))


RESPONSE_WIDTH = 8
_RESPONSE_HIDDEN = int(H("RH", 32))
_ID_WIDTH = 16


class Vectors(NamedTuple):
    """The parts of a user's or an item's vector."""

    preference: tf.Tensor  # [n, k]
    served: tf.Tensor  # [n, k]
    response: tf.Tensor  # [n, RESPONSE_WIDTH], paired with the treatment embeddings
    match: tf.Tensor  # [n, RESPONSE_WIDTH], paired with the other side's
    preference_bias: tf.Tensor  # the rest are [n, 1]
    served_bias: tf.Tensor
    patience: tf.Tensor  # users only
    id_response: tf.Tensor  # items only


class Tower(keras.layers.Layer):
    """Features pass through the networks. An id only adds to their result, so a new id costs nothing."""

    def __init__(self, encoder: Encoder, widths: tuple[int, ...], seeds: Seeds) -> None:
        super().__init__()
        self.width = widths[-1]
        self.features = FeatureEmbedding(encoder, seeds)
        self.network = Network((*widths[:-1], 2 * self.width + 3), seeds, gain=H("GAIN", 0.1))
        self.response = Network((_RESPONSE_HIDDEN, 2 * RESPONSE_WIDTH), seeds, gain=H("RGAIN", 0.05))
        self.ids = Table(encoder.ids.size, _ID_WIDTH + 3, 0.0, seeds)
        self.id_projection = Network((2 * self.width,), seeds, gain=H("IDGAIN", 0.7))

    def call(self, encoded: Encoded) -> tuple[Vectors, tf.Tensor]:
        """The vectors, and the ids' embeddings for the L2 penalty."""
        features, ids = self.features(encoded), self.ids(encoded.id)
        factors, biases, patience = tf.split(self.network(features), [2 * self.width, 2, 1], axis=1)
        id_factors, id_biases, id_response = tf.split(ids, [_ID_WIDTH, 2, 1], axis=1)
        vectors = Vectors(
            *tf.split(factors + self.id_projection(id_factors), 2, axis=1),
            *tf.split(self.response(features), 2, axis=1),
            *tf.split(biases + id_biases, 2, axis=1),
            patience,
            id_response,
        )
        return vectors, ids

    def unpack(self, packed: tf.Tensor) -> Vectors:
        return Vectors(*tf.split(packed, [self.width] * 2 + [RESPONSE_WIDTH] * 2 + [1] * 4, axis=1))


class CausCF(EffectModel):
    default_towers = (128, 64, 16)
    default_learning_rate = 0.03
    default_l2 = 10.0

    def __init__(self, data: Data, settings: Train) -> None:
        super().__init__(data, settings)
        self.user_tower = Tower(data.user_encoder, self.towers, self.seeds)
        self.item_tower = Tower(data.item_encoder, self.towers, self.seeds)
        start = tf.random.stateless_normal([2, RESPONSE_WIDTH], [next(self.seeds), 0], stddev=0.25)
        self.treatments = tf.Variable(start, name="treatments")
        self.coefficients = tf.Variable(link.INITIAL, name="coefficients")
        self.feed = FeedTerms(data) if data.manifest.positions else None
        self.uses_positions = self.feed is not None
        self.purchase_rate = data.purchase_rate

    def user_vectors(self, users: Encoded) -> tf.Tensor:
        return tf.concat(self.user_tower(users)[0], axis=1)

    def item_vectors(self, items: Encoded) -> tf.Tensor:
        return tf.concat(self.item_tower(items)[0], axis=1)

    def probabilities(self, users: tf.Tensor, items: tf.Tensor, pairing: Pairing) -> Probabilities:
        scores = self._scores(self.user_tower.unpack(users), self.item_tower.unpack(items), pairing)
        return self._link(self.coefficients).at_serving(scores)

    def compute_loss(self, batch: Batch, training: bool = False) -> tf.Tensor:
        (users, user_ids), (items, item_ids) = self.user_tower(batch.users), self.item_tower(batch.items)
        scores = self._scores(users, items, batch.pairs)
        coefficients = tf.where(link.mask(HELD_OUT), link.INITIAL, self.coefficients)
        frozen = scores._replace(**{n: tf.stop_gradient(getattr(scores, n)) for n in Scores._fields[1:5]})
        in_feed = self._link(coefficients).in_feed(frozen, self._places(batch, users))
        chance = tf.clip_by_value(_factual(in_feed, batch.treatment), 1e-9, 1 - 1e-6)
        loss = self.cross_entropy(batch.outcome, tf.math.log(chance / (1 - chance)))
        if not training:
            return loss
        if self.feed:
            loss += H("DISTIL", 1) * self.cross_entropy(
                tf.stop_gradient(in_feed.control), self.base_logit + scores.served
            )
            loss += self.feed.leaving_loss(batch, users.patience[:, 0])

        by_column = np.array([H("IDL2", 3)] * _ID_WIDTH + [1, 1, H("IDRL2", 1)], np.float32)
        penalty = H("UL2", 1) * tf.reduce_sum(by_column * user_ids**2) / self.sessions_per_user
        penalty += tf.reduce_sum(batch.item_share[:, None] * by_column * item_ids**2)
        dense = 0
        for tower in (self.user_tower, self.item_tower):
            dense += (
                H("NL2", 1) * (tower.network.squared_weights())
                + H("RL2", 1) * tower.response.squared_weights()
            )
            dense += tower.id_projection.squared_weights() * H("PL2", 1)
        prior = link.prior()
        surprise = tf.nn.l2_loss(tf.linalg.matvec(prior.rows, coefficients - prior.mean))
        share = self.batch_share(batch)
        return (
            loss
            + self.l2 * (penalty + share * (dense + tf.reduce_sum(self.treatments**2)))
            + share * surprise
        )

    def warm_up(self, data: Data) -> None:
        def describe(batch: Batch):
            nothing = tf.zeros_like(batch.outcome)
            places = self.feed.locate(batch, tf.zeros(tf.shape(batch.users.id))) if self.feed else ()
            return (
                Scores(*[nothing] * len(Scores._fields)),
                places,
                batch.treatment,
            ), nothing + data.purchase_rate

        sample = calibration.Sampler(data, describe).draw(data.train, 50_000)
        self.coefficients.assign(
            calibration.fit(self._factual, sample, link.INITIAL, link.mask(LEVELS), link.prior())
        )

    def _factual(self, coefficients, inputs):
        scores, places, treatment = inputs
        return _factual(self._link(coefficients).in_feed(scores, places), treatment)

    def calibrate(self, data: Data) -> None:
        def describe(batch: Batch):
            users, items = self.user_tower(batch.users)[0], self.item_tower(batch.items)[0]
            scores, places = self._scores(users, items, batch.pairs), self._places(batch, users)
            chance = self._link(self.coefficients).in_feed(scores, places).control
            return (scores, places or (), batch.treatment), chance

        def served(coefficients, scores):
            return tf.stack(self._link(coefficients).at_serving(scores), axis=1)

        sampler, prior = calibration.Sampler(data, describe), link.prior()
        held_out = sampler.draw(data.validation or data.train)
        everything = calibration.join([held_out, sampler.draw(data.train)])
        values = self.coefficients.numpy()
        teacher = calibration.fit(
            self._factual, everything, values, ~link.mask(SERVING + HELD_OUT[2:3]), prior
        )
        slopes = calibration.fit(
            self._factual, held_out, teacher, link.mask(HELD_OUT + ["intercept", "shift", "added"]), prior
        )
        few = calibration.thin(everything, 300_000)
        scores, places, _ = few.inputs
        targets = tf.stack(self._link(tf.constant(teacher, tf.float32)).in_feed(scores, places), axis=1)
        final = calibration.fit(
            served,
            calibration.Sample(scores, targets, few.weight[:, None]),
            slopes,
            link.mask(SERVING + ["shift", "added"]),
            prior,
        )
        self.trace = [values, teacher, final]
        self.coefficients.assign(final)

    def _scores(self, users: Vectors, items: Vectors, pairing: Pairing) -> Scores:
        def of_user(values: tf.Tensor) -> tf.Tensor:
            return pairing.user(values[:, 0])

        def of_item(values: tf.Tensor) -> tf.Tensor:
            return pairing.item(values[:, 0])

        preference = of_user(users.preference_bias), of_item(items.preference_bias)
        preference += (pairing.dot(users.preference, items.preference),)
        served = preference
        if self.feed:
            served = (
                of_user(users.served_bias),
                of_item(items.served_bias),
                pairing.dot(users.served, items.served),
            )
        difference = (self.treatments[1] - self.treatments[0])[:, None]
        return Scores(
            sum(preference),
            sum(served),
            *served,
            user_response=of_user(users.response @ difference),
            item_response=of_item(items.response @ difference),
            item_id_response=of_item(items.id_response),
            match_response=pairing.dot(users.match, items.match),
        )

    def _places(self, batch: Batch, users: Vectors) -> Places | None:
        return self.feed.locate(batch, users.patience[:, 0]) if self.feed else None

    def _link(self, coefficients: tf.Tensor) -> Link:
        return Link(coefficients, self.purchase_rate, self.feed)


HELD_OUT = ["preference", "user_response", "item_response", "item_id_response", "match_response"]
LEVELS = ["intercept", "position", "depth", "end", "shift", "added"]
SERVING = ["serving_intercept", "serving_slope", "serving_shift"]


def _factual(probabilities: Probabilities, treatment: tf.Tensor) -> tf.Tensor:
    return tf.where(treatment == 1, probabilities.treated, probabilities.control)
