import itertools

import pytest

from causcf_core.tables.paths import find_files, would_disturb

TABLES = ["logs", "logs/", "logs/*.csv", "logs/**/*.csv", "l*/a/*", "*/b.csv", "logs/a/b.csv", "link"]
WRITTEN = [
    "top.csv",
    "logs/top.csv",
    "logs/top.parquet",
    "logs/a/top.csv",
    "logs/_own/top.csv",
    "logs2/top.csv",
]


@pytest.mark.parametrize(("table", "written"), list(itertools.product(TABLES, WRITTEN)))
def test_a_new_file_disturbs_exactly_the_tables_that_would_read_it(tmp_path, table, written):
    (tmp_path / "logs/a").mkdir(parents=True)
    (tmp_path / "link").symlink_to("logs")
    for name in "logs/b.csv", "logs/a/b.csv":
        (tmp_path / name).write_text("x")
    location, path = f"{tmp_path}/{table}", tmp_path / written
    foreseen, before = would_disturb(f"file://{path}", location), find_files(location, "users")
    path.parent.mkdir(exist_ok=True)
    path.write_text("x")
    assert foreseen == (find_files(location, "users") != before)
    assert would_disturb(before[0].path, location) and would_disturb(str(tmp_path), location)
