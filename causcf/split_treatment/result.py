"""`result.json`: every figure of a study. Effects are in the outcome's units."""

from typing import Literal

import pydantic

from causcf_core.statistics.instrumental import Interval
from causcf_core.statistics.jackknife import Estimate

FORMAT_VERSION = 1

Verdict = Literal["confirmed", "contradicted", "inconclusive"]


class Record(pydantic.BaseModel, frozen=True):
    pass


class Placebo(Record, frozen=True):
    effect: float  # the mean over the placebos
    error: float
    spread: float  # the standard deviation of a placebo's effects over people
    real_spread: float


class Confounded(Record, frozen=True):
    strength: float  # relative to the strongest observed confounder
    kept: float  # the share of the top half that stays there
    gain_kept: float  # the share of the top half's advantage that the new top half has
    shift: float  # of the mean effect


class Candidate(Record, frozen=True):
    name: str
    learner: str
    features: str | None  # none for a blend
    eliminated: bool = False
    reasons: list[str] = []
    ensemble_share: float = 0.0
    outcome_error: float | None  # held-out root mean square; none if it models only the effect
    effect_loss: float  # held-out R-loss less a constant effect's: lower is better
    evidence: float  # z-score for those whom it ranks higher gaining more
    placebo: Placebo
    confounding: list[Confounded]

    @property
    def gain_kept(self) -> float:
        return sum(run.gain_kept for run in self.confounding) / len(self.confounding)


class Balance(Record, frozen=True):
    covariate: str
    before: float  # standardised difference between the arms
    after: float  # once weighted


class Overlap(Record, frozen=True):
    model: str
    log_losses: dict[str, float]
    shared_mass: float
    bounds: tuple[float, float]
    clipped_share: float
    effective_untreated: float
    effective_treated: float
    edges: list[float]  # of the histograms of the propensity
    untreated: list[int]
    treated: list[int]
    balance: list[Balance]  # the least balanced first


class Band(Record, frozen=True):
    """A fifth of the people in the logs, by rank."""

    predicted: float
    measured: Estimate  # doubly robust


class Group(Record, frozen=True):
    """Some of the experiment's people."""

    people: int
    compliance: Estimate  # what the intervention adds to the chance of using the proxy
    intervention_effect: Estimate
    proxy_effect: Estimate | None  # two-stage least squares
    f: float
    weak: bool
    interval: list[Interval]  # for the proxy's effect: Anderson-Rubin if weak, else the usual one


class Cut(Record, frozen=True):
    quantile: float
    low: Group | None  # none if too few
    high: Group | None


class Validation(Record, frozen=True):
    verdict: Verdict
    reasons: list[str]
    people: int
    assigned_share: float
    uptake: tuple[float, float]  # without and with the intervention
    wald: Estimate | None  # everyone, with no covariates
    everyone: Group
    cuts: list[Cut] = []
    bands: list[Group | None] = []  # fifths by rank, the lowest first
    intervention_trend: float | None = None  # z-scores for rising with the predicted effect
    proxy_trend: float | None = None
    compliance_trend: float | None = None


class Result(Record, frozen=True):
    format_version: int = FORMAT_VERSION
    ate: float
    ate_low: float
    ate_high: float
    ate_error: float
    naive: float  # the difference of the arms' means
    selected: str | None
    conclusion: str
    validation: Validation | None
    proxy: str
    outcome: str
    people: int
    treated: int
    fitted_on: int
    left_out: dict[str, int]
    evidence: float
    evidence_needed: float
    strongest_confounder: str
    bands: list[Band]  # the lowest first
    candidates: list[Candidate]  # the selected one first
    overlap: Overlap
    warnings: list[str]

    @property
    def summary(self) -> str:
        lines = [
            f"Average effect of {self.proxy} on {self.outcome}: {self.ate:+.4g} "
            f"(95% interval {self.ate_low:+.4g} to {self.ate_high:+.4g}; naive {self.naive:+.4g}).",
            self.conclusion,
        ]
        if self.validation:
            lines.append(" ".join([f"Experiment: {self.validation.verdict}.", *self.validation.reasons]))
        return "\n".join(lines + self.warnings)
