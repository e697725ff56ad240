"""Numbers as people read them. A missing one is a dash, never NaN."""

import math

MISSING = "\N{EN DASH}"
MINUS = "\N{MINUS SIGN}"


def points(probability: float | None, signed: bool = True) -> str:
    """Percentage points."""
    return amount(None if probability is None else 100 * probability, signed, most_decimals=5)


def amount(value: float | None, signed: bool = True, most_decimals: int = 7) -> str:
    """Two decimals, or more for the tiny rates of a large catalogue."""
    if value is None:
        return MISSING
    size = abs(value)
    if size < 10**-most_decimals / 2:
        return "0"
    decimals = min(max(2, 1 - math.floor(math.log10(size * 1.005))), most_decimals)
    return f"{MINUS if value < 0 else '+' * signed}{size:,.{decimals}f}"


def decimal(number: float) -> str:
    return f"{number:z.2f}".replace("-", MINUS)


def percent(share: float | None) -> str:
    """Never rounded to 0% or 100% unless it is so."""
    if share is None:
        return MISSING
    if share in (0, 1):
        return f"{share:.0%}"
    return f"{points(share, signed=False)}%" if share < 0.1 else f"{min(share, 0.999):.1%}"


def duration(seconds: float) -> str:
    for name, length, least in ("day", 86_400, 2), ("hour", 3600, 1), ("minute", 60, 1):
        if seconds >= least * length:
            return f"{seconds / length:.3g} {name}{'s' * (seconds != length)}"
    return f"{seconds:g} seconds"
