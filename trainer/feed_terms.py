"""What a pair's place in the feed says about its purchase, whether or not it was seen.

The ranker knows more than the features do, and its knowledge shows in the position. People who browse deep also
buy more. With a term for each in the logit, only the jump at the leave position is left for the effect.

An unseen slot takes the depth term of its session's leave position. A seen slot must not: its own outcome may
have ended the session. It takes the average over all sessions like its own that reached that slot.
"""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from causcf_core.records.manifest import Features
from causcf_core.records.shards import read_shard
from trainer.data import Data
from trainer.inputs import Batch
from trainer.pairing import take

POSITION_KNOTS = 12
DEPTH_KNOTS = 6
_SINGLE_SLOT_CELLS = 64  # deeper slots share cells, so that long feeds cost little more
_SESSIONS_FOR_HAZARD = 200_000
_PATIENCE = np.linspace(-2, 2, 33, dtype=np.float32)


class Places(NamedTuple):
    """Each [pairs] int32: where to find a pair's terms in the tables of `FeedTerms.terms`."""

    position: tf.Tensor
    depth: tf.Tensor


class FeedTerms(tf.Module):
    """Slots count from 0. A session's depth is its first unseen slot. Both are grouped into cells."""

    def __init__(self, data: Data) -> None:
        super().__init__()
        positions = data.manifest.positions
        assert positions
        self._first, self._slots = positions.first, positions.last - positions.first + 1
        wider = np.geomspace(min(_SINGLE_SLOT_CELLS, self._slots), self._slots, _SINGLE_SLOT_CELLS)
        starts = np.union1d(np.arange(min(_SINGLE_SLOT_CELLS, self._slots)), wider.round())
        self._starts = starts.astype(np.int32)  # the last cell is for sessions that saw every slot
        self._cells = len(starts)
        self._position_basis = _hats(np.log1p(starts), POSITION_KNOTS)
        self._depth_basis = _hats(np.log(starts + 2), DEPTH_KNOTS)
        self._hazard = self._count_hazard(data)
        self.hazard_shift = tf.Variable(tf.zeros([2, self._cells - 1]), name="hazard_shift")

    def locate(self, batch: Batch, patience: tf.Tensor) -> Places:
        """`patience` is [sessions]: how much each user's features lower the log-odds of leaving."""
        level = tf.searchsorted((_PATIENCE[1:] + _PATIENCE[:-1]) / 2, patience)
        slot = batch.position - self._first
        if_seen = batch.pairs.user((1 + level) * self._cells) + self._cell(slot + 1)
        if_unseen = batch.pairs.user(self._cell(batch.leave_position + 1 - self._first))
        return Places(self._cell(slot), tf.where(batch.treatment == 1, if_seen, if_unseen))

    def terms(self, places: Places, position: tf.Tensor, depth: tf.Tensor, end: tf.Tensor) -> list[tf.Tensor]:
        """Both terms, given their heights at the knots and the extra for sessions that reach the end."""
        by_depth = tf.linalg.matvec(self._depth_basis, depth) + end * tf.one_hot(self._cells - 1, self._cells)
        logits = tf.stop_gradient(self._leaving_logits(tf.constant(_PATIENCE)))
        staying = tf.cumsum(tf.math.log_sigmoid(-logits), axis=1)
        log_chance = tf.pad(staying, [[0, 0], [1, 0]]) + tf.pad(tf.math.log_sigmoid(logits), [[0, 0], [0, 1]])
        chance = tf.exp(tf.maximum(log_chance, -40.0))
        reached = tf.cumsum(chance, axis=1, reverse=True)
        by_reach = tf.math.log(tf.cumsum(chance * tf.exp(by_depth), axis=1, reverse=True) / reached)
        return [
            take(tf.linalg.matvec(self._position_basis, position), places.position),
            take(tf.concat([by_depth, tf.reshape(by_reach, [-1])], axis=0), places.depth),
        ]

    def leaving_loss(self, batch: Batch, patience: tf.Tensor) -> tf.Tensor:
        """The likelihood of the leave positions, from which `patience` is learned."""
        last = tf.math.segment_max(batch.position, batch.pairs.user_row)
        left, at_risk = self._leaving(batch.leave_position, last)
        return tf.reduce_sum(
            at_risk * tf.nn.sigmoid_cross_entropy_with_logits(left, self._leaving_logits(patience))
        )

    def _cell(self, slot: tf.Tensor) -> tf.Tensor:
        return tf.searchsorted(self._starts[1:], slot, side="right")

    def _leaving_logits(self, patience: tf.Tensor) -> tf.Tensor:
        return self._hazard + self.hazard_shift[0] - (1 + self.hazard_shift[1]) * patience[:, None]

    def _leaving(self, leave_position: tf.Tensor, last_position: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """[sessions, cells - 1]: where each session left, and where it could have been observed to."""
        depth = self._cell(tf.minimum(leave_position, last_position) + 1 - self._first)
        left = (
            tf.one_hot(depth, self._cells - 1) * tf.cast(leave_position < last_position, tf.float32)[:, None]
        )
        return left, left + tf.sequence_mask(depth, self._cells - 1, tf.float32)

    def _count_hazard(self, data: Data) -> np.ndarray:
        """Log-odds of leaving in each cell. Gradient steps would need many epochs to get this far."""
        counts, read = np.zeros((2, self._cells - 1)), 0
        for shard in data.train:
            sessions = read_shard(data.path(shard), Features())
            assert sessions.position is not None
            leaving = self._leaving(sessions.leave_position, sessions.position[sessions.offsets[1:] - 1])
            counts += np.sum(leaving, axis=1)
            read += len(sessions)
            if read >= _SESSIONS_FOR_HAZARD:
                break
        left, at_risk = counts
        return np.log((left + 0.01) / (at_risk - left + 0.2)).astype(np.float32)


def _hats(values: np.ndarray, knots: int) -> np.ndarray:
    """[values, knots]: the basis of piecewise-linear functions with evenly spaced knots."""
    at = np.linspace(values[0], values[-1], knots)
    return np.column_stack([np.interp(values, at, height) for height in np.eye(knots)]).astype(np.float32)
