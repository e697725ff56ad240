"""How the default model's scores become probabilities, through a few dozen named coefficients.

Seeing an item can shift the log-odds of a purchase and can add a chance of its own:
`p_treated = q + (1 - q)·s`, where `q` is the shifted probability. The data decide the mix.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from trainer.calibration import Prior
from trainer.feed_terms import DEPTH_KNOTS, POSITION_KNOTS, FeedTerms, Places
from trainer.models.base import Probabilities


class Scores(NamedTuple):
    """What the towers say of each pair."""

    preference: tf.Tensor  # log-odds of buying unseen, given the place in the feed
    served: tf.Tensor  # the same for a pair whose place is not known: the sum of the next three
    served_user: tf.Tensor
    served_item: tf.Tensor
    served_match: tf.Tensor
    user_response: tf.Tensor  # each raises or lowers the effect, relative to the average
    item_response: tf.Tensor
    item_id_response: tf.Tensor
    match_response: tf.Tensor


class Coefficient(NamedTuple):
    mean: float  # of its prior, and where training starts
    spread: float
    size: int = 1
    roughness: float | None = None  # spread of second differences, for the knots of a curve


COEFFICIENTS = {
    "intercept": Coefficient(0, 3),
    "preference": Coefficient(1, 0.5),
    "served": Coefficient(0, 0.5),
    "position": Coefficient(0, 3, POSITION_KNOTS, roughness=0.3),
    "depth": Coefficient(0, 3, DEPTH_KNOTS, roughness=0.05),
    "end": Coefficient(0, 0.15),
    "shift": Coefficient(0, 1),
    "added": Coefficient(0, 1),
    "shift_by_response": Coefficient(0.15, 0.3),
    "added_by_response": Coefficient(0.15, 0.3),
    "user_response": Coefficient(1, 0.7),
    "item_response": Coefficient(1, 0.7),
    "item_id_response": Coefficient(1, 0.7),
    "match_response": Coefficient(1, 0.7),
    "user_buying": Coefficient(0, 0.3),
    "item_buying": Coefficient(0, 0.3),
    "match_buying": Coefficient(0, 0.3),
    "serving_intercept": Coefficient(0, 3),
    "serving_slope": Coefficient(1, 0.5),
    "serving_shift": Coefficient(1, 0.3),
}
_SIZES = [coefficient.size for coefficient in COEFFICIENTS.values()]
INITIAL = np.repeat([coefficient.mean for coefficient in COEFFICIENTS.values()], _SIZES).astype(np.float32)


def mask(names: Iterable[str]) -> np.ndarray:
    return np.repeat(np.isin(list(COEFFICIENTS), list(names)), _SIZES)


def prior() -> Prior:
    rows = []
    for name, coefficient in COEFFICIENTS.items():
        own = np.eye(len(INITIAL))[mask([name])]
        rows.append(own / coefficient.spread)
        if coefficient.roughness:
            rows.append(np.diff(own, 2, axis=0) / coefficient.roughness)
    return Prior(INITIAL, np.concatenate(rows).astype(np.float32))


class Link:
    def __init__(self, coefficients: tf.Tensor, purchase_rate: float, feed: FeedTerms | None) -> None:
        parts = tf.split(coefficients, _SIZES)
        self._of = {
            name: part if size > 1 else tf.reshape(part, [])
            for name, part, size in zip(COEFFICIENTS, parts, _SIZES, strict=True)
        }
        self._rate, self._feed = purchase_rate, feed
        self._base = float(np.log(purchase_rate / (1 - purchase_rate)))

    def in_feed(self, scores: Scores, places: Places | None) -> Probabilities:
        """For pairs whose place in the feed is known, if the logs have places."""
        of = self._of
        odds = of["intercept"] + of["preference"] * scores.preference
        if self._feed and places:
            position, depth = self._feed.terms(places, of["position"], of["depth"], of["end"])
            odds += position + depth + of["served"] * scores.served
        return self._probabilities(odds, scores, 1.0)

    def at_serving(self, scores: Scores) -> Probabilities:
        """Averaged over the places that such a pair gets, which flattens a shift in log-odds."""
        odds = self._of["serving_intercept"] + self._of["serving_slope"] * scores.served
        return self._probabilities(odds, scores, self._of["serving_shift"])

    def _probabilities(
        self, odds: tf.Tensor, scores: Scores, shift_scale: tf.Tensor | float
    ) -> Probabilities:
        of = self._of
        user = 1 + of["user_response"] * scores.user_response + of["user_buying"] * scores.served_user
        item = 1 + of["item_response"] * scores.item_response + of["item_buying"] * scores.served_item
        item += of["item_id_response"] * scores.item_id_response
        match = 1 + of["match_response"] * scores.match_response + of["match_buying"] * scores.served_match
        response = user * item * match - 1

        odds = tf.clip_by_value(odds + self._base, -20.0, 12.0)
        shift = tf.clip_by_value(shift_scale * (of["shift"] + of["shift_by_response"] * response), -8.0, 8.0)
        shifted = tf.sigmoid(odds + shift)
        chance = tf.minimum(self._rate * (of["added"] + of["added_by_response"] * response), 0.95)
        added = (1 - shifted) * chance
        # A negative chance takes away the same amount at first, but never more than there is.
        return Probabilities(tf.sigmoid(odds), shifted + added * shifted / (shifted + tf.nn.relu(-added)))
