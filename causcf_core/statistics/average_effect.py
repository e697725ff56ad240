"""The mean chance of a purchase over every served pair, unseen and seen, from the jump at the leave position.

The jump is measured slot by slot, and is noisy or absent where nearly everyone sees a slot or nearly nobody
does. So it is smoothed as a function of the slot's purchase rate `r`: `added·(1 - r) + shift·r·(1 - r)`. That
covers an effect that adds a chance, one that shifts the log-odds, and any mix. No feature enters. A model may
lend the shape that its own effects have from slot to slot, and then only what it gets wrong is smoothed.
"""

from dataclasses import dataclass

import numpy as np

from causcf_core.statistics.margin import Margin
from causcf_core.statistics.weights import ratio

_ROUNDS = 8
_MIX_SPREAD = 0.2


@dataclass(frozen=True)
class AverageEffect:
    added: float
    shift: float
    p_control: float
    p_treated: float
    untreated: np.ndarray  # [slots]: the rate at which those who saw each slot would have bought it unseen


def average_effect(
    margin: Margin, unseen_bought: np.ndarray, shape: np.ndarray | None = None
) -> AverageEffect:
    """Uses the margin's first replicate, which is the whole data.

    Args:
        unseen_bought: [slots] purchases of unseen pairs.
        shape: [2, slots] a model's mean effect among unseen pairs, then among seen ones.
    """
    seen, unseen = margin.seen_pairs[0], margin.unseen_pairs[0]
    unseen_shape, seen_shape = np.zeros((2, len(seen))) if shape is None else shape
    jump, seen_share = margin.slot_effects[0], ratio(seen, seen + unseen, 0)
    pairs, bought = (seen + unseen).sum(), seen @ margin.seen_rates[0] + unseen_bought.sum()
    rate = (bought + 1) / (pairs + 2)

    # Pooled by their sizes, the two arms' rates have no error in common with their difference.
    pooled = margin.unseen_rates[0] + seen_share * jump
    precision = seen_share * unseen / (np.abs(pooled * (1 - pooled)) + rate / 10)
    fitted, effects = seen_shape, np.zeros(2)
    total, mix = np.array([[1 / rate, 1], [1 / rate, -1]])  # as shares of the rate
    for _ in range(_ROUNDS):
        untreated = np.clip(pooled - seen_share * fitted, 0, 1)
        terms = _terms(untreated)
        # Small logs tell the effect's size long before its mix, which is then kept near even.
        prior = np.array([total / 10, mix / (_MIX_SPREAD + abs(total @ effects))])
        information = (terms * precision) @ terms.T + prior.T @ prior
        effects = np.linalg.solve(information, terms @ (precision * (jump - seen_shape)))
        fitted = seen_shape + effects @ terms

    fitted_unseen = unseen_shape + effects @ _terms(ratio(unseen_bought, unseen, 0))
    means = np.clip([bought - seen @ fitted, bought + unseen @ fitted_unseen], bought / 100, pairs) / pairs
    added, shift = effects
    return AverageEffect(added, shift, means[0], means[1], untreated)


def _terms(rates: np.ndarray) -> np.ndarray:
    return np.stack([1 - rates, rates * (1 - rates)])
