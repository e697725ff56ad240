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

from causcf_core.statistics.weights import ratio
from trainer.data import Data
from trainer.inputs import Batch
from trainer.models.causcf import fitting
from trainer.models.causcf.feed_design import FeedDesign
from trainer.models.causcf.link import Link, Places, Scores, join_levels, observed, sparse, split_levels
from trainer.models.sampling import MAX_PURCHASES, OTHERS_PER_PURCHASE, sampler

# Prior spreads of the coefficients that each fit moves.
SLOPES = {"preference": 0.5, "user_response": 0.5, "item_response": 0.5, "item_id_response": 0.5}
_HELD_OUT = sparse(**SLOPES, intercept=3, served=0.3, shift=0.05, added=0.05)
# Until held-out sessions say more, half of each trained response is taken for noise.
_DOUBT = sparse(user_response=0.5, item_response=0.5, item_id_response=0.5)
_SERVING = sparse(serving_intercept=3, serving_slope=0.5, serving_shift=0.3)
_LEVELS = sparse(intercept=3, height=3, height_squared=3, shift=2, added=2)

_PURCHASES_FOR_MEANS = 30_000

Describe = Callable[[Batch], tuple[Scores, Places | None]]


class Sample(NamedTuple):
    """Every purchase and some of the other pairs, weighted to stand for them all."""

    scores: Scores
    places: Places | None
    treatment: tf.Tensor
    outcome: tf.Tensor
    weight: tf.Tensor


def calibrate(
    data: Data, describe: Describe, trained: np.ndarray, rates: np.ndarray, feed: FeedDesign | None
) -> np.ndarray:
    draw = sampler(data, lambda batch, seed: _sample(data, describe, Link(trained, rates), batch, seed))

    def at_all_levels(values: np.ndarray) -> np.ndarray:
        return join_levels([values] * (data.levels - 1))

    def in_feed(values: np.ndarray, sample: Sample) -> np.ndarray:
        return np.array(Link(values, rates).in_feed(sample.scores, sample.places))

    def at_serving(values: np.ndarray, sample: Sample) -> np.ndarray:
        return np.array(Link(values, rates).at_serving(sample.scores))

    def fit_outcomes(sample: Sample, start: np.ndarray, spreads: np.ndarray) -> np.ndarray:
        def predict(values: np.ndarray) -> np.ndarray:
            return observed(
                Link(values, rates).in_feed(sample.scores, sample.places), sample.treatment
            ).numpy()

        return fitting.most_probable(
            predict, sample.outcome.numpy(), sample.weight.numpy(), start, at_all_levels(spreads)
        )

    held_out = draw(data.validation or data.train, MAX_PURCHASES)
    shrunk = fit_outcomes(held_out, trained - at_all_levels(_DOUBT), _HELD_OUT)
    full_model, weight = in_feed(shrunk, held_out), held_out.weight.numpy()
    serving = fitting.most_probable(
        lambda values: at_serving(values, held_out), full_model, weight, shrunk, at_all_levels(_SERVING)
    )

    has_jump = feed is not None and not feed.obstacle
    typical = draw(data.validation + data.train, _PURCHASES_FOR_MEANS if has_jump else MAX_PURCHASES)
    weight = typical.weight.numpy().astype(np.float64)
    if feed and (average := feed.average(_effect_by_slot(in_feed(shrunk, typical), typical, feed.slots))):
        means = np.array([average.p_control, average.p_treated])
    else:
        means = np.average(in_feed(fit_outcomes(typical, trained, _LEVELS), typical), axis=1, weights=weight)

    directions = [at_all_levels(sparse(serving_intercept=1))]
    for level, of in enumerate(split_levels(serving.tolist())):
        effect = sparse(shift=abs(of.shift_by_response) + 0.01, added=abs(of.added_by_response))
        directions.append(join_levels(np.outer(np.eye(data.levels - 1)[level], effect / effect.sum())))
    return fitting.reach(
        lambda values: np.average(at_serving(values, typical), axis=1, weights=weight),
        means,
        serving,
        np.array(directions),
    )


def _effect_by_slot(chances: np.ndarray, sample: Sample, slots: int) -> np.ndarray:
    """[2, slots]: the model's mean effect among unseen pairs, then among seen ones."""
    assert sample.places
    cell, weight = sample.treatment.numpy() * slots + sample.places.slot.numpy(), sample.weight.numpy()
    effects, pairs = (
        np.bincount(cell, part, 2 * slots) for part in (weight * (chances[1] - chances[0]), weight)
    )
    return ratio(effects, pairs, effects.sum() / pairs.sum()).reshape(2, slots)


def _sample(data: Data, describe: Describe, link: Link, batch: Batch, seed: tf.Tensor) -> Sample:
    scores, places = describe(batch)
    chances = link.in_feed(scores, places)
    chance = observed(chances, batch.treatment) if data.manifest.weighted else chances[0]
    keep = OTHERS_PER_PURCHASE * batch.weights * (chance + data.purchase_rate / 4)
    keep = tf.maximum(tf.minimum(keep, 1.0), batch.outcome)
    keep = tf.maximum(keep, min(1.0, 100_000 / data.pairs))  # small logs need no thinning
    kept = tf.where(tf.random.stateless_uniform(tf.shape(keep), seed) < keep)[:, 0]
    sample = Sample(scores, places or (), batch.treatment, batch.outcome, batch.weights / keep)  # type: ignore[arg-type]
    return tf.nest.map_structure(lambda values: tf.gather(values, kept), sample)
