from datetime import date, timedelta
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from causcf_core.errors import InputError
from causcf_core.features import conform, describe, describing
from causcf_core.tables import Column, Spelling, open_table


def features_of(location, **spelling):
    location = location if isinstance(location, pa.Table) else str(location)
    source = open_table(
        location, "users", [Column("user_id", "id")], features=True, spelling=Spelling(**spelling)
    )
    table = source.read().drop_columns("user_id")
    features = describe(table, source.untyped)
    return features, conform(table, features)


def test_each_arrow_type_has_a_home():
    columns = {
        "count": (pa.array([3, None], pa.int8()), [3, None]),
        "ratio": (pa.array([1e300, np.nan]), [None, None]),
        "vip": (pa.array([True, False]), [1, 0]),
        "joined": (pa.array([date(1970, 1, 11), None]), [10, None]),
        "stay": (pa.array([timedelta(minutes=1), None]), [60, None]),
        "price": (pa.array([Decimal("1.50"), None]), [1.5, None]),
        "nothing": (pa.nulls(2), [None, None]),
        "size": (pa.array(["10", ""]).dictionary_encode(), ["10", None]),
        "brand": (pa.array([17.0, np.nan]), ["17", None]),
        "seen": (pa.array([[1, None, 2], None], pa.large_list(pa.int64())), [["1", "2"], None]),
    }
    table = pa.table({"user_id": [1, 2]} | {name: cells for name, (cells, _) in columns.items()})
    _, conformed = features_of(table, categorical=("Brand",))
    assert conformed.to_pydict() == {name: expected for name, (_, expected) in columns.items()}
    assert conformed.schema.types == [pa.float32()] * 7 + [pa.string()] * 2 + [pa.list_(pa.string())]


def test_text_files_are_typed_by_their_cells(tmp_path):
    (tmp_path / "users.csv").write_text(
        "user_id;age;spend;vip;joined;zip;country;json;numpy;roles;note\n"
        '1;31;1.234,5;True;11.01.1970;01234;NA;"[""a,b"", ""\\u00e9""]";[\'x\' \'y z\'];1,2;a\n'
        "2;NA;null;False;;99999;DE;[];[1 2];3;b\n"
    )
    _, conformed = features_of(tmp_path / "users.csv", lists=("roles",), ignore=("note",))
    assert conformed.to_pydict() == {
        "age": [31, None],
        "spend": [1234.5, None],
        "vip": [1, 0],
        "joined": [10, None],
        "zip": ["01234", "99999"],
        "country": ["NA", "DE"],
        "json": [["a,b", "é"], []],
        "numpy": [["x", "y z"], ["1", "2"]],
        "roles": [["1", "2"], ["3"]],
    }


def test_files_of_one_table_may_differ(tmp_path):
    pq.write_table(pa.table({"user_id": [1], "age": [30], "city": pa.nulls(1)}), tmp_path / "a.parquet")
    pq.write_table(pa.table({"user_id": ["2"], "age": [1.5], "city": ["Bonn"]}), tmp_path / "b.parquet")
    (tmp_path / "c.csv").write_text("user_id,age\n3,7\n")
    assert features_of(tmp_path)[1].to_pydict() == {"age": [30, 1.5, 7], "city": [None, "Bonn", None]}


def test_scaling_and_levels():
    random = np.random.default_rng(0)
    income, height, plan = (
        random.lognormal(8, 1.5, 5000),
        random.normal(170, 9, 5000),
        random.integers(3, size=5000),
    )
    table = pa.table({"income": income, "height": height, "plan": plan, "constant": np.full(5000, 0.1)})
    features = describe(table)
    assert [number.log for number in features.numbers] == [True, False, False, False]
    assert [number.levels for number in features.numbers] == [(), (), (0, 1, 2), ()]
    assert [number.mean for number in features.numbers] == pytest.approx(
        [np.log1p(income).mean(), height.mean(), plan.mean(), 0.1]
    )
    assert [number.std for number in features.numbers] == pytest.approx(
        [np.log1p(income).std(), height.std(), plan.std(), 1]
    )
    assert describe(table.take(random.permutation(5000))) == features


def test_vocabularies_are_ranked_and_capped(monkeypatch):
    monkeypatch.setattr(describing, "MAX_VOCABULARY", 3)
    (city,) = describe(pa.table({"city": ["d", "c", "b", "z", "z", "", "", ""]})).categories
    assert (city.vocabulary, city.capped) == (("z", "b", "c"), True)


@pytest.mark.parametrize(("words", "is_number"), [(1, True), (10, False)])
def test_stray_text_among_numbers_is_reported(words, is_number):
    table, warnings = pa.table({"age": ["30"] * 200 + ["unknown"] * words}), []
    features = describe(table, ["age"], warnings.append)
    conform(table, features, warnings.append)
    assert bool(features.numbers) == is_number
    assert len(warnings) == 1 and "'unknown'" in warnings[0]


def test_features_that_cannot_be_used():
    with pytest.raises(InputError, match="a column of its own"):
        describe(pa.table({"embedding": [[0.123456, -0.654321]]}))
    features = describe(pa.table({"age": [1]}))
    with pytest.raises(InputError, match="'age' is missing"):
        conform(pa.table({"height": [1]}), features)
    with pytest.raises(InputError, match="'age' holds nested values"):
        conform(pa.table({"age": [[1]]}), features)
