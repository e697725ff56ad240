"""Compares purchases per pair between two sets of sessions."""

from causcf_core.records.manifest import Buying


def rate_difference(first: Buying, second: Buying) -> tuple[float, float]:
    """The first rate less the second, and its standard error if both sets buy alike.

    The variance is pooled over sessions, since one set may be too small to have its own.
    """
    pairs = first.pairs + second.pairs
    rate = (first.purchased + second.purchased) / pairs
    squares = sum(
        sums.purchased_squared - 2 * rate * sums.pairs_by_purchased + rate**2 * sums.pairs_squared
        for sums in (first, second)
    )
    variance = max(squares, 0) / pairs * (1 / first.pairs + 1 / second.pairs)
    return first.purchased / first.pairs - second.purchased / second.pairs, variance**0.5
