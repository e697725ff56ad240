"""The checks behind the verdict.

A check fails when its gap is both beyond chance and large enough to matter: with enough logs, every
approximation is beyond chance. The four that can fail share a 5% rate of false alarms.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from causcf.evaluation.rdd_result import Check, Status, Verdict
from causcf.evaluation.rdd_window import LAGS, Profile
from causcf_core.margin.sums import MarginSums
from causcf_core.records.manifest import Buying
from causcf_core.statistics.jackknife import Estimate, critical_value, summarize
from causcf_core.statistics.margin import measurable_mood
from causcf_core.statistics.rates import rate_difference
from causcf_core.statistics.weights import ratio

MAX_OFFSET = 4
_TRUSTED_PURCHASES = 500
_FALSE_ALARMS = 0.05 / 4
_MATERIAL_SHARE = 0.2  # of the effect
_NEGLIGIBLE_LIFT = 0.05  # of the purchase rate
_MATERIAL_RATE_SHIFT = 0.005  # of the purchase rate, from leaving out sessions


@dataclass(frozen=True)
class _Test:
    gap: float
    error: float
    tail: float  # chance of a false alarm on each side that is tested
    material: float
    one_sided: bool = False

    @property
    def strength(self) -> float:
        """Above 1 when the test fails."""
        size = self.gap if self.one_sided else abs(self.gap)
        return size / max(critical_value(self.tail) * self.error, self.material, 1e-12)


@dataclass(frozen=True)
class Yardstick:
    """The sizes of fault that matter."""

    size: float  # every check must be able to find this much
    material: float  # and lets anything smaller than this pass

    @classmethod
    def of(cls, effect: Estimate, seen_rate: float) -> Self:
        # One error is taken off, or small logs would be trusted just when luck inflates their estimate.
        # The floor lets a precise zero be trusted.
        negligible = _NEGLIGIBLE_LIFT * seen_rate
        size = max(abs(effect.value) - effect.error, negligible)
        # The cap stops a fault from excusing itself by blowing up the estimate.
        return cls(size, min(_MATERIAL_SHARE * size, negligible))


def detectable(error: float, tail: float = 0.025) -> float:
    """The gap that a test finds four times in five."""
    return (critical_value(tail) + critical_value(0.2)) * error


def verdict(checks: list[Check], estimate: Estimate, yardstick: Yardstick) -> Verdict:
    statuses = {check.status for check in checks}
    if "failed" in statuses:
        return "suspect"
    return "underpowered" if "weak" in statuses or detectable(estimate.error) > yardstick.size else "trusted"


def check_placebo_cutoffs(profile: Profile, yardstick: Yardstick) -> Check:
    """Only past the leave position: before it, exits that follow a find make jumps in sound logs."""
    return _judge(
        "placebo_cutoffs",
        _placebo_tests(profile, yardstick),
        yardstick,
        passed="Purchases do not jump at cutoffs past the leave position.",
        failed="Purchases also jump past the leave position, where nothing should have been seen.",
    )


def check_earlier_purchases(sums: MarginSums, yardstick: Yardstick) -> Check:
    name, margin = "earlier_purchases", sums.fit()
    if margin is None:
        message = "Served items were too seldom bought before the session for that to explain a jump."
        return Check(name=name, status="passed", message=message)
    return _judge(
        name,
        [_test(margin.effect, _FALSE_ALARMS / 2, yardstick.material)],
        yardstick,
        passed="Purchases made before the session do not jump at the leave position.",
        failed="Purchases made before the session jump too, which seeing an item cannot have caused.",
    )


def check_leave_position(
    profile: Profile, yardstick: Yardstick, applied_offset: int
) -> tuple[Check, int | None]:
    """The check, and the `leave_offset` to try if it fails.

    Late logs leave the last "seen" row short of the effect, and early logs give the first "unseen" row a part
    of it. Exits that follow a find only add to the last seen row, so they set off neither test.
    """
    shortfall = profile.least_last_seen_excess - profile.excess(0, 0)
    # A late log moves the estimate far less than it moves this gap, so it has a wider margin.
    late = _test(shortfall, 0.75 * _FALSE_ALARMS, 2 * yardstick.material, one_sided=True)
    early = [
        _test(profile.excess(1, 1), 0.25 * _FALSE_ALARMS, yardstick.material, one_sided=True),
        *_placebo_tests(profile, yardstick, one_sided=True),
    ]
    is_late = bool(late and all(late.strength > test.strength for test in early if test))
    offsets = range(1, MAX_OFFSET + 1)
    if is_late:
        offset = -max(offsets, key=lambda rows: _step_at(profile, -rows))
    else:
        offset = max(offsets, key=lambda rows: np.nan_to_num(_drop_at(profile, rows)[0], nan=-np.inf))
    suggestion = applied_offset + round(offset * profile.row_spacing)
    check = _judge(
        "leave_position",
        [late, *early],
        yardstick,
        passed="The jump is at the logged leave position.",
        failed=f"Leave positions look {'late' if is_late else 'early'} by about {abs(offset)}: the jump is "
        "not where the logs put it. Log the last visible position, or try "
        f"`leave_offset = {suggestion}` in [logs].",
    )
    return check, suggestion if check.status == "failed" else None


def check_lost_leave_rows(kept: Buying, lost: Buying, yardstick: Yardstick) -> Check:
    name = "lost_leave_rows"
    if not (lost.pairs and kept.pairs):
        return Check(name=name, status="passed", message="Every session has a leave row.")
    # The gap is how far leaving those sessions out moves the purchase rate, so a handful cannot fail it.
    share = lost.pairs / (lost.pairs + kept.pairs)
    difference, error = rate_difference(lost, kept)
    rate = kept.purchased / kept.pairs
    sessions = f"Sessions without a leave row ({lost.sessions / (lost.sessions + kept.sessions):.1%})"
    return _judge(
        name,
        [_Test(share * difference, share * error, _FALSE_ALARMS / 2, _MATERIAL_RATE_SHIFT * rate)],
        yardstick,
        passed=f"{sessions} buy like the rest.",
        failed=f"{sessions} buy {rate + difference:.2%} of what they are served, against {rate:.2%} for the "
        "rest, so leaving them out biases the effect. Find out why their rows are lost.",
    )


def check_sample_size(sums: MarginSums) -> Check:
    """With few purchases behind the baseline, an estimate that is too high also has too small an error."""
    purchases = measurable_mood(sums.bought[0].sum(axis=0)) / sums.unit
    return Check(
        name="sample_size",
        status="passed" if purchases >= _TRUSTED_PURCHASES else "weak",
        message=f"The baseline rests on {'the worth of ' * (sums.unit != 1)}{purchases:,.0f} purchases, and "
        f"needs {_TRUSTED_PURCHASES}.",
    )


def _placebo_tests(profile: Profile, yardstick: Yardstick, one_sided: bool = False) -> list[_Test | None]:
    tail, cutoffs = _FALSE_ALARMS / MAX_OFFSET / 2, range(1, MAX_OFFSET + 1)
    return [_test(_drop_at(profile, cutoff), tail, yardstick.material, one_sided) for cutoff in cutoffs]


def _drop_at(profile: Profile, cutoff: int) -> np.ndarray:
    """Between the unseen rows on either side. The baseline can absorb a smooth fault, but not a drop."""
    return profile.excess(max(cutoff - 1, 1), cutoff) - profile.excess(cutoff + 1, cutoff + 2)


def _test(replicates: np.ndarray, tail: float, material: float, one_sided: bool = False) -> _Test | None:
    gap = summarize(replicates)
    return _Test(gap.value, gap.error, tail, material, one_sided) if gap else None


def _judge(name: str, tests: list[_Test | None], yardstick: Yardstick, passed: str, failed: str) -> Check:
    usable = [test for test in tests if test]
    if not usable:
        return Check(name=name, status="weak", message="Too few slots lie near the leave positions to tell.")
    worst = max(usable, key=lambda test: test.strength)
    reach = max(detectable(test.error, test.tail) for test in usable)
    status: Status = "failed" if worst.strength > 1 else "weak" if reach > yardstick.size else "passed"
    weak = f"Too little data: it would only find a gap of {100 * reach:.2g} points."
    message = {"passed": passed, "failed": failed, "weak": weak}[status]
    return Check(
        name=name, status=status, message=message, gap=worst.gap, error=worst.error, detectable=reach
    )


def _step_at(profile: Profile, offset: int) -> float:
    """How well a drop just after this lag explains the profile: a multiple of its t statistic."""
    pairs, excess = profile.pairs[0], profile.bought[0] - profile.expected[0]
    before = offset >= LAGS
    centred = before - ratio(pairs @ before, pairs.sum(), 0)
    return float(ratio(centred @ excess, np.sqrt(centred**2 @ pairs), -np.inf))
