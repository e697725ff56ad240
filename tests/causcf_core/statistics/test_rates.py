import pytest

from causcf_core.records.manifest import Buying
from causcf_core.statistics.rates import rate_difference


def test_hand_worked_example():
    # Sessions of 10 pairs buy 3 and 5, against 0 and 0. About the pooled mean of 2 the squares add to 18,
    # a variance of 4.5 a session, so two means of two sessions differ by sqrt(4.5) / 10 a pair.
    common = {"sessions": 2, "pairs": 20, "pairs_squared": 200}
    buyers = Buying(**common, purchased=8, purchased_squared=34, pairs_by_purchased=80)
    assert rate_difference(buyers, Buying(**common)) == pytest.approx((0.4, 4.5**0.5 / 10))
