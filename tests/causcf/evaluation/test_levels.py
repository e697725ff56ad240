import pyarrow as pa

from causcf.evaluation.levels import Levels
from causcf_core.records.manifest import Features, NumberFeature
from tests.causcf.evaluation.stand_ins import features_of


def members(values, kind, features=None):
    table = pa.table({"x": pa.array(values, kind)})
    levels = Levels.choose(features or features_of(table), table)
    rows = levels.membership(table, len(values)).toarray()
    assert rows.max() == 1
    return {
        level.label: row.nonzero()[0].tolist()
        for level, row in zip(levels.levels, rows, strict=True)
        if row.any()
    }


def test_numbers_fall_into_bands():
    assert members([*range(10), None], pa.float32()) == {
        "under 2": [0, 1],
        "2 to under 4": [2, 3],
        "4 to under 6": [4, 5],
        "6 to under 8": [6, 7],
        "8 or more": [8, 9],
        "missing": [10],
    }


def test_close_edges_get_distinct_names():
    assert list(members([1.0001, 1.0002, 1.0003], pa.float32()))[:2] == [
        "under 1.0002",
        "1.0002 to under 1.0003",
    ]


def test_constant_and_empty_numbers():
    assert members([7, 7], pa.float32()) == {"any value": [0, 1]}
    assert members([None, None], pa.float32()) == {"missing": [0, 1]}


def test_codes_keep_their_values():
    codes = Features(numbers=[NumberFeature(name="x", levels=(2024, 1))])
    assert members([1, 2024, 5], pa.float32(), codes) == {"1": [0], "2024": [1], "other values": [2]}


def test_a_long_tail_is_folded():
    found = members([f"v{number}" for number in range(12)] * 2 + ["rare", "rarer"], pa.string())
    assert list(found) == [*(f"v{number}" for number in range(12)), "other values"]
    assert found["other values"] == [24, 25]


def test_a_list_joins_each_of_its_levels_once():
    found = members([["a", "b", "a"], [], None, ["b"]], pa.list_(pa.string()))
    assert found == {"a": [0], "b": [0, 3], "missing": [1, 2]}
