import numpy as np
import pyarrow as pa
from hypothesis import given, settings
from hypothesis import strategies as st

from pipelines.arrays import distinct_rows, hash_ids
from pipelines.events import Events, Pairs
from pipelines.scratch import Scratch
from pipelines.spill import Buckets, gather


@settings(derandomize=True, deadline=None)
@given(st.lists(st.tuples(*[st.integers(0, 3) | st.sampled_from([2**20, 2**40])] * 3)))
def test_distinct_rows_whether_or_not_they_pack_into_one_integer(rows):
    columns = np.array(rows, np.int64).reshape(-1, 3).T
    assert list(zip(*distinct_rows(*columns), strict=True)) == sorted(set(rows))


def test_the_hash_that_chooses_validation_sessions_never_changes():
    ids = pa.array(["7", "用户", "7"])
    assert (
        hash_ids(ids).tolist()
        == hash_ids(ids.dictionary_encode()).tolist()
        == [639464881952108352, 6278699861530375338, 639464881952108352]
    )


def test_a_retried_scatter_repeats_itself_and_keeps_to_its_fan_out(tmp_path):
    buckets = Buckets(Scratch(str(tmp_path)), count=1000, fan_out=16)
    rows = pa.table({"user_id": [str(number) for number in range(5000)]})
    slices = buckets.scatter(rows, "users", "user_id", "task")
    assert buckets.scatter(rows, "users", "user_id", "task") == slices
    assert 1 < len(slices) <= 16
    assert gather([piece for _, piece in slices], "users").sort_by("user_id") == rows.sort_by("user_id")


MOMENT = st.tuples(st.integers(0, 2), st.integers(0, 6), st.integers(0, 2))  # user, time, unit


@settings(derandomize=True, deadline=None)
@given(st.lists(MOMENT), st.lists(MOMENT, min_size=1), st.integers(-3, 0), st.integers(0, 3))
def test_events_match_the_pairs_whose_span_holds_one(events, pairs, start, end):
    events, pairs = sorted(events), sorted(pairs)
    user, time, unit = np.array(pairs).T
    index = Events(*np.array(events, np.int64).reshape(-1, 3).T, users=3, units=3)
    assert index.match(Pairs(user, time, np.ones_like(user), unit), start, end).tolist() == [
        any((who, at, what) in events for at in range(when + start, when + end)) for who, when, what in pairs
    ]
