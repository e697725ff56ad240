"""What `metrics.json` holds. Null means not estimable.

Effects are per pair, in the units of `terms.outcome`, and of the first level above the control unless they
name another. Where controls are sampled, a number of `pairs` is the number that the records stand for.
"""

from datetime import datetime
from typing import Literal

from causcf.evaluation.rdd_result import Discontinuity, Figures
from causcf.evaluation.terms import Terms
from causcf_core.records.manifest import Counts
from causcf_core.statistics.jackknife import Estimate

FORMAT_VERSION = 1

RankingVerdict = Literal["holds", "fails", "unknown"]
Table = Literal["users", "items"]
LevelKind = Literal["value", "band", "other", "missing"]


class Export(Figures, frozen=True):
    model: str
    version: int
    digest: str  # of its card, since version numbers restart when exports are deleted


class LevelEffect(Figures, frozen=True):
    """One level against the control. The estimates are as in `Averages`."""

    level: str
    pairs: int  # that got it
    model_effect: float  # had all served pairs got it
    model: Estimate | None
    naive: Estimate | None
    weighted: Estimate | None


class Averages(Figures, frozen=True):
    """Of the training days or the held-out days. Intervals allow for which users came, not for training."""

    pairs: int
    purchases: int
    model_effect: float  # over all served pairs
    model: Estimate | None  # the same, with its interval
    model_on_treated: Estimate | None = None  # over the pairs that got the treatment
    naive: Estimate | None
    weighted: Estimate | None  # by inverse propensity
    rdd: Estimate | None
    model_at_margin: Estimate | None  # on the discontinuity's slots and weights
    error: Estimate | None  # `model` less `rdd`
    error_at_margin: Estimate | None  # like for like
    absolute_error: float | None  # Equation 15
    clipped_share: float  # of pairs, in `weighted`
    levels: tuple[LevelEffect, ...] = ()  # if there are more than two


class TopN(Figures, frozen=True):
    n: int | None  # null for all that a user was served, as a yardstick
    uplift: Estimate | None
    uplift_snips: Estimate | None
    precision: Estimate | None
    users: int
    skipped_share: float  # of users, from the uplifts: they saw all of their top N or none of it
    unranked_share: float  # of users: served N items or fewer, so the order changed nothing
    clipped_share: float  # of pairs


class CalibrationBin(Figures, frozen=True):
    pairs: int
    predicted: float
    observed: float
    interval: Estimate | None  # of `observed`


class Calibration(Figures, frozen=True):
    """Of each pair's prediction for the level that it got."""

    overall: CalibrationBin
    seen: CalibrationBin | None
    unseen: CalibrationBin | None
    bins: tuple[CalibrationBin, ...]


class Fit(Calibration, frozen=True):
    """Of the chance of a purchase. The export has none for higher levels if the outcome is an amount."""

    log_loss: float
    constant_log_loss: float  # of the overall purchase rate


class Quantile(Figures, frozen=True):
    pairs: int
    predicted: float  # where the effect is measured, if it could be
    measured: Estimate | None


class RankingTest(Figures, frozen=True):
    verdict: RankingVerdict
    summary: str
    quantiles: tuple[Quantile, ...] = ()  # lowest predicted effect first
    slope: Estimate | None = None  # of measured against predicted effects: 1 if the differences are right


class ModelMetrics(Figures, frozen=True):
    """All that depends on the model alone. Without held-out days only `within_sample` has figures."""

    within_sample: Averages | None
    out_of_sample: Averages | None
    top_n: tuple[TopN, ...]
    fit: Fit | None
    amount_fit: Calibration | None = None  # if the outcome is a quantity or an amount
    ranking: RankingTest
    caveat: str | None = None  # why the training days cannot back the effects; then no item is supported


class Overlap(Figures, frozen=True):
    items: int  # served on any day
    never_treated: int  # on the training days
    always_treated: int
    new: int  # served on held-out days only
    supported: int
    supported_share: float  # of the pairs of all days
    seen_elsewhere_share: float | None  # of unseen pairs


class Segment(Figures, frozen=True):
    label: str
    kind: LevelKind
    pairs: int
    predicted: float
    naive: float | None
    measured: Estimate | None


class Breakdown(Figures, frozen=True):
    """Effects by one column, over all days."""

    table: Table
    column: str
    spread: float  # standard deviation, over pairs, of their segments' predicted effects
    segments: tuple[Segment, ...]


class ItemComparison(Figures, frozen=True):
    item_id: str
    pairs: int
    naive: float
    naive_error: float
    predicted: float
    measured: float | None  # by the discontinuity, shrunk towards the overall effect
    unshrunk: float | None

    @property
    def causal(self) -> float:
        return self.predicted if self.measured is None else self.measured


class Advantage(Figures, frozen=True):
    item_id: str
    in_group: float  # mean predicted effects
    in_rest: float

    @property
    def gain(self) -> float:
        return self.in_group - self.in_rest


class GroupAdvantages(Figures, frozen=True):
    column: str
    label: str
    kind: LevelKind
    items: tuple[Advantage, ...]  # largest difference first

    @property
    def largest_gain(self) -> float:
        return self.items[0].gain if self.items else 0.0


class Metrics(ModelMetrics, frozen=True):
    format_version: int = FORMAT_VERSION
    summary: str
    naive_effect: float | None  # over all days, like `rdd`
    model_effect: float  # on the held-out days, or on the training days if there are none
    export: Export
    records_fingerprint: str

    counts: Counts
    has_positions: bool
    test_from: datetime
    window_seconds: float
    item_level: str | None
    terms: Terms = Terms()
    history_days: int | None = None

    overlap: Overlap
    breakdowns: tuple[Breakdown, ...]  # largest spread first
    advantages: tuple[GroupAdvantages, ...]
    most_overstated: tuple[ItemComparison, ...]
    items: tuple[ItemComparison, ...]  # most served first
    rdd: Discontinuity

    @property
    def pairs(self) -> int:
        """Of all days."""
        return sum(period.pairs for period in (self.within_sample, self.out_of_sample) if period)
