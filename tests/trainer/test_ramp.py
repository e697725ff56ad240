from hypothesis import given, settings
from hypothesis import strategies as st

from trainer.ramp import workers_at_once


def test_one_worker_starts_and_those_beyond_eight_join_slowly():
    assert workers_at_once(0, 65_536, 1.0) == workers_at_once(49, 256, 0.1) == 1
    assert workers_at_once(256, 65_536, 1.0) == 5  # 1 + 64 * sqrt(256 / 65536)
    assert workers_at_once(1600, 65_536, 1.0) == 8
    assert workers_at_once(10_240_000, 65_536, 1.0) == 201  # 1 + 16 * sqrt(10240000 / 65536)


@settings(derandomize=True)
@given(st.integers(0, 10**7), st.integers(1, 10**6), st.floats(1e-6, 1e6))
def test_more_steps_smaller_batches_and_lower_rates_never_allow_fewer(steps, pairs, rate):
    allowed = workers_at_once(steps, 2 * pairs, rate)
    for easier in (steps + 99, 2 * pairs, rate), (steps, pairs, rate), (steps, 2 * pairs, rate / 2):
        assert workers_at_once(*easier) >= allowed >= 1
