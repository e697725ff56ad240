"""Files and frames that could be misread in silence: each gives the right value, or names the cause."""

import json
from datetime import UTC, date, datetime, timedelta, timezone

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from causcf_core.errors import InputError
from causcf_core.features import conform, describe
from causcf_core.log_settings import Logs
from causcf_core.tables import Column, from_frame, jsonlines, open_log, open_table, respell
from causcf_core.tables.times import to_microseconds

TIME = "2026-03-14T15:30:00Z"
MARCH_14 = to_microseconds(datetime.fromisoformat(TIME))
ORDERS = "user_id,item_id,timestamp"


def save(folder, contents):
    for name, content in contents.items():
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, dict):
            pq.write_table(pa.table(content), path, use_deprecated_int96_timestamps=True)
        else:
            path.write_text(content, encoding="utf-8")
    return str(folder)


def read(table, location, warn=pytest.fail, **settings):
    logs = Logs(exposures="-", purchases="-", purchases_until=TIME, **settings)
    source = open_log(logs, table, location)
    rows = source.read()
    features = describe(rows.select(source.features.names), source.untyped, warn)
    return rows.to_pydict() | conform(rows, features, warn).to_pydict()


@pytest.mark.parametrize(
    "content",
    [
        "Sorted by,user_id,\n,,\nuser_id,city,score\n7,Köln,-1.5\n用户,Rome,2\n",
        '"user_id", "city", "score"\n"7", "Köln", "-1.5"\n"用户", "Rome", "2"\n',
        '"User\nID",city,score\n7,Köln,-1.5\n用户,Rome,2\n',
        "user_id;city;score\n7;Köln;\N{MINUS SIGN}1,5\n用户;Rome;2\n",
    ],
)
def test_users_as_people_save_them(tmp_path, content):
    expected = {"user_id": ["7", "用户"], "city": ["Köln", "Rome"], "score": [-1.5, 2]}
    assert read("users", save(tmp_path, {"a.csv": content})) == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (
            f'{ORDERS},title\n1,a,{TIME},"Big\n2,b,{TIME},x\n3,c,{TIME},y\n',
            "line 2: .*quote that is not closed",
        ),
        (f'{ORDERS},title\n1,a,{TIME},"Big\n2,b,{TIME},a 24" TV\n', "line 2: .*quote that is not closed"),
        (f"{ORDERS}\n1,a,{TIME}\nitem_id,user_id,timestamp\nb,2,{TIME}\n", "columns in another order"),
        (f"{ORDERS}\n1,a,1.7735E+12\n2,a,1.77351E+12\n", "'1.7735E.12'.*lost digits"),
        (f"{ORDERS}\n1,a,202603141530\n", "202603141530, which may be Unix times"),
        (f"{ORDERS}\n1,a,2026031415\n", "2026031415, which may be Unix times"),
        (f"{ORDERS}\n1,a,03.04.2026\n1,a,03.14.2026\n", "'03.14.2026'.*day first"),
        (f"{ORDERS}\n1.2345678901234568E18,a,{TIME}\n", "lost digits"),
        (f'{{"user_id": 1.2345678901234568e+18, "item_id": "a", "timestamp": "{TIME}"}}', "lost digits"),
    ],
)
def test_what_would_be_misread_is_refused(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        read("purchases", save(tmp_path, {"a": content}))


def test_what_only_resembles_a_fault_is_read(tmp_path):
    rows = f'1e18,a,1.7735022E+09,"two,\nlines, ""quoted"""\n2,user_id,{TIME},"Big" deal\n3,a,2026039999,\n'
    read_back = read("purchases", save(tmp_path, {"a.csv": f"{ORDERS},title\n{rows}"}))
    assert read_back["user_id"] == ["1e18", "2", "3"]
    assert read_back["timestamp"] == [MARCH_14, MARCH_14, 2026039999 * 10**6]


def test_rows_after_the_sample_are_held_to_the_same_rules(tmp_path, monkeypatch):
    monkeypatch.setattr(respell, "_SAMPLE_ROWS", 2)
    start = "user_id;spend\n1;0\n2;0\n"
    assert read("users", save(tmp_path, {"a.csv": start + "3;1.234\n4;2.5\n"}))["spend"][2] == pytest.approx(
        1.234
    )
    for late, message in (("3;1.234\n", "logs.decimal"), ("1,23457E+18;0\n", "lost digits")):
        with pytest.raises(InputError, match=message):
            read("users", save(tmp_path, {"a.csv": start + late}))


def test_json_keys_that_begin_after_the_sample(tmp_path, monkeypatch):
    monkeypatch.setattr(jsonlines, "SAMPLE_BYTES", 10)
    row = {"user_id": 1, "item_id": "a", "timestamp": TIME}
    folder = save(tmp_path, {"a.jsonl": "\n".join(map(json.dumps, [row, row | {"quantity": -1.5}]))})
    assert read("purchases", folder)["quantity"] == [None, -1.5]
    named = open_table(folder, "logs", [Column("user_id", "id")], named=["quantity"])
    assert named.read()["quantity"].to_pylist() == [None, "-1.5"]


@pytest.mark.parametrize("cells", [("3/14/65", "4/1/99"), ("14-Mar-65", "1-Apr-99"), ("(1.5)", "2-")])
def test_dates_and_numbers_that_stay_categories_are_announced(tmp_path, cells):
    warnings = []
    read("users", save(tmp_path, {"a.csv": "user_id,x\n1,{}\n2,{}\n".format(*cells)}), warnings.append)
    assert repr(cells[0]) in warnings[0]


def test_a_rename_may_spell_our_column_another_way(tmp_path):
    folder = save(tmp_path, {"a.csv": f"user_id,since\n1,{TIME}\n"})
    assert read("users", folder, columns={"users": {"Valid_From": "since"}})["valid_from"] == [MARCH_14]


def test_a_spark_folder_whose_parts_differ(tmp_path):
    first, last = datetime(1, 1, 1, tzinfo=UTC), datetime(9999, 12, 31, tzinfo=UTC)
    parts = {
        "_SUCCESS": "",
        "a%3Ab=S%C3%A3o%2FPaulo/.part-0.parquet.crc": "crc",
        "a%3Ab=S%C3%A3o%2FPaulo/part-0.parquet": {"user_id": [1], "valid_from": [first], "home_size": [1]},
        "a%3Ab=S%C3%A3o%2FPaulo/part-1.parquet": {"user_id": pa.array([], pa.string())},
        "a%3Ab=S%C3%A3o%2FPaulo/part-2.csv": "",
        "a%3Ab=__HIVE_DEFAULT_PARTITION__/part-0.parquet": {
            "Home Size": [2.5],
            "\ufeffvalid_from": [last],
            "user_id": ["2"],
        },
        "a%3Ab=x/part-0.csv": "USER_ID,HOME_SIZE\n3,4\n",
    }
    assert read("users", save(tmp_path, parts)) == {
        "user_id": ["1", "2", "3"],
        "valid_from": [to_microseconds(first), to_microseconds(last), None],
        "home_size": [1, 2.5, 4],
        "a:b": ["São/Paulo", None, "x"],
    }


def test_features_of_one_file_are_never_merged(tmp_path):
    folder = save(tmp_path, {"a.csv": "user_id,x1\n1,1\n", "b.csv": "user_id,x_1,x1\n2,2,3\n"})
    assert read("users", folder) == {"user_id": ["1", "2"], "x1": [1, 3], "x_1": [None, 2]}


@pytest.mark.parametrize("content", ["note\nx\ny\n", '{"note": 1}\n{"note": 2}\n', {"note": [1, 2]}])
def test_folders_may_give_every_column(tmp_path, content):
    source = open_table(
        save(tmp_path, {"item_id=7/part-0": content}), "candidates", [Column("item_id", "id")]
    )
    assert source.read().to_pydict() == {"item_id": ["7", "7"]}


def test_a_delta_table_is_read_unless_it_holds_replaced_files(tmp_path):
    log = '{"add":{"path":"new.parquet"}}\n{"remove":{"path":"old%20one.parquet"}}\n'
    folder = save(tmp_path, {"_delta_log/1.json": log, "new.parquet": {"user_id": [1]}})
    assert read("users", folder) == {"user_id": ["1"]}
    with pytest.raises(InputError, match="Delta Lake"):
        read("users", save(tmp_path, {"old one.parquet": {"user_id": [2]}}))


def test_data_frames():
    times = [date(2026, 3, 14), datetime(2026, 3, 14, 17, 30, tzinfo=timezone(timedelta(hours=2))), None]
    frame = pd.DataFrame(
        {
            "user_id": [7.0, "007", 2**70],
            "valid_from": times,
            "tags": [np.arange(2000), ("a", "b"), None],
            0: pd.array([1, None, 3], "Int64"),
        }
    )
    assert read("users", from_frame(frame.set_index("user_id")), lists=["tags"]) == {
        "user_id": ["7", "007", str(2**70)],
        "valid_from": [to_microseconds(datetime(2026, 3, 14, tzinfo=UTC)), MARCH_14, None],
        "tags": [list(map(str, range(2000))), ["a", "b"], None],
        "0": [1, None, 3],
    }
    with pytest.raises(InputError, match="could each be 'user_id'"):
        read("users", from_frame(frame[["user_id", "user_id"]]))
    with pytest.raises(InputError, match="not a Series"):
        from_frame(frame["user_id"])
