"""Sets the link's coefficients exactly, once Adagrad has fitted the towers.

Stochastic steps leave a model's levels a few percent off, and an effect is a difference of that size. So:

1. Held-out sessions decide how far to believe each score. That shrinks noisy responses towards the average.
2. The serving coefficients are fitted to what the full model says of those sessions.
3. The levels move until the means of both probabilities are those that the jump at the leave position gives.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from causcf_core.records.manifest import Shard
from causcf_core.statistics.weights import ratio
from trainer.data import Data
from trainer.inputs import SHARD_SIGNATURE, Batch, Reader
from trainer.models.causcf import fitting
from trainer.models.causcf.feed_design import FeedDesign
from trainer.models.causcf.link import Coefficients, Link, Places, Scores, observed, sparse

# Prior spreads of the coefficients that each fit moves.
SLOPES = {"preference": 0.5, "user_response": 0.5, "item_response": 0.5, "item_id_response": 0.5}
_HELD_OUT = sparse(**SLOPES, intercept=3, served=0.3, shift=0.05, added=0.05)
# Until held-out sessions say more, half of each trained response is taken for noise.
_DOUBT = sparse(user_response=0.5, item_response=0.5, item_id_response=0.5)
_SERVING = sparse(serving_intercept=3, serving_slope=0.5, serving_shift=0.3)
_LEVELS = sparse(intercept=3, height=3, height_squared=3, shift=2, added=2)

# A sample stops growing at either limit, so the chief's work does not grow with the logs.
_MAX_PAIRS = 40_000_000
_MAX_PURCHASES = 300_000
_PURCHASES_FOR_MEANS = 30_000
_OTHERS_PER_PURCHASE = 8

Describe = Callable[[Batch], tuple[Scores, Places | None]]


class Sample(NamedTuple):
    """Every purchase and some of the other pairs, weighted to stand for them all."""

    scores: Scores
    places: Places | None
    treatment: tf.Tensor
    outcome: tf.Tensor
    weight: tf.Tensor


def calibrate(data: Data, describe: Describe, trained: np.ndarray, feed: FeedDesign | None) -> np.ndarray:
    rate, draw = data.purchase_rate, _sampler(data, describe, trained)

    def in_feed(values: np.ndarray, sample: Sample) -> np.ndarray:
        return np.array(Link(values, rate).in_feed(sample.scores, sample.places))

    def at_serving(values: np.ndarray, sample: Sample) -> np.ndarray:
        return np.array(Link(values, rate).at_serving(sample.scores))

    def fit_outcomes(sample: Sample, start: np.ndarray, spreads: np.ndarray) -> np.ndarray:
        def predict(values: np.ndarray) -> np.ndarray:
            return observed(
                Link(values, rate).in_feed(sample.scores, sample.places), sample.treatment
            ).numpy()

        return fitting.most_probable(predict, sample.outcome.numpy(), sample.weight.numpy(), start, spreads)

    held_out = draw(data.validation or data.train, _MAX_PURCHASES)
    shrunk = fit_outcomes(held_out, trained - _DOUBT, _HELD_OUT)
    full_model, weight = in_feed(shrunk, held_out), held_out.weight.numpy()
    serving = fitting.most_probable(
        lambda values: at_serving(values, held_out), full_model, weight, shrunk, _SERVING
    )

    has_jump = feed is not None and not feed.obstacle
    typical = draw(data.validation + data.train, _PURCHASES_FOR_MEANS if has_jump else _MAX_PURCHASES)
    weight = typical.weight.numpy().astype(np.float64)
    if feed and (average := feed.average(_effect_by_slot(in_feed(shrunk, typical), typical, feed.slots))):
        means = np.array([average.p_control, average.p_treated])
    else:
        means = np.average(in_feed(fit_outcomes(typical, trained, _LEVELS), typical), axis=1, weights=weight)

    of = Coefficients(*serving)
    effect = sparse(shift=abs(of.shift_by_response) + 0.01, added=abs(of.added_by_response))
    return fitting.reach(
        lambda values: np.average(at_serving(values, typical), axis=1, weights=weight),
        means,
        serving,
        np.array([sparse(serving_intercept=1), effect / effect.sum()]),
    )


def _effect_by_slot(chances: np.ndarray, sample: Sample, slots: int) -> np.ndarray:
    """[2, slots]: the model's mean effect among unseen pairs, then among seen ones."""
    assert sample.places
    cell, weight = sample.treatment.numpy() * slots + sample.places.slot.numpy(), sample.weight.numpy()
    effects, pairs = (
        np.bincount(cell, part, 2 * slots) for part in (weight * (chances[1] - chances[0]), weight)
    )
    return ratio(effects, pairs, effects.sum() / pairs.sum()).reshape(2, slots)


def _sampler(
    data: Data, describe: Describe, coefficients: np.ndarray
) -> Callable[[list[Shard], int], Sample]:
    reader = Reader(data)

    def sample_shard(path: tf.Tensor, seed: tf.Tensor) -> Sample:
        batch = reader.whole(path, seed)
        scores, places = describe(batch)
        # A pair tells in proportion to its chance of a purchase, so keeping it at that rate loses little.
        chance = (
            Link(coefficients, data.purchase_rate).in_feed(scores, places).control + data.purchase_rate / 4
        )
        keep = tf.maximum(tf.minimum(_OTHERS_PER_PURCHASE * chance, 1.0), batch.outcome)
        keep = tf.maximum(keep, min(1.0, 100_000 / data.pairs))  # small logs need no thinning
        kept = tf.where(tf.random.stateless_uniform(tf.shape(keep), seed) < keep)[:, 0]
        sample = Sample(scores, places or (), batch.treatment, batch.outcome, 1 / keep)  # type: ignore[arg-type]
        return tf.nest.map_structure(lambda values: tf.gather(values, kept), sample)

    traced = tf.function(sample_shard, input_signature=SHARD_SIGNATURE, autograph=False)

    def draw(shards: list[Shard], max_purchases: int) -> Sample:
        parts, pairs, purchases = [], 0, 0
        for index, shard in enumerate(shards):
            parts.append(traced(data.path(shard), np.array([index, shard.pairs], np.int64)))
            pairs, purchases = pairs + shard.pairs, purchases + shard.purchased
            if pairs >= _MAX_PAIRS or purchases >= max_purchases:
                break
        return tf.nest.map_structure(lambda *columns: tf.concat(columns, axis=0), *parts)

    return draw
