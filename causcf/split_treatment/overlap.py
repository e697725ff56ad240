"""Whether people who used the proxy resemble those who did not, and how well weighting evens them out."""

import numpy as np
from scipy import special

from causcf.evaluation.wording import percent
from causcf.split_treatment.encoding import Encoder
from causcf.split_treatment.propensity import Propensity
from causcf.split_treatment.result import Balance, Overlap
from causcf_core.errors import InputError
from causcf_core.statistics import doubly_robust

_LEAST_SHARED_MASS = 0.08
_BALANCE_ROWS = 15
_BINS = 30


def _differences(x: np.ndarray, treated: np.ndarray, weights: np.ndarray) -> np.ndarray:
    contrast = weights * np.where(treated, 1 / (weights @ treated), -1 / (weights @ (1 - treated)))
    spread = np.sqrt((x[treated == 0].var(axis=0) + x[treated == 1].var(axis=0)) / 2)
    return contrast.astype(np.float32) @ x / (spread + 1e-6)


def require_overlap(
    x: np.ndarray, treated: np.ndarray, propensity: np.ndarray, encoder: Encoder, source: str, proxy: str
) -> None:
    if (mass := doubly_robust.shared_mass(treated, propensity)) < _LEAST_SHARED_MASS:
        gaps = np.abs(_differences(x, treated, np.ones(len(x))))
        # A rule such as "the youngest and the oldest" moves no mean, and the largest gap is then chance.
        culprit = f", and differ most in {encoder.terms[gaps.argmax()].label!r}" if gaps.max() > 0.8 else ""
        raise InputError(
            f"{source}: there is no overlap. The covariates all but decide {proxy!r}: its users and the "
            f"others have only {percent(mass)} in common{culprit}. Remove any covariate that was "
            "measured after the proxy or that records it, or keep only people who could have gone either way."
        )


def balance(x: np.ndarray, treated: np.ndarray, propensity: np.ndarray, encoder: Encoder) -> list[Balance]:
    before = _differences(x, treated, np.ones(len(x)))
    after = _differences(x, treated, doubly_robust.stabilised_weights(treated, propensity))
    rows: dict[str, Balance] = {}
    for column in np.argsort(-np.maximum(np.abs(before), np.abs(after))):
        label = encoder.terms[column].label
        rows.setdefault(label, Balance(covariate=label, before=before[column], after=after[column]))
    return list(rows.values())[:_BALANCE_ROWS]


def describe_overlap(
    treated: np.ndarray, chance: np.ndarray, fitted: Propensity, rows: list[Balance]
) -> Overlap:
    low, high = doubly_robust.propensity_bounds(treated)
    weights = doubly_robust.stabilised_weights(treated, chance)
    odds = special.logit(chance.clip(1e-5, 1 - 1e-5))
    first, last = np.quantile(odds, [0.0005, 0.9999])
    edges = np.linspace(first - 0.2, last + 0.2, _BINS + 1)
    untreated, used = (
        np.histogram(odds[treated == arm].clip(first, last), edges)[0].tolist() for arm in (0, 1)
    )
    return Overlap(
        model=fitted.name,
        log_losses=fitted.log_losses,
        shared_mass=doubly_robust.shared_mass(treated, chance),
        bounds=(low, high),
        clipped_share=np.mean((chance < low) | (chance > high)),
        effective_untreated=doubly_robust.effective_size(weights[treated == 0]),
        effective_treated=doubly_robust.effective_size(weights[treated == 1]),
        edges=special.expit(edges).tolist(),
        untreated=untreated,
        treated=used,
        balance=rows,
    )


def warnings(overlap: Overlap) -> list[str]:
    if overlap.clipped_share < 0.05:
        return []
    return [
        f"{percent(overlap.clipped_share)} of people almost never, or almost always, use the proxy. "
        "Their effects are extrapolated from other people's."
    ]
