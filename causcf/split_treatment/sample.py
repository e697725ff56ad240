"""The people that models are fitted to, and what the shared models of choice and outcome say of them."""

import dataclasses
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
from scipy import special

from causcf.split_treatment.crossfit import select
from causcf_core.statistics.doubly_robust import propensity_bounds

Kind = Literal["binary", "non-negative", "real"]


@dataclass(frozen=True)
class Sample:
    x: np.ndarray
    treated: np.ndarray
    outcome: np.ndarray
    kind: Kind
    folds: np.ndarray
    propensity: np.ndarray
    expected: np.ndarray  # [people, untreated then treated], held out
    residual: np.ndarray  # of the outcome in the person's own arm, with heavy tails tamed
    precision: np.ndarray  # one over the noise's variance, a function of the covariates alone

    def take(self, rows: np.ndarray, columns: tuple[int, ...] | None = None) -> Self:
        names = "treated", "outcome", "folds", "propensity", "expected", "residual", "precision"
        x = self.x[rows] if columns is None else select(self.x, rows, columns)
        return dataclasses.replace(self, x=x, **{name: getattr(self, name)[rows] for name in names})

    def residual_on_residual(self) -> tuple[np.ndarray, np.ndarray]:
        """A target and weights whose squared error is the R-loss, `(y - m(x) - (a - e(x)) effect(x))^2`.

        Here `m` is built from both arms' models, so the loss is right if they are or if the propensity is.
        """
        surprise = self.treated - self.propensity.clip(1e-4, 1 - 1e-4)
        return self._plug_in() + self.residual / surprise, surprise**2 * self.precision

    def doubly_robust(self) -> tuple[np.ndarray, np.ndarray]:
        """Each person's doubly robust score, and weights that favour those who could have gone either way."""
        chance = self.propensity.clip(*propensity_bounds(self.treated))
        overlap = chance * (1 - chance)
        return self._plug_in() + self.residual * (self.treated - chance) / overlap, overlap * self.precision

    def _plug_in(self) -> np.ndarray:
        return self.expected[:, 1] - self.expected[:, 0]

    def marginal(self) -> np.ndarray:
        """The expected outcome when the arm is not known."""
        return self.expected[:, 0] + self.propensity * self._plug_in()


def own_arm(treated: np.ndarray, by_arm: np.ndarray) -> np.ndarray:
    return np.where(treated, by_arm[:, 1], by_arm[:, 0])


def smaller_arm(treated: np.ndarray) -> int:
    """The number of people in it."""
    return int(min(treated.sum(), (1 - treated).sum()))


def thin(treated: np.ndarray, most: int, random: np.random.Generator) -> np.ndarray:
    """At most `most` rows. The larger arm is thinned first, since the smaller one sets the precision."""
    smaller, larger = sorted((np.flatnonzero(treated == arm) for arm in (0, 1)), key=len)
    kept = random.permutation(smaller)[: most // 2]
    return np.sort(np.concatenate([kept, random.permutation(larger)[: most - len(kept)]]))


def with_share(propensity: np.ndarray, old: float, new: float) -> np.ndarray:
    """The propensity among people thinned by arm alone, from a treated share of `old` to one of `new`."""
    return special.expit(
        special.logit(propensity.clip(1e-9, 1 - 1e-9)) + special.logit(new) - special.logit(old)
    )


def information(treated: np.ndarray) -> float:
    """One over the variance of a difference between the arms' means, for noise of variance 1."""
    return float(len(treated) * treated.var())
