import gzip
from datetime import UTC, date, datetime
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from causcf_core.errors import InputError
from causcf_core.log_settings import Logs
from causcf_core.tables import (
    ALWAYS,
    Column,
    Spelling,
    Versions,
    fingerprint,
    formats,
    open_table,
    sort_versions,
)
from causcf_core.tables.times import to_microseconds, to_times
from causcf_core.tables.values import CellError

COLUMNS = [Column("user_id", "id"), Column("timestamp", "time"), Column("amount", "number")]
MARCH_14 = to_microseconds(datetime(2026, 3, 14, 15, 30, tzinfo=UTC))
CLEAN = [
    {"user_id": "7", "timestamp": MARCH_14, "amount": 1234.5},
    {"user_id": "8", "timestamp": MARCH_14, "amount": 2.0},
]
HEADER, TIME = "user_id,timestamp,amount\n", "2026-03-14T15:30:00Z"
BODY = f"7,{TIME},1234.5\n8,{TIME},2\n"


def read(location, **options):
    location = location if isinstance(location, pa.Table) else str(location)
    return open_table(location, "orders", COLUMNS, **options).read().to_pylist()


def write(folder, content, name="orders.csv"):
    path, data = folder / name, content.encode() if isinstance(content, str) else content
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(gzip.compress(data) if name.endswith(".gz") else data)
    return path


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv.gz", HEADER + BODY),
        ("tabs.csv", (HEADER + BODY).replace(",", "\t")),
        ("windows.csv", "\ufeff" + (HEADER + BODY).replace("\n", "\r\n")),
        ("german.csv", "User ID; Timestamp ;AMOUNT\n7;14.03.2026 15:30;1.234,5\n8;14.03.2026 15:30;2\n"),
        ("title.csv", f'Orders, March\n"by user_id"\n\n{HEADER}{BODY}'),
        ("gaps.csv", f"{HEADER}\n,,\n{BODY}{HEADER}  \n,,\n"),
        ("pandas.csv", f",{HEADER}0,7.0,{TIME},1234.5\n1,8.0,{TIME},2.0\n"),
        ("spaces.csv", (HEADER + BODY).replace(",", ", ")),
        ("thousands.csv", f'{HEADER}7,{TIME},"1,234.50"\n8,{TIME},2'),
        ("a.jsonl", f'{{"user_id":7,"timestamp":"{TIME}","amount":1234.5}}\n\n'
                    f'{{"user_id":"8","timestamp":1773502200,"amount":2}}'),
    ],
)  # fmt: skip
def test_files_as_people_save_them(tmp_path, name, content):
    assert read(write(tmp_path, content, name)) == CLEAN


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", HEADER, "orders table is empty"),
        ("a.csv", "", "orders table is empty"),
        ("a.csv", (HEADER + BODY).encode("utf-16"), "not UTF-8"),
        ("a.csv", "userid2,timestamp,amount\n" + BODY, "no column 'user_id'.*Did you mean 'userid2'"),
        ("a.csv", f"user_id,{HEADER}1,7,{TIME},1\n", "could each be 'user_id'"),
        ("a.csv", f"{HEADER}{BODY}9,soon,1\n", "row 3: timestamp is not a time: 'soon'"),
        ("a.csv", f"{HEADER}{BODY}9,{TIME}\n", "does not fit the columns"),
        ("a.csv", f'{HEADER}7,{TIME},"1\n{BODY}', "quote that is not closed"),
        ("a.csv", f'{HEADER}"6,{TIME},1\n{BODY}9",{TIME},1\n', "quote that is not closed"),
        ("a.csv", f"{HEADER}7,01/02/2026,1\n", "'01/02/2026'.*day_first"),
        ("a.csv", f'{HEADER}7,{TIME},"1,234"\n', "'1,234'.*logs.decimal"),
        ("a.csv", f"{HEADER}1.23457E+18,{TIME},1\n", "lost digits"),
        ("a.json", '[{"user_id": 7}]', "one object a line"),
        ("a.parquet", "not Parquet", "a.parquet: cannot be read"),
        ("a.xlsx", "PK", "Save it as"),
    ],
)
def test_files_that_cannot_be_trusted(tmp_path, name, content, message):
    with pytest.raises(InputError, match=message):
        read(write(tmp_path, content, name))


def test_settings_settle_what_is_ambiguous(tmp_path):
    path = write(tmp_path, 'uid,timestamp,amount\n7,01/02/2026,"1,234"\n')
    for decimal, day_first, amount, month in ((",", True, 1.234, 2), (".", False, 1234, 1)):
        (row,) = read(path, renames={"user_id": "uid"}, spelling=Spelling(decimal, day_first))
        assert row["amount"] == amount
        assert datetime.fromtimestamp(row["timestamp"] / 1e6, UTC).month == month


@pytest.mark.parametrize(
    ("ids", "text"),
    [
        (pa.array([7, 2**64 - 1], pa.uint64()), ["7", "18446744073709551615"]),
        (pa.array([7.0, 1e15]), ["7", "1000000000000000"]),
        (pa.array([Decimal("7.00"), Decimal("70.00")]), ["7", "70"]),
        (pa.array(["007", "NA"]).dictionary_encode(), ["007", "NA"]),
        (pa.array([b"7.0", "用户".encode()]), ["7.0", "用户"]),
    ],
)
def test_ids_are_text(tmp_path, ids, text):
    table = pa.table({"user_id": ids, "timestamp": [TIME] * 2, "amount": [1, 2]})
    pq.write_table(table, tmp_path / "a.parquet")
    assert [row["user_id"] for row in read(table)] == text
    assert read(tmp_path / "a.parquet") == read(table)


def test_ids_in_floats_that_lost_digits_are_refused():
    with pytest.raises(InputError, match="lost digits"):
        read(pa.table({"user_id": [1.2345678901234568e18], "timestamp": [TIME], "amount": [1]}))


def test_every_spelling_of_a_time_can_share_a_column():
    spellings = [
        "2026-03-14 15:30",
        "2026-03-14T17:30:00+02:00",
        "2026-03-14 10:00:00.000000000 -0530",
        "2026-03-14 15:30:00 UTC",
        "2026/3/14 15:30:00",
        "3/14/2026 3:30 PM",
        "Sat, 14 Mar 2026 15:30:00 GMT",
        "March 14th, 2026 at 3:30 p.m.",
        "20260314153000",
        "20260314T153000Z",
        "1773502200",
        "1773502200000",
        "1773502200000000999",
    ]
    assert to_times(pa.array(spellings)).to_pylist() == [MARCH_14] * len(spellings)
    assert to_times(pa.array([1773502200.5, None])).to_pylist() == [MARCH_14 + 500_000, None]
    assert to_times(pa.array([date(1970, 1, 2)])).to_pylist() == [86_400_000_000]


def test_times_are_never_guessed():
    unclear = ["15:30", "46095", "2026-03-14 15:30 EST", "2026-02-30", "2026-03-14 25:00", "March", ""]
    assert to_times(pa.array(unclear)).null_count == len(unclear)
    assert to_times(pa.array(["01/03/2026 15:30", "14/03/2026 15:30"]))[1].as_py() == MARCH_14
    with pytest.raises(CellError, match="day or the month"):
        to_times(pa.array(["14/03/2026", "03/15/2026"]))


def test_folders_and_globs(tmp_path):
    folder = tmp_path / "orders [2026]"
    write(folder, f"timestamp,amount\n{TIME},1234.5\n", "user_id=7/part-0.csv")
    write(folder, f'{{"timestamp": "{TIME}", "amount": 2}}', "user_id=8/part-0.jsonl.gz")
    for name in ("_SUCCESS", ".part-0.crc", "_temporary/part-0.csv"):
        write(folder, "not data", name)
    write(folder, "", "user_id=9/part-0.csv")
    assert read(folder) == read(folder / "*" / "part-*") == CLEAN
    assert read(folder / "**" / "*.csv") == CLEAN[:1]
    with pytest.raises(InputError, match="no such file"):
        read(folder / "*.parquet")


@pytest.mark.parametrize("name", ["a.parquet", "a.csv"])
def test_large_files_stream_in_order(tmp_path, monkeypatch, name):
    monkeypatch.setattr(formats, "BATCH_CELLS", 200_000)
    ids = np.arange(200_000)[::-1]
    table = pa.table({"user_id": ids, "timestamp": pa.repeat(TIME, len(ids)), "amount": ids})
    (pq.write_table if name == "a.parquet" else pa.csv.write_csv)(table, tmp_path / name)
    batches = list(open_table(str(tmp_path / name), "orders", COLUMNS).batches())
    assert len(batches) > 1
    assert np.array_equal(pa.concat_tables(batches)["amount"], ids)


def test_the_fingerprint_follows_files_and_settings(tmp_path):
    path = str(write(tmp_path, HEADER))
    logs = Logs(exposures=path, purchases=path, purchases_until=datetime(2026, 1, 1))
    first = fingerprint(logs)
    assert fingerprint(logs) == first != fingerprint(logs.model_copy(update={"grid": True}))
    write(tmp_path, HEADER + BODY)
    assert fingerprint(logs) != first


def test_repeated_versions_count_once_and_conflicting_ones_not_at_all():
    table = pa.table(
        {
            "id": ["b", "a", "b", "c", "c", "a"],
            "valid_from": [None, 5, None, 1, 1, None],
            "x": [np.nan, 1, np.nan, 2, 2, 3],
            "tags": [["k"], None, ["k"], ["k"], ["l"], []],
        }
    )
    usable, conflicting = sort_versions(table, "id")
    assert usable.select(["id", "valid_from"]).to_pydict() == {
        "id": ["a", "a", "b"],
        "valid_from": [ALWAYS, 5, ALWAYS],
    }
    assert conflicting["id"].to_pylist() == ["c", "c"]


MOMENTS = st.tuples(st.sampled_from("abcd"), st.integers(-5, 20))


@settings(derandomize=True, deadline=None)
@given(st.sets(MOMENTS, max_size=40), st.lists(MOMENTS, min_size=1))
def test_the_lookup_finds_the_latest_row_that_is_not_later(versions, questions):
    rows = sorted(versions)
    lookup = Versions(
        pa.array([name for name, _ in rows], pa.string()), np.array([at for _, at in rows], int)
    )
    ids, times = zip(*questions, strict=True)
    expected = [
        max((row for row, (other, at) in enumerate(rows) if other == name and at <= time), default=-1)
        for name, time in questions
    ]
    assert lookup.rows(pa.array(ids), np.array(times)).tolist() == expected
