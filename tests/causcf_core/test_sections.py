from datetime import UTC, datetime

import pytest

from causcf_core.errors import InputError
from causcf_core.settings import load_job

START = '[logs]\nexposures = "a.csv"\npurchases = "b.csv"\n'
JOB = START + "purchases_until = 2026-03-11\n"


def load(folder, content):
    (path := folder / "job.toml").write_bytes(content.encode() if isinstance(content, str) else content)
    return load_job(path)


@pytest.mark.parametrize(
    "time",
    [
        "2026-03-11",
        '"2026-03-11"',
        "2026-03-11 05:30:00+05:30",
        '"2026-03-11 00:00"',
        "1773187200",
        "1773187200000",
    ],
)
def test_times_in_a_file_saved_on_windows(tmp_path, time):
    job = load(tmp_path, f"\ufeff{START}purchases_until = {time}\n".replace("\n", "\r\n"))
    assert job.logs.purchases_until == datetime(2026, 3, 11, tzinfo=UTC)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("test_from = 20260309", "test_from = 20260309: write a time"),
        ('test_from = "202603091200"', "write a time"),
        ("test_from = 09.03.2026", "Write a time as"),
        ("test_from = 2026-03-09 12:00", "with its seconds"),
        ('window = "1M"', "minutes or months"),
        ("window = 24h", "between quotes"),
        (r'users = "data\new.csv"', "Windows path"),
        (r"users = 'data\users.csv'", "Windows path"),
        ('users = "C:/users.csv"', "Windows path"),
        (r'users = "C:\Users\a.csv"', "with / between folders"),
        ("users = \u201cusers.csv\u201d", "users = \u201cusers.csv\u201d\nReplace the curly quotes"),
        ('users\xa0= "users.csv"', "no-break"),
        ("grid = True", "lower case"),
        ('purchases = "c.csv"', 'purchases = "c.csv"\nThis key or section is there twice'),
        ("[logs]", "there twice"),
        ('Users = "users.csv"', "Did you mean 'users'"),
    ],
)
@pytest.mark.parametrize("end", ["", "\r\n"])
def test_slips_are_named(tmp_path, line, end, message):
    with pytest.raises(InputError, match=message):
        load(tmp_path, JOB + line + end)


def test_other_encodings_are_named(tmp_path):
    with pytest.raises(InputError, match="not UTF-8"):
        load(tmp_path, JOB.encode("utf-16"))
