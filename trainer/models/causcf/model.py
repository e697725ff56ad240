"""The default model's scores and loss."""

import functools

import numpy as np
import tensorflow as tf

from causcf_core.settings import Train
from trainer.data import Data
from trainer.encoding import Encoded
from trainer.inputs import Batch
from trainer.models.base import EffectModel, Probabilities
from trainer.models.causcf import calibration
from trainer.models.causcf.feed_design import FeedDesign
from trainer.models.causcf.link import Coefficients, Link, Places, Scores, observed, sparse
from trainer.models.causcf.tower import RESPONSE_WIDTH, Tower, Vectors
from trainer.pairing import Pairing

# Every pair has a position and few have a purchase, so this target is far less noisy than the outcome.
_SERVING_WEIGHT = 10.0
_MOOD_WEIGHT = 0.3
_CENTRING = 0.05
_COEFFICIENT_PENALTY = 3.0
_PURCHASES_FOR_USER_ID = 50  # with fewer for each user, an id would mostly learn its sessions' luck
# The towers can scale their own scores, so those coefficients wait for held-out sessions.
_TRAINED = np.float32(sparse(**calibration.SLOPES) == 0)

_feed_design = functools.lru_cache(maxsize=1)(FeedDesign)  # a run builds its model twice


class CausCF(EffectModel):
    default_towers = (64, 16)
    default_learning_rate = 0.01

    def __init__(self, data: Data, settings: Train) -> None:
        super().__init__(data, settings)
        user_id_penalty = 1 + (_PURCHASES_FOR_USER_ID * data.users / (data.purchased + 1)) ** 2
        self.user_tower = Tower(data.user_encoder, self.towers, user_id_penalty, self.seeds)
        self.item_tower = Tower(data.item_encoder, self.towers, 1.0, self.seeds)
        start = tf.random.stateless_normal([2, RESPONSE_WIDTH], [next(self.seeds), 0])
        start *= RESPONSE_WIDTH**0.5 / 3 / tf.norm(start[1] - start[0])
        self.treatments = tf.Variable(start, name="treatments")
        self.feed = _feed_design(data) if data.manifest.positions else None
        self.uses_positions = self.feed is not None
        if self.feed and self.feed.obstacle:
            self.caveat = (
                f"the jump at the leave position cannot be measured, as {self.feed.obstacle}. "
                "These effects may reflect the ranker rather than being seen."
            )
        self.purchase_rate = data.purchase_rate
        self._first = np.array(self._first_coefficients(), np.float32)
        self.coefficients = tf.Variable(self._first, name="coefficients")

    def _first_coefficients(self) -> Coefficients:
        """Responses vary around the average effect, on its scale, so the penalty shrinks towards it."""
        if not (self.feed and (average := self.feed.average())):
            return Coefficients()  # nothing tells their size, so they start large
        shift, added = average.shift, average.added / self.purchase_rate
        by_shift, by_added = 1.5 * np.clip([shift, added], 0.05, 1)
        return Coefficients(shift=shift, added=added, shift_by_response=by_shift, added_by_response=by_added)

    def user_vectors(self, users: Encoded) -> tf.Tensor:
        return tf.concat(self.user_tower(users)[0], axis=1)

    def item_vectors(self, items: Encoded) -> tf.Tensor:
        return tf.concat(self.item_tower(items)[0], axis=1)

    def probabilities(self, users: tf.Tensor, items: tf.Tensor, pairing: Pairing) -> Probabilities:
        scores = self._scores(self.user_tower.unpack(users), self.item_tower.unpack(items), pairing)
        return Link(self.coefficients, self.purchase_rate).at_serving(scores)

    def compute_loss(self, batch: Batch, training: bool = False) -> tf.Tensor:
        users, user_squares = self.user_tower(batch.users)
        items, item_squares = self.item_tower(batch.items)
        scores = self._scores(users, items, batch.pairs)
        places, mood_error = self._locate(batch, users)

        values = tf.convert_to_tensor(self.coefficients)
        values = tf.stop_gradient(values) + _TRAINED * (values - tf.stop_gradient(values))
        frozen = {
            name: tf.stop_gradient(score) for name, score in scores._asdict().items() if "served" in name
        }
        in_feed = Link(values, self.purchase_rate).in_feed(scores._replace(**frozen), places)
        chance = observed(in_feed, batch.treatment)
        loss = self.cross_entropy(batch.outcome, tf.math.log(chance / (1 - chance)))
        if not training:
            return loss
        loss += _CENTRING * _off_centre(users, items, batch) * tf.cast(tf.size(chance), tf.float32)
        if self.feed:
            # Serving knows no place in the feed, so `served` learns to predict what the full model says.
            serving = self.cross_entropy(tf.stop_gradient(in_feed.control), self.base_logit + scores.served)
            loss += _SERVING_WEIGHT * serving + _MOOD_WEIGHT * mood_error
        others = tf.reduce_sum(tf.square(self.treatments)) + _COEFFICIENT_PENALTY * tf.reduce_sum(
            (values - self._first) ** 2
        )
        return loss + self.penalty(batch, user_squares, item_squares, others)

    def calibrate(self, data: Data) -> None:
        def describe(batch: Batch) -> tuple[Scores, Places | None]:
            users, items = self.user_tower(batch.users)[0], self.item_tower(batch.items)[0]
            return self._scores(users, items, batch.pairs), self._locate(batch, users)[0]

        self.coefficients.assign(calibration.calibrate(data, describe, self.coefficients.numpy(), self.feed))

    def _scores(self, users: Vectors, items: Vectors, pairing: Pairing) -> Scores:
        def parts(bias: str, factors: str) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
            match = pairing.dot(getattr(users, factors), getattr(items, factors))
            return pairing.user(getattr(users, bias)[:, 0]), pairing.item(getattr(items, bias)[:, 0]), match

        # Without places in the feed, a served pair is all that `preference` ever sees.
        preference = parts("preference_bias", "preference")
        served = parts("served_bias", "served") if self.feed else preference
        control, treated = tf.unstack(tf.convert_to_tensor(self.treatments))
        return Scores(
            sum(preference),
            *served,
            user_response=pairing.user(tf.linalg.matvec(users.response, treated - control)),
            item_response=pairing.item(tf.linalg.matvec(items.response, treated - control)),
            item_id_response=pairing.item(items.id_response[:, 0]),
        )

    def _locate(self, batch: Batch, users: Vectors) -> tuple[Places | None, tf.Tensor | float]:
        return self.feed.locate(batch, users.mood[:, 0]) if self.feed else (None, 0.0)


def _off_centre(users: Vectors, items: Vectors, batch: Batch) -> tf.Tensor:
    """Zero when factors average to nothing, so that a match holds none of either side's own level."""
    pairs = tf.math.bincount(batch.pairs.item_row, dtype=tf.float32)
    user = tf.reduce_mean(tf.concat([users.preference, users.served], axis=1), axis=0)
    item = tf.linalg.matvec(
        tf.concat([items.preference, items.served], axis=1), pairs / tf.reduce_sum(pairs), transpose_a=True
    )
    return tf.reduce_sum(user**2 + item**2)
