"""What a pair's place in the feed says about its purchase, whether or not it was seen.

The ranker knows more than the features do, and its knowledge shows in the position. People who browse deep
also buy more. With a term for each in the logit, only the jump at the leave position is left for the effect.
The terms come from the regression discontinuity's fit to the training days, which needs no feature.

An unseen slot takes the term of its session's leave position. A seen slot must not: its own outcome may have
ended the session. It takes the average over all sessions that reached it, plus what user features predict.
"""

import numpy as np
import tensorflow as tf
from scipy import special

from causcf_core.margin.sums import MarginSums, read_slots
from causcf_core.records.manifest import TRAINING_DAYS
from causcf_core.records.shards import read_shards
from causcf_core.statistics.average_effect import AverageEffect, average_effect
from trainer.data import Data
from trainer.inputs import Batch
from trainer.models.causcf.link import Places

MAX_PAIRS = 200_000_000  # more would not move the terms


class FeedDesign:
    """If the logs are too few, or all leave at one place, the terms are zero and `average` is None."""

    def __init__(self, data: Data) -> None:
        slots = read_slots(data.records, data.manifest)
        sums, pairs = MarginSums.empty(slots), 0
        for shard, sessions in read_shards(data.records, data.manifest, TRAINING_DAYS, user_features=False):
            sums.add(slots.place(sessions))
            if (pairs := pairs + shard.pairs) >= MAX_PAIRS:
                break
        self.slots = len(slots)
        self._starts = slots.starts.astype(np.int32)
        self._height = np.float32(1 - 2 * np.log1p(np.arange(self.slots)) / np.log(self.slots + 1))
        self.obstacle = sums.obstacle()
        self._margin = margin = sums.fit()
        self._unseen_bought = np.triu(sums.bought[0].sum(axis=(0, 1))).sum(axis=0)

        self._by_reach = np.zeros(self.slots, np.float32)
        self._by_depth = np.zeros((2, self.slots + 1, self.slots), np.float32)  # first by whether it ran out
        if margin and (average := self.average()):
            # A slot that nearly all see has no baseline of its own. What they buy, less the effect, is one.
            reach = _logit(average.untreated)
            correction = np.where(margin.seen_pairs[0] > 0, reach - _logit(margin.unseen_rates[0]), 0)
            depth = _logit(margin.baseline.rates(margin.scores.reshape(-1, 1))[0]) + correction
            self._by_reach += reach - data.base_logit
            self._by_depth += depth.reshape(self._by_depth.shape) - data.base_logit

    def average(self, shape: np.ndarray | None = None) -> AverageEffect | None:
        return average_effect(self._margin, self._unseen_bought, shape) if self._margin else None

    def locate(self, batch: Batch, mood: tf.Tensor) -> tuple[Places, tf.Tensor]:
        """The pairs' places, and half the squared error of `mood`.

        `mood` is [sessions]: how far user features put the depth term above that of all who saw a slot.
        """
        last = tf.math.segment_max(batch.position, batch.pairs.user_row)
        depth = tf.searchsorted(self._starts, tf.minimum(batch.leave_position, last), side="right")
        row = tf.cast(batch.leave_position >= last, tf.int32) * (self.slots + 1) + depth
        slot = tf.searchsorted(self._starts[1:], batch.position, side="right")
        actual = tf.gather(self._by_depth.ravel(), batch.pairs.user(row) * self.slots + slot)
        expected = tf.gather(self._by_reach, slot) + batch.pairs.user(mood)
        log_odds = tf.where(batch.treatment == 1, expected, actual)
        places = Places(slot, tf.gather(self._height, slot), tf.stop_gradient(log_odds))
        return places, tf.nn.l2_loss(log_odds - actual)


def _logit(rates: np.ndarray) -> np.ndarray:
    return special.logit(np.clip(rates, 1e-6, 1 - 1e-3))
