"""`report.html` for a Split-Treatment study. It is drawn from `Result` alone."""

import math

from causcf.evaluation.wording import MINUS, MISSING
from causcf.report import page, split_charts
from causcf.split_treatment.result import Result
from causcf.split_treatment.selection import FIRM_EVIDENCE
from causcf.split_treatment.validation import WEAK_F
from causcf_core.statistics.instrumental import Interval


def amount(value: float | None, signed: bool = True) -> str:
    """Three significant digits, since an outcome may be a probability or a year's earnings."""
    if value is None:
        return MISSING
    size = abs(value)
    if size < 1e-12:
        return "0"
    digits = f"{size:,.{max(0, 2 - math.floor(math.log10(size)))}f}" if 1e-5 <= size < 1e12 else f"{size:.1e}"
    return (MINUS if value < 0 else "+" * signed) + digits


def interval(pieces: list[Interval]) -> str:
    def words(low: float | None, high: float | None) -> str:
        if low is None:
            return "any value" if high is None else f"below {amount(high)}"
        return f"above {amount(low)}" if high is None else f"{amount(low)} to {amount(high)}"

    return ", or ".join(words(*piece) for piece in pieces)


def split_report(result: Result) -> str:
    return page.render(
        "split.html",
        result=result,
        charts=split_charts,
        amount=amount,
        interval=interval,
        weak_f=WEAK_F,
        firm_evidence=FIRM_EVIDENCE,
    )
