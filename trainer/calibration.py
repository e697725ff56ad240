"""Fits a few dozen coefficients exactly, once Adagrad has fitted the many.

Stochastic steps leave a model's overall levels a few percent off, and an effect is a difference of that size.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import scipy.linalg
import scipy.optimize
import tensorflow as tf

from causcf_core.records.manifest import Shard
from trainer.data import Data
from trainer.inputs import SHARD_SIGNATURE, Batch, Reader

MAX_PAIRS = 40_000_000  # read for one sample
MAX_PURCHASES = 250_000  # kept in one sample
_OTHERS_PER_PURCHASE = 8
_CURVATURE_ROWS = 100_000


class Sample(NamedTuple):
    """Every purchase and some of the other pairs, weighted to stand for them all."""

    inputs: Any  # a nest of [rows] tensors
    outcome: tf.Tensor
    weight: tf.Tensor


class Prior(NamedTuple):
    """A Gaussian, as the penalty |rows · (coefficients - mean)|² / 2."""

    mean: np.ndarray
    rows: np.ndarray


class Sampler:
    """`describe` gives a batch's inputs to the fit and its pairs' rough chances of a purchase."""

    def __init__(self, data: Data, describe: Callable[[Batch], tuple[Any, tf.Tensor]]) -> None:
        self._data = data
        reader = Reader(data)

        def sample_shard(path: tf.Tensor, seed: tf.Tensor) -> Sample:
            batch = reader.whole(path, seed)
            inputs, chance = describe(batch)
            # A pair tells in proportion to its chance, so keeping it at that rate loses little.
            keep = tf.clip_by_value(_OTHERS_PER_PURCHASE * (chance + data.purchase_rate / 4), 0.0, 1.0)
            keep = tf.maximum(keep, batch.outcome)
            rows = tf.where(tf.random.stateless_uniform(tf.shape(keep), seed) < keep)[:, 0]
            return _select(Sample(inputs, batch.outcome, 1 / keep), rows)

        self._sample_shard = tf.function(sample_shard, input_signature=SHARD_SIGNATURE, autograph=False)

    def draw(self, shards: list[Shard], max_purchases: int = MAX_PURCHASES) -> Sample:
        """From as many of the shards as the limits allow. Each holds users picked by hash."""
        parts, pairs, purchases = [], 0, 0
        for index, shard in enumerate(shards):
            parts.append(self._sample_shard(self._data.path(shard), np.array([index, shard.pairs], np.int64)))
            pairs, purchases = pairs + shard.pairs, purchases + shard.purchased
            if pairs >= MAX_PAIRS or purchases >= max_purchases:
                break
        return join(parts)


def join(samples: list[Sample]) -> Sample:
    return tf.nest.map_structure(lambda *parts: tf.concat(parts, axis=0), *samples)


def thin(sample: Sample, rows: int) -> Sample:
    """At most `rows` evenly spread rows, weighted to stand for the rest."""
    stride = max(1, -(-len(sample.weight) // rows))
    thinned = tf.nest.map_structure(lambda values: values[::stride], sample)
    return thinned._replace(weight=thinned.weight * stride)


def _select(sample: Sample, rows: tf.Tensor) -> Sample:
    return tf.nest.map_structure(lambda values: tf.gather(values, rows), sample)


def fit(
    predict: Callable[[tf.Tensor, Any], tf.Tensor],
    sample: Sample,
    start: np.ndarray,
    free: np.ndarray,
    prior: Prior,
) -> np.ndarray:
    """The most probable coefficients, where `predict(coefficients, inputs)` is the chance of the outcome.

    Only those marked `free` move from `start`.
    """
    few = thin(sample, _CURVATURE_ROWS)

    def chances(coefficients: tf.Tensor, inputs: Any) -> tf.Tensor:
        return tf.clip_by_value(predict(coefficients, inputs), 1e-9, 1 - 1e-6)

    @tf.function(autograph=False)
    def loss_and_gradient(coefficients: tf.Tensor, rows: Sample) -> tuple[tf.Tensor, tf.Tensor]:
        chance = chances(coefficients, rows.inputs)
        likelihood = rows.outcome * tf.math.log(chance) + (1 - rows.outcome) * tf.math.log1p(-chance)
        loss = -tf.reduce_sum(tf.cast(rows.weight * likelihood, tf.float64))
        return loss, tf.gradients(loss, coefficients)[0]

    # In units of the Fisher information the problem is nearly a sphere, and takes a handful of steps.
    step, base = 1e-2, chances(tf.constant(start, tf.float32), few.inputs).numpy()
    moved = [
        chances(tf.constant(start + step * unit, tf.float32), few.inputs) for unit in np.eye(len(start))[free]
    ]
    slopes = ((np.array(moved) - base) / step * np.sqrt(few.weight / (base * (1 - base)))).astype(np.float64)
    slopes = slopes.reshape(len(moved), -1)
    information = slopes @ slopes.T + prior.rows[:, free].T @ prior.rows[:, free]
    directions = np.eye(len(start))[:, free] @ scipy.linalg.inv(scipy.linalg.cholesky(information))

    def objective(distance: np.ndarray) -> tuple[float, np.ndarray]:
        coefficients = start + directions @ distance
        loss, gradient = loss_and_gradient(tf.constant(coefficients, tf.float32), sample)
        surprise = prior.rows @ (coefficients - prior.mean)
        return float(loss) + surprise @ surprise / 2, (gradient.numpy() + surprise @ prior.rows) @ directions

    options = {"gtol": 0.05, "ftol": 0, "maxfun": 60}  # a twentieth of a standard error is near enough
    best = scipy.optimize.minimize(
        objective, np.zeros(free.sum()), jac=True, method="L-BFGS-B", options=options
    )
    return start + directions @ best.x
