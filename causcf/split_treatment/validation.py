"""Checks a ranking against an experiment on the intervention itself, with the assignment as an instrument."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from causcf.split_treatment.crossfit import in_parallel
from causcf.split_treatment.result import Cut, Group, Validation, Verdict
from causcf.split_treatment.sample import smaller_arm
from causcf_core.statistics import instrumental
from causcf_core.statistics.instrumental import Z95

WEAK_F = 10
QUANTILES = tuple(tenth / 10 for tenth in range(1, 10))
_BANDS = 5
_LEAST_IN_ARM = 15
_PEOPLE_A_CONTROL = 40
_NOT_RANDOM = (
    "The assignment depends on {!r}, so the groups cannot be compared. Keep only people who all had the same "
    "chance of the intervention, and covariates from before it."
)


@dataclass(frozen=True)
class Trial:
    assigned: np.ndarray
    treated: np.ndarray
    outcome: np.ndarray
    controls: np.ndarray  # the most useful first

    def group(self, rows: np.ndarray) -> Group | None:
        assigned = self.assigned[rows]
        if smaller_arm(assigned) < _LEAST_IN_ARM:
            return None
        controls = self.controls[rows, : self._room(assigned)]
        form = instrumental.reduced_form(assigned, self.treated[rows], self.outcome[rows], controls)
        effect, f = instrumental.two_stage(form), instrumental.first_stage_f(form)
        return Group(
            people=len(assigned),
            compliance=form.on_treatment(),
            intervention_effect=form.on_outcome(),
            proxy_effect=effect,
            f=f,
            weak=f < WEAK_F,
            interval=[(effect.low, effect.high)]
            if effect and f >= WEAK_F
            else instrumental.anderson_rubin(form),
        )

    def trends(self, standing: np.ndarray) -> tuple[float, float, float]:
        """z-scores for a rise with rank: in the intervention's effect, in the proxy's, and in compliance."""
        nudge, centred = self.assigned - self.assigned.mean(), standing - standing.mean()
        controls = np.column_stack([centred.astype(np.float32), self.controls[:, : self._room(nudge)]])
        form = instrumental.reduced_form(
            np.column_stack([nudge, nudge * centred]), self.treated, self.outcome, controls
        )
        reach, uptake = form.on_outcome(1), form.on_treatment(1)
        return (
            reach.value / (reach.error + 1e-12),
            instrumental.effect_trend(form),
            uptake.value / (uptake.error + 1e-12),
        )

    @staticmethod
    def _room(rows: np.ndarray) -> int:
        return len(rows) // _PEOPLE_A_CONTROL


def side_counts(x: np.ndarray, assigned: np.ndarray, treated: np.ndarray) -> np.ndarray:
    """[assigned, treated, below then above the mean, column]: people. Blocks of people add."""
    cells = np.equal.outer(np.arange(4), 2 * assigned + treated).astype(np.float32)
    above = (cells @ (x > 0)).astype(np.float64)
    return np.stack([cells.sum(axis=1)[:, None] - above, above], axis=1).reshape(2, 2, 2, -1)


def _gaps(counts: np.ndarray) -> np.ndarray:
    """z-scores for the second group's rate being above the first's, from [group, no then yes, ...]."""
    people = counts.sum(axis=1)
    rates, pooled = (
        counts[:, 1] / np.maximum(people, 1),
        counts[:, 1].sum(axis=0) / np.maximum(people.sum(axis=0), 1),
    )
    error = np.sqrt(pooled * (1 - pooled) * (1 / np.maximum(people, 1)).sum(axis=0)) + 1e-12
    return np.where(people.min(axis=0) >= _LEAST_IN_ARM, (rates[1] - rates[0]) / error, 0)


def unrandomised(counts: np.ndarray, labels: list[str]) -> str | None:
    """A covariate on which the assignment surely depends."""
    scores = np.abs(_gaps(counts.sum(axis=1)))
    return labels[scores.argmax()] if scores.max() > -special.ndtri(0.0005 / scores.size) else None


def defiant_group(counts: np.ndarray, labels: list[str]) -> str | None:
    """A side of a covariate on which the intervention surely lowers use of the proxy."""
    scores = _gaps(counts)
    side, column = np.unravel_index(scores.argmin(), scores.shape)
    if scores.min() > special.ndtri(0.01 / scores.size):
        return None
    return f"people {'above' if side else 'below'} the average of {labels[column]!r}"


def validate(
    trial: Trial, effects: np.ndarray | None, defiant: str | None = None, uneven: str | None = None
) -> Validation:
    """`effects` are predicted without the experiment. With none, only its averages are measured."""
    everyone = trial.group(np.arange(len(trial.assigned)))
    assert everyone
    without, with_ = (float(trial.treated[trial.assigned == arm].mean()) for arm in (0, 1))
    doubts = [_NOT_RANDOM.format(uneven)] if uneven else []
    base = Validation(
        verdict="inconclusive",
        reasons=["There is no ranking to check.", *doubts],
        people=everyone.people,
        assigned_share=trial.assigned.mean(),
        uptake=(without, with_),
        wald=instrumental.two_stage(instrumental.reduced_form(trial.assigned, trial.treated, trial.outcome)),
        everyone=everyone,
    )
    if effects is None:
        return base

    # Ties stay together, so that the order of the file decides nothing.
    ordered = np.sort(effects)
    standing = (np.searchsorted(ordered, effects, "left") + np.searchsorted(ordered, effects, "right")) / (
        2 * len(effects)
    )

    def between(ends: tuple[float, float]) -> Group | None:
        return trial.group(np.flatnonzero((standing >= ends[0]) & (standing < ends[1])))

    lows, highs = (
        in_parallel(between, [(0, q) for q in QUANTILES]),
        in_parallel(between, [(q, 1) for q in QUANTILES]),
    )
    bands = in_parallel(between, [(band / _BANDS, (band + 1) / _BANDS) for band in range(_BANDS)])
    reach, proxy, compliance = trial.trends(standing)
    if any(
        band and band.compliance.value < special.ndtri(0.01 / _BANDS) * band.compliance.error - 1e-9
        for band in bands
    ):
        defiant = defiant or "a fifth of the ranking"
    verdict, reason = _verdict(everyone, defiant, _is_top_beaten(bands), reach, proxy)
    reasons = [reason, *(["Compliance falls as the predicted effect rises."] if compliance < -Z95 else [])]
    if doubts:
        verdict, reasons = "inconclusive", doubts
    cuts = [Cut(quantile=q, low=low, high=high) for q, low, high in zip(QUANTILES, lows, highs, strict=True)]
    trends = {"intervention_trend": reach, "proxy_trend": proxy, "compliance_trend": compliance}
    return base.model_copy(
        update={"verdict": verdict, "reasons": reasons, "cuts": cuts, "bands": bands} | trends
    )


def _is_top_beaten(bands: list[Group | None]) -> bool:
    """A rising trend can hide a fall at the top, which is where the intervention would be aimed."""
    *others, top = (band.intervention_effect if band else None for band in bands)
    margin = -special.ndtri(0.025 / len(others))
    return any(
        top and other and other.value - top.value > margin * np.hypot(other.error, top.error)
        for other in others
    )


def _verdict(
    everyone: Group, defiant: str | None, is_top_beaten: bool, reach: float, proxy: float
) -> tuple[Verdict, str]:
    """From tests of a trend over everyone: the cuts share people, so their gaps are not separate evidence."""
    if everyone.compliance.high < -1e-9 or defiant:
        who = "" if everyone.compliance.high < 0 else f" among {defiant}"
        return "contradicted", f"Compliance is negative: the intervention lowers use of the proxy{who}."
    if reach < -Z95:
        return "contradicted", "The intervention does less for those who rank higher."
    if proxy < -Z95 and reach < Z95:
        return "contradicted", "The proxy does less for those who rank higher."
    if everyone.compliance.low <= 1e-9:
        return "inconclusive", "The intervention did not measurably raise use of the proxy."
    if is_top_beaten:
        return "inconclusive", "The intervention does less for the top fifth than for a lower one."
    if reach > Z95 and proxy > Z95:
        return "confirmed", "Both the intervention and the proxy do more for those who rank higher."
    if reach > Z95:
        return (
            "inconclusive",
            "The intervention does more for higher ranks, perhaps just by moving more of them.",
        )
    if proxy > Z95:
        return "inconclusive", "The proxy does more for higher ranks, but the intervention was not shown to."
    return "inconclusive", "The difference between high and low ranks is within the experiment's noise."
