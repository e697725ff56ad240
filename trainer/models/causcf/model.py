"""The default model's scores and loss."""

import functools

import numpy as np
import tensorflow as tf

from causcf_core.settings import Train
from trainer import weights
from trainer.data import Data
from trainer.encoding import Encoded
from trainer.inputs import Batch
from trainer.models.base import ByLevel, EffectModel
from trainer.models.causcf import calibration
from trainer.models.causcf.feed_design import FeedDesign
from trainer.models.causcf.link import Coefficients, Link, Places, Scores, join_levels, observed, sparse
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
        self.user_tower = Tower(
            data.user_encoder, self.towers, self.levels, user_id_penalty, self.seeds, settings.user_tower
        )
        self.item_tower = Tower(
            data.item_encoder, self.towers, self.levels, 1.0, self.seeds, settings.item_tower
        )
        start = tf.random.stateless_normal([2, RESPONSE_WIDTH], [next(self.seeds), 0])
        start *= RESPONSE_WIDTH**0.5 / 3 / tf.norm(start[1] - start[0])
        # All levels start with one response, and part only as far as the data ask.
        self.treatments = tf.Variable(tf.repeat(start, [1, self.levels - 1], axis=0), name="treatments")
        self.feed = _feed_design(data) if data.manifest.positions else None
        self.uses_positions = self.feed is not None
        if self.feed and self.feed.obstacle:
            self.caveat = (
                f"the jump at the leave position cannot be measured, as {self.feed.obstacle}. "
                "These effects may reflect the ranker rather than being seen."
            )
        self._rates = data.starting_rates
        first = [self._first_coefficients(rate) for rate in self._rates[1:]]
        self._first = join_levels(first).astype(np.float32)
        self._trained = join_levels([_TRAINED] * len(first))
        self.coefficients = tf.Variable(self._first, name="coefficients")

    def _first_coefficients(self, rate: float) -> Coefficients:
        """Responses vary around the average effect, on its scale, so the penalty shrinks towards it."""
        if not (self.feed and (average := self.feed.average())):
            # Nothing tells their size, so they start large. Any gap in the rates is half taken for an effect.
            ratio = rate / self._rates[0]
            return Coefficients(shift=np.log(ratio) / 2, added=max(1 - ratio**-0.5, 0) / 2)
        shift, added = average.shift, average.added / rate
        by_shift, by_added = 1.5 * np.clip([shift, added], 0.05, 1)
        return Coefficients(shift=shift, added=added, shift_by_response=by_shift, added_by_response=by_added)

    def user_vectors(self, users: Encoded) -> tf.Tensor:
        return tf.concat(self.user_tower(users)[0], axis=1)

    def item_vectors(self, items: Encoded) -> tf.Tensor:
        return tf.concat(self.item_tower(items)[0], axis=1)

    def probabilities(self, users: tf.Tensor, items: tf.Tensor, pairing: Pairing) -> ByLevel:
        scores = self._scores(self.user_tower.unpack(users), self.item_tower.unpack(items), pairing)
        return Link(self.coefficients, self._rates).at_serving(scores)

    def compute_loss(self, batch: Batch, training: bool = False) -> tf.Tensor:
        users, user_squares = self.user_tower(batch.users, training=training)
        items, item_squares = self.item_tower(batch.items, training=training)
        scores = self._scores(users, items, batch.pairs)
        places, mood_error = self._locate(batch, users)

        values = weights.read(self.coefficients)
        values = tf.stop_gradient(values) + self._trained * (values - tf.stop_gradient(values))
        frozen = {
            name: tf.stop_gradient(score) for name, score in scores._asdict().items() if "served" in name
        }
        in_feed = Link(values, self._rates).in_feed(scores._replace(**frozen), places)
        chance = observed(in_feed, batch.treatment)
        loss = self.cross_entropy(batch, tf.math.log(chance / (1 - chance)))
        if not training:
            return loss
        loss += _CENTRING * _off_centre(users, items, batch) * tf.cast(tf.size(chance), tf.float32)
        if self.feed:
            # Serving knows no place in the feed, so `served` learns to predict what the full model says.
            serving = self.cross_entropy(batch, self.base_logit + scores.served, tf.stop_gradient(in_feed[0]))
            loss += _SERVING_WEIGHT * serving + _MOOD_WEIGHT * mood_error
        others = tf.reduce_sum(tf.square(weights.read(self.treatments)))
        others += _COEFFICIENT_PENALTY * tf.reduce_sum((values - self._first) ** 2)
        return loss + self.penalty(batch, user_squares, item_squares, others)

    def calibrate(self, data: Data) -> None:
        def describe(batch: Batch) -> tuple[Scores, Places | None]:
            users, items = self.user_tower(batch.users)[0], self.item_tower(batch.items)[0]
            return self._scores(users, items, batch.pairs), self._locate(batch, users)[0]

        trained = self.coefficients.numpy()
        self.coefficients.assign(calibration.calibrate(data, describe, trained, self._rates, self.feed))

    def places(self, batch: Batch) -> tf.Tensor:
        if not self.feed:
            return super().places(batch)
        places, _ = self.feed.locate(batch, tf.zeros(tf.size(batch.users.id)))
        return tf.stack([places.height, places.height**2, places.log_odds], axis=1)

    def _scores(self, users: Vectors, items: Vectors, pairing: Pairing) -> Scores:
        def parts(bias: str, factors: str) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
            match = pairing.dot(getattr(users, factors), getattr(items, factors))
            return pairing.user(getattr(users, bias)[:, 0]), pairing.item(getattr(items, bias)[:, 0]), match

        # Without places in the feed, a served pair is all that `preference` ever sees.
        preference = parts("preference_bias", "preference")
        served = parts("served_bias", "served") if self.feed else preference
        control, *treated = tf.unstack(weights.read(self.treatments))
        shared, *own = tf.unstack(items.id_response, axis=1)
        return Scores(
            sum(preference),
            *served,
            user_response=[
                pairing.user(tf.linalg.matvec(users.response, level - control)) for level in treated
            ],
            item_response=[
                pairing.item(tf.linalg.matvec(items.response, level - control)) for level in treated
            ],
            item_id_response=[pairing.item(shared + level) for level in own] or [pairing.item(shared)],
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
