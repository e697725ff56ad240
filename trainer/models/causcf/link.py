"""How the towers' scores become probabilities, through a few named coefficients.

Seeing an item can shift the log-odds of a purchase and can add a chance of its own:
`p_treated = q + (1 - q)·s`, where `q` is the shifted probability. The data decide the mix.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from trainer.models.base import ByLevel, at_own_level


class Scores(NamedTuple):
    """What the towers say of each pair. Log-odds are relative to those of the overall purchase rate."""

    preference: tf.Tensor  # log-odds of buying unseen, given the place in the feed
    served_user: tf.Tensor  # these three add up to the same for a pair whose place is not known
    served_item: tf.Tensor
    served_match: tf.Tensor
    # These have an entry for each level above the control. Each raises or lowers its average effect.
    user_response: Sequence[tf.Tensor]
    item_response: Sequence[tf.Tensor]
    item_id_response: Sequence[tf.Tensor]

    @property
    def served(self) -> tf.Tensor:
        return self.served_user + self.served_item + self.served_match


class Places(NamedTuple):
    """Where each pair stood in its feed."""

    slot: tf.Tensor
    height: tf.Tensor  # from 1 at the top to -1 at the bottom
    log_odds: tf.Tensor  # the position and depth terms together


class Coefficients(NamedTuple):
    """Floats or scalar tensors. In a vector, the effect's four follow again for each further level."""

    # The log-odds of buying unseen, in the feed.
    intercept: Any = 0.0
    preference: Any = 1.0
    served: Any = 0.0
    height: Any = 0.0
    height_squared: Any = 0.0
    item_by_height: Any = 0.0
    match_by_height: Any = 0.0

    # The effect. An added chance is in units of a purchase rate.
    shift: Any = 0.0
    added: Any = 0.0
    shift_by_response: Any = 0.6
    added_by_response: Any = 0.6

    # The response, a product of factors for the user, the item and their match.
    user_response: Any = 1.0
    item_response: Any = 1.0
    item_id_response: Any = 1.0
    user_buying: Any = 0.0
    item_buying: Any = 0.0
    match_buying: Any = 0.0

    # At serving, a pair is averaged over the places that it might get. That flattens a shift in log-odds.
    serving_intercept: Any = 0.0
    serving_slope: Any = 1.0
    serving_shift: Any = 1.0


_EFFECT = slice(Coefficients._fields.index("shift"), Coefficients._fields.index("added_by_response") + 1)
_SHARED = len(Coefficients._fields)


def join_levels(levels: Sequence[Any] | np.ndarray) -> np.ndarray:
    """One vector from each treated level's coefficients. The first gives those that all share."""
    return np.concatenate([levels[0], *(level[_EFFECT] for level in levels[1:])])


def split_levels(values: Sequence[Any]) -> list[Coefficients]:
    size = _EFFECT.stop - _EFFECT.start
    effects = [values[start : start + size] for start in (_EFFECT.start, *range(_SHARED, len(values), size))]
    return [Coefficients(*values[: _EFFECT.start], *own, *values[_EFFECT.stop : _SHARED]) for own in effects]


def sparse(**values: float) -> np.ndarray:
    """A vector of coefficients that is zero but for these."""
    return np.array(Coefficients(**dict.fromkeys(Coefficients._fields, 0.0) | values))


class Link:
    def __init__(self, coefficients: tf.Tensor | np.ndarray, rates: np.ndarray) -> None:
        """`rates` centres the control's log-odds, then gives each other level its unit of added chance."""
        self._levels = split_levels(tf.unstack(tf.cast(coefficients, tf.float32)))
        self._of = self._levels[0]
        self._rates = rates[1:].tolist()
        self._base = float(np.log(rates[0] / (1 - rates[0])))

    def in_feed(self, scores: Scores, places: Places | None) -> ByLevel:
        """For logged pairs, with their places if the logs have them."""
        of = self._of
        odds = of.intercept + of.preference * scores.preference
        if places:
            # The terms were measured without features, which explain a part of them. A curve takes that back.
            slope = of.height + of.height_squared * places.height
            # A ranker evens out what it puts at the top. Left unsaid, that would pass for an effect.
            slope += of.item_by_height * scores.served_item + of.match_by_height * scores.served_match
            odds += places.log_odds + slope * places.height + of.served * scores.served
        return self._probabilities(odds, scores, 1.0)

    def at_serving(self, scores: Scores) -> ByLevel:
        odds = self._of.serving_intercept + self._of.serving_slope * scores.served
        return self._probabilities(odds, scores, self._of.serving_shift)

    def _probabilities(self, odds: tf.Tensor, scores: Scores, shift_scale: tf.Tensor | float) -> ByLevel:
        odds += self._base
        treated = (self._treated(level, odds, scores, shift_scale) for level in range(len(self._levels)))
        return [tf.sigmoid(odds), *treated]

    def _treated(
        self, level: int, odds: tf.Tensor, scores: Scores, shift_scale: tf.Tensor | float
    ) -> tf.Tensor:
        of, rate = self._levels[level], self._rates[level]
        user = 1 + of.user_response * scores.user_response[level] + of.user_buying * scores.served_user
        item = 1 + of.item_response * scores.item_response[level] + of.item_buying * scores.served_item
        item += of.item_id_response * scores.item_id_response[level]
        response = user * item * (1 + of.match_buying * scores.served_match) - 1

        shifted = tf.sigmoid(odds + shift_scale * (of.shift + of.shift_by_response * response))
        added = (1 - shifted) * tf.minimum(rate * (of.added + of.added_by_response * response), 0.95)
        # A negative chance takes away as much at first, but never more than there is.
        treated = shifted + added * shifted / (shifted + tf.nn.relu(-added) + 1e-12)
        return tf.clip_by_value(treated, 0.0, 1.0)


def observed(probabilities: ByLevel, treatment: tf.Tensor) -> tf.Tensor:
    """The chance of a purchase at the level that each pair had, kept clear of 0 and 1."""
    return tf.clip_by_value(at_own_level(probabilities, treatment), 1e-9, 1 - 1e-6)
