"""What `rdd.json` holds. Effects and rates are per pair, in `outcome`'s units; null if not estimable."""

import math
from typing import Literal

import pydantic

from causcf_core.records.manifest import Outcome
from causcf_core.statistics.jackknife import Estimate

Verdict = Literal["trusted", "suspect", "underpowered"]
Status = Literal["passed", "failed", "weak"]


class Figures(pydantic.BaseModel, frozen=True, allow_inf_nan=False):
    pass


def finite(value: float) -> float | None:
    return float(value) if math.isfinite(value) else None


class Check(Figures, frozen=True):
    name: str
    status: Status  # "weak" when it could not have failed on a fault as large as the effect
    message: str
    gap: float | None = None  # zero for sound logs
    error: float | None = None
    detectable: float | None = None  # the gap that would fail it four times in five


class JumpPoint(Figures, frozen=True):
    lag: int  # 0 is the last seen row, 1 the first unseen
    pairs: int
    rate: float
    baseline: float  # the rate expected had the pairs not been seen
    excess: Estimate | None


class PositionEffect(Figures, frozen=True):
    position: int  # of the first unseen slot: users left just before it
    sessions: int
    weight: float
    effect: Estimate | None
    paper_effect: float | None


class Balance(Figures, frozen=True):
    """Equation 14 between users who only just saw a slot and users who only just missed it."""

    position: int  # the last seen
    difference: float
    by_chance: float  # what samples of this size give with no imbalance


class ItemEffect(Figures, frozen=True):
    item_id: str
    seen: int
    unseen: int
    naive_effect: float | None
    effect: float | None  # shrunk towards the overall effect
    low: float | None
    high: float | None
    unshrunk_effect: float | None
    paper_effect: float | Literal["not estimable"]  # Algorithm 1


class Discontinuity(Figures, frozen=True):
    effect: float | None = None
    low: float | None = None
    high: float | None = None
    error: float | None = None
    paper_effect: float | None = None
    verdict: Verdict = "underpowered"
    summary: str
    checks: tuple[Check, ...] = ()
    detectable_effect: float | None = None
    suggested_leave_offset: int | None = None

    outcome: Outcome = "purchase"  # the unit of all but `checks`, which always look at chances of a purchase
    purchase_effect: Estimate | None = None  # on that chance, if the outcome is another
    naive_effect: float | None = None
    unseen_rate: float | None = None  # at the margin: what `effect` adds to
    paper: Estimate | None = None
    fixed_effects: Estimate | None = None
    found_gap: Estimate | None = None  # fixed effects less the default: leaving because of a find
    seen_elsewhere_share: float | None = None  # of unseen pairs
    ran_out_share: float | None = None  # of sessions; their baseline is extrapolated

    jump: tuple[JumpPoint, ...] = ()
    positions: tuple[PositionEffect, ...] = ()
    balance: tuple[Balance, ...] = ()  # all items
    item_balance: dict[str, tuple[Balance, ...]] = {}  # the most served items, as in the paper's Figure 4
    items: tuple[ItemEffect, ...] = ()  # most served first
