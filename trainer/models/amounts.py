"""Quantity or amount as the outcome: any model's chance of a purchase, times the amount expected of one."""

from typing import NamedTuple

import numpy as np
import tensorflow as tf
import tf_keras as keras
from scipy import optimize

from causcf_core.settings import Train
from trainer import weights
from trainer.data import Data
from trainer.embeddings import EMBEDDING_WIDTH, FeatureEmbedding, IdEmbedding, Seeds
from trainer.encoding import Encoded, Encoder
from trainer.inputs import Batch
from trainer.models.base import EffectModel, Model, Results, effect_results
from trainer.models.sampling import MAX_PURCHASES, sampler
from trainer.pairing import Pairing
from trainer.towers import Network, Squares

_WIDTH = 6  # a side's own level, its response to treatment, and factors for the match
_HIDDEN = 32
_ID_PACE = 25.0
_ITEM_ID_PENALTY = 0.02  # prices differ by orders of magnitude, and one purchase nearly tells an item's
_RESPONSE_SCALE = 0.2
_MAX_LOG = 15.0
_RESPONSE_SPREAD = 0.3  # of the prior on how far to believe the responses, which is centred on not at all


class Tower(keras.layers.Layer):
    def __init__(self, encoder: Encoder, id_penalty: float, seeds: Seeds) -> None:
        super().__init__()
        self.features = FeatureEmbedding(encoder, EMBEDDING_WIDTH, seeds)
        self.network = Network((self.features.width, _HIDDEN, _WIDTH), seeds)
        self.ids = IdEmbedding(encoder, 1, _ID_PACE)
        self._id_penalty = id_penalty

    def call(self, encoded: Encoded) -> tuple[tf.Tensor, Squares]:
        vectors, shared = self.network(self.features.of(encoded))
        ids = self.ids.of(encoded)
        squares = Squares(self._id_penalty * ids[:, 0] ** 2, shared)
        return vectors + tf.pad(ids, [[0, 0], [0, _WIDTH - 1]]), squares


class Purchases(NamedTuple):
    amount: np.ndarray  # in units of the mean
    level: np.ndarray
    usual: np.ndarray  # the towers' part of the expected amount's logarithm
    response: np.ndarray  # what treatment adds to that, beyond its level's term
    places: np.ndarray  # [purchases, any]


class WithAmounts(Model):
    """The amount of a purchase has its own small towers, with a log link and a Tweedie loss of power 1.5.

    That loss fits the mean whatever the distribution, allows zeros, and keeps dear items from drowning out
    the rest. For a model that only ranks, the amount is blind to treatment and multiplies the score.
    """

    def __init__(self, chances: Model, data: Data, settings: Train) -> None:
        super().__init__(data, settings)
        self.chances = chances
        for name in "batch_pairs", "learning_rate", "per_pair", "uses_positions", "caveat":
            setattr(self, name, getattr(chances, name))
        self.user_tower = Tower(data.user_encoder, 1.0, chances.seeds)
        self.item_tower = Tower(data.item_encoder, _ITEM_ID_PENALTY, chances.seeds)
        self._by_level = isinstance(chances, EffectModel)
        self.level_terms = tf.Variable(tf.zeros(self.levels if self._by_level else 1), name="level_terms")
        self._unit = data.mean_amount
        self._trust_in_response = 1.0

    def user_vectors(self, users: Encoded) -> tf.Tensor:
        return tf.concat([self.chances.user_vectors(users), self.user_tower(users)[0]], axis=1)

    def item_vectors(self, items: Encoded) -> tf.Tensor:
        return tf.concat([self.chances.item_vectors(items), self.item_tower(items)[0]], axis=1)

    def results(self, users: tf.Tensor, items: tf.Tensor, pairing: Pairing) -> Results:
        usual, response = _scores(users[:, -_WIDTH:], items[:, -_WIDTH:], pairing)
        amounts = [
            self._unit * _exp(usual + term + (self._trust_in_response * response if level else 0.0))
            for level, term in enumerate(tf.unstack(weights.read(self.level_terms)))
        ]
        pairs = users[:, :-_WIDTH], items[:, :-_WIDTH], pairing
        if not self._by_level:
            return {"score": self.chances.results(*pairs)["score"] * amounts[0]}
        chances = self.chances.probabilities(*pairs)
        expected = [chance * amount for chance, amount in zip(chances, amounts, strict=True)]
        return effect_results(chances, expected) | {"y_control": expected[0], "y_treated": expected[1]}

    def compute_loss(self, batch: Batch, training: bool = False) -> tf.Tensor:
        users, user_squares = self.user_tower(batch.users)
        items, item_squares = self.item_tower(batch.items)
        bought = self._purchases(batch, users, items)
        terms = tf.linalg.matvec(tf.one_hot(bought.level, self.level_terms.shape[0]), self.level_terms)
        root = _exp((bought.usual + bought.response + terms) / 2)
        loss = 2 * tf.reduce_sum((tf.sqrt(bought.amount) - root) ** 2 / root)
        if training:
            loss += self.penalty(batch, user_squares, item_squares, 0.0)
        return loss + self.chances.compute_loss(batch, training)

    def calibrate(self, data: Data) -> None:
        """Held-out purchases say how far to believe the responses, and all of them set the levels' terms.

        Both fits allow for the place in the feed, where the model uses it, as keen buyers may buy more.
        """
        self.chances.calibrate(data)

        def describe(batch: Batch, _: tf.Tensor) -> Purchases:
            return self._purchases(batch, self.user_tower(batch.users)[0], self.item_tower(batch.items)[0])

        draw, terms = sampler(data, describe), self.level_terms.numpy()
        held_out, every = (
            Purchases(*(np.asarray(column) for column in draw(shards, MAX_PURCHASES)))
            for shards in (data.validation or data.train, data.validation + data.train)
        )

        def columns(bought: Purchases) -> list[np.ndarray]:
            return [np.eye(len(terms))[bought.level], bought.places, bought.usual]

        known = held_out.usual + terms[held_out.level]
        fitted = _regress(held_out.amount, known, [_RESPONSE_SPREAD * held_out.response, *columns(held_out)])
        self._trust_in_response = trust = float(np.clip(_RESPONSE_SPREAD * fitted[0], 0, 1.5))
        known = every.usual + trust * every.response
        terms += _regress(every.amount, known + terms[every.level], columns(every))[: len(terms)]
        if (total := every.amount.sum(dtype=np.float64)) > 0:
            terms += np.log(total / np.exp(known + terms[every.level]).sum(dtype=np.float64))
        self.level_terms.assign(terms)

    def _purchases(self, batch: Batch, users: tf.Tensor, items: tf.Tensor) -> Purchases:
        places, is_bought = self.chances.places(batch), batch.outcome > 0
        bought = batch.only(is_bought)
        usual, response = _scores(users, items, bought.pairs)
        level = bought.treatment * int(self._by_level)
        response *= tf.cast(level > 0, tf.float32)
        amount = tf.nn.relu(bought.amount) / self._unit
        return Purchases(amount, level, usual, response, tf.boolean_mask(places, is_bought))


def _scores(users: tf.Tensor, items: tf.Tensor, pairing: Pairing) -> tuple[tf.Tensor, tf.Tensor]:
    own, response = (pairing.user(users[:, part]) + pairing.item(items[:, part]) for part in (0, 1))
    return own + pairing.dot(users[:, 2:], items[:, 2:]), _RESPONSE_SCALE * response


def _exp(values: tf.Tensor) -> tf.Tensor:
    return tf.exp(tf.minimum(values, _MAX_LOG))


def _regress(amount: np.ndarray, known: np.ndarray, columns: list[np.ndarray]) -> np.ndarray:
    """Tweedie regression with `known` as its offset, and a standard normal prior on each coefficient."""
    inputs = np.column_stack(columns).astype(np.float64)

    def loss(values: np.ndarray) -> tuple[float, np.ndarray]:
        root = np.exp((known + inputs @ values) / 2)
        gradient = (root - amount / root) @ inputs + values
        return 2 * np.sum(root + amount / root) + values @ values / 2, gradient

    start = np.zeros(inputs.shape[1])
    return optimize.minimize(loss, start, jac=True, method="L-BFGS-B", options={"ftol": 1e-12}).x
