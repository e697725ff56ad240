"""Instrumental variables: what a randomised nudge Z says about a treatment A that people choose.

Errors are heteroskedasticity-robust (HC0). With no controls, two-stage least squares is the Wald ratio.
"""

import math
from dataclasses import dataclass

import numpy as np

from causcf_core.statistics.jackknife import Estimate

Z95 = 1.959963984540054
Interval = tuple[float | None, float | None]  # `None` is an end at infinity


def normal_estimate(value: float, error: float) -> Estimate:
    return Estimate(float(value), float(error), float(value - Z95 * error), float(value + Z95 * error))


@dataclass(frozen=True)
class ReducedForm:
    """The regressions of the outcome and of the treatment on k instruments."""

    slopes: np.ndarray  # [outcome then treatment, k]
    covariance: np.ndarray  # [2, k, 2, k]

    def on_outcome(self, instrument: int = 0) -> Estimate:
        return self._estimate(0, instrument)

    def on_treatment(self, instrument: int = 0) -> Estimate:
        return self._estimate(1, instrument)

    def _estimate(self, target: int, instrument: int) -> Estimate:
        variance = self.covariance[target, instrument, target, instrument]
        return normal_estimate(self.slopes[target, instrument], math.sqrt(variance))


def reduced_form(
    instruments: np.ndarray, treatment: np.ndarray, outcome: np.ndarray, controls: np.ndarray | None = None
) -> ReducedForm:
    """`instruments` is [people] or [people, k]. A constant is always among the controls."""
    columns = np.column_stack([outcome, treatment, instruments]).astype(np.float64)
    columns -= columns.mean(axis=0)
    if controls is not None and controls.shape[1]:
        centred = controls - controls.mean(axis=0, dtype=np.float64)
        gram = centred.T @ centred
        size = np.where(np.ptp(controls, axis=0) > 0, np.sqrt(np.diag(gram)), np.inf)
        inverse = np.linalg.pinv(gram / size / size[:, None], 1e-10, hermitian=True) / size / size[:, None]
        columns -= centred @ (inverse @ (centred.T @ columns))
    targets, nudges = columns[:, :2], columns[:, 2:]
    leverage = nudges @ np.linalg.pinv(nudges.T @ nudges, hermitian=True)
    slopes = targets.T @ leverage
    influence = ((targets - nudges @ slopes.T)[:, :, None] * leverage[:, None, :]).reshape(len(columns), -1)
    return ReducedForm(slopes, (influence.T @ influence).reshape(slopes.shape * 2))


def first_stage_f(form: ReducedForm) -> float:
    """Of the first instrument. Under 10 it is weak, and the usual interval misleads."""
    uptake = form.on_treatment()
    return min(uptake.value**2 / max(uptake.error**2, 1e-30), 1e12)


def two_stage(form: ReducedForm) -> Estimate | None:
    """The effect of the treatment on those whom one instrument moves; nothing if it moves nobody."""
    reach, uptake = form.slopes[:, 0]
    if abs(uptake) < 1e-12:
        return None
    gradient = np.array([1, -reach / uptake]) / uptake
    return normal_estimate(
        reach / uptake, math.sqrt(max(gradient @ form.covariance[:, 0, :, 0] @ gradient, 0))
    )


def anderson_rubin(form: ReducedForm) -> list[Interval]:
    """The effects `b` for which Z has no significant effect on `Y - bA`: right however weak Z is.

    That is one interval, two rays, or the whole line.
    """
    quadratic = np.outer(form.slopes[:, 0], form.slopes[:, 0]) - Z95**2 * form.covariance[:, 0, :, 0]
    constant, half, square = float(quadratic[0, 0]), float(quadratic[0, 1]), float(quadratic[1, 1])
    discriminant = half**2 - square * constant
    if square < 1e-24 and (discriminant <= 0 or square > -1e-24):
        return [(None, None)]
    low, high = sorted((half + sign * math.sqrt(max(discriminant, 0))) / square for sign in (-1, 1))
    return [(low, high)] if square > 0 else [(None, low), (high, None)]


def effect_trend(form: ReducedForm) -> float:
    """A z-score for the treatment's effect rising with a centred score, from instruments Z and Z x score.

    Its square is the least Anderson-Rubin statistic of any constant effect, so a weak Z cannot inflate it.
    """
    spread = np.sqrt(np.einsum("akak->a", form.covariance) + (form.slopes**2).sum(axis=1)) + 1e-30
    angles = np.linspace(0, np.pi, 20_000, endpoint=False)
    mixes = np.column_stack([np.cos(angles), np.sin(angles)]) / spread
    moments = mixes @ form.slopes
    covariances = np.einsum("ga,akbl,gb->gkl", mixes, form.covariance, mixes) + 1e-12 * np.eye(2)
    least = np.einsum("gk,gk->g", moments, np.linalg.solve(covariances, moments[..., None])[..., 0]).min()
    (reach, reach_slope), (uptake, uptake_slope) = form.slopes
    return math.copysign(math.sqrt(max(least, 0)), reach_slope * uptake - reach * uptake_slope)
