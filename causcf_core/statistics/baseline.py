"""The chance of buying an item that was not seen, by its slot and by how deep its session went.

    log-odds = slot term + mood(depth score) + damping * rarity of the slot's purchases * a pilot's mood

The fit uses unseen slots alone. Nothing bought there can have made the user leave, so exits that follow a
find do not bend it. The mood is a smoothing spline: free where data are plenty, straight where they run out.

Some purchases have nothing to do with the session. They make up more of the total in slots that sell little,
and damp the mood there. Most unseen slots are of that kind, so without the last term the mood would be
understated at the margin, and the effect overstated.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import special

KNOTS = np.linspace(-3, 3, 13)
# Prior standard deviation of the mood's second difference at each inner knot. Deep sessions have few unseen
# slots, and the deepest none, so the curve is stiffer there.
_BENDS = np.exp(np.interp(KNOTS[1:-1], [0, 1.5], np.log([0.2, 0.025])))
_RARITY_SLOTS = 3  # on each side; a single slot's rate is too noisy to divide by
_RIDGE = 1e-3  # keeps terms finite where nothing was bought
_TYPICAL_MOOD = 0.25  # log-odds for each unit of the depth score
_DAMPING_SPREAD = 4.0  # of its prior; a tighter one would overstate the effect in small logs
# With exits right after a find, damping the line overstates the effect and the pilot alone understates it.
_PILOT_SHARE = 0.4
_PURCHASES_FOR_PILOT = 40_000  # with far fewer, the bends of a first fit are noise
_MAX_STEPS = 30


@dataclass(frozen=True)
class Baseline:
    slot_terms: np.ndarray  # [replicates, slots]
    coefficients: np.ndarray  # [replicates, terms]: the mood at each knot, then the damping
    rarity: np.ndarray  # [slots]: the purchase rate of all unseen pairs, over that of the slot's
    damped: np.ndarray  # [knots]: the curve that the damping acts on

    def rates(self, scores: np.ndarray) -> np.ndarray:
        """[replicates, n, slots], for depth scores of shape [n, 1] or [n, slots]."""
        return self.rates_of_terms(design(scores, self.rarity, self.damped))

    def rates_of_terms(self, terms: np.ndarray) -> np.ndarray:
        return special.expit(self.slot_terms[:, None, :] + np.tensordot(self.coefficients, terms, (1, 2)))


def design(scores: np.ndarray, rarity: np.ndarray, damped: np.ndarray) -> np.ndarray:
    """[n, slots, terms]: the weights that interpolate between knots, then what the damping multiplies."""
    scores = np.broadcast_to(scores.clip(KNOTS[0], KNOTS[-1]), (len(scores), len(rarity)))
    spline = np.maximum(1 - np.abs(scores[..., None] - KNOTS) / (KNOTS[1] - KNOTS[0]), 0)
    return np.dstack([spline, spline @ damped * rarity])


def fit_baseline(pairs: np.ndarray, bought: np.ndarray, scores: np.ndarray) -> Baseline:
    """Penalised logistic regression on unseen pairs and their purchases, [replicates, depths, slots]."""
    slot_pairs, slot_bought = pairs[0].sum(axis=0), bought[0].sum(axis=0)
    rate = (slot_bought.sum() + 0.5) / (slot_pairs.sum() + 1)
    slot = np.arange(len(slot_pairs))
    near = np.abs(slot[:, None] - slot) <= _RARITY_SLOTS
    rarity = rate * (near @ slot_pairs + 1 / rate) / (near @ slot_bought + 1)
    slot_terms = special.logit((slot_bought + rate) / (slot_pairs + 1))
    # Exits after a find bend the mood, so a first fit with a straight line finds the curve to damp.
    damped, trust = _TYPICAL_MOOD * KNOTS, 1 - 1 / (1 + (slot_bought.sum() / _PURCHASES_FOR_PILOT) ** 2)
    for _ in range(2):
        start = Baseline(slot_terms[None], np.zeros((1, len(KNOTS) + 1)), rarity, damped)
        terms = design(scores[:, None], rarity, damped)
        whole = _newton(pairs[:1], bought[:1], terms, start, start)
        mood = whole.coefficients[0, :-1]
        damped = damped + _PILOT_SHARE * trust * (mood - mood[len(KNOTS) // 2] - damped)
    return _newton(pairs, bought, terms, whole, start)


def penalty_matrix() -> np.ndarray:
    """The precision of the coefficients' prior."""
    bends = np.diff(np.eye(len(KNOTS), len(KNOTS) + 1), 2, axis=0) / _BENDS[:, None]
    return bends.T @ bends + np.diag([_RIDGE] * len(KNOTS) + [_DAMPING_SPREAD**-2])


def _newton(
    pairs: np.ndarray, bought: np.ndarray, terms: np.ndarray, fit: Baseline, start: Baseline
) -> Baseline:
    penalty, products = penalty_matrix(), terms[..., None] * terms[..., None, :]
    for _ in range(_MAX_STEPS):
        rates = fit.rates_of_terms(terms)
        expected = pairs * rates
        residual, weight = bought - expected, expected * (1 - rates)
        slot_gradient = residual.sum(axis=1) - _RIDGE * (fit.slot_terms - start.slot_terms)
        gradient = np.tensordot(residual, terms) - fit.coefficients @ penalty

        # Slot terms touch each other only through the coefficients, so they are solved for in closed form.
        slot_curvature = weight.sum(axis=1) + _RIDGE
        cross = np.einsum("rds,dsk->rks", weight, terms, optimize=True)
        scaled = cross / slot_curvature[:, None, :]
        curvature = np.tensordot(weight, products) + penalty - scaled @ cross.mT
        step = np.linalg.solve(curvature, gradient[..., None] - scaled @ slot_gradient[..., None])[..., 0]
        slot_step = (slot_gradient - np.vecmat(step, cross)) / slot_curvature

        shrink = 1 / np.maximum(np.abs(np.hstack([slot_step, step])).max(axis=1, keepdims=True) / 2, 1)
        fit = replace(
            fit, slot_terms=fit.slot_terms + shrink * slot_step, coefficients=fit.coefficients + shrink * step
        )
        if (slot_step * slot_gradient).sum() + (step * gradient).sum() < 1e-3:
            break
    return fit
