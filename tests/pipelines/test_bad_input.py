import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

from causcf_core.errors import InputError
from pipelines.plan import open_logs
from pipelines.prepare import prepare
from pipelines.runner import opens_ports
from tests.pipelines.messy_logs import START, messy_logs, write_job


def assign(table, **columns):
    return lambda logs: logs.update({table: logs[table].assign(**columns)})


def drop(table, column):
    return lambda logs: logs.update({table: logs[table].drop(columns=column)})


def keep(logs):
    pass


def seen_only(**columns):
    def spoil(logs):
        del logs["leaves"]
        logs["exposures"] = logs["exposures"].assign(**columns)

    return spoil


def other_item_ids(logs):
    del logs["leaves"]
    logs["purchases"]["item_id"] = "sku " + logs["purchases"]["item_id"]


def two_treatments(rows):
    return ["none", "banner"] * (len(rows) // 2) + ["none"] * (len(rows) % 2)


CASES = {
    "controls and exposed": (seen_only(exposed=1), {"controls": 5}, r"logs.controls is set too"),
    "controls match by luck": (other_item_ids, {"controls": 5}, r"matches any pair that was seen.*'sku "),
    "no treatment column": (seen_only(), {"treatments": ["a", "b"]}, r"no column 'treatment'"),
    "unknown treatment": (
        seen_only(treatment=two_treatments),
        {"treatments": ["none", "banners"]},
        r"treatment is not in logs.treatments: 'banner'",
    ),
    "unused treatment": (
        seen_only(treatment=two_treatments),
        {"treatments": ["none", "banner", "coupon"]},
        r"has the level 'coupon'.*Remove it",
    ),
    "only treated rows": (seen_only(treatment=1), {"treatments": [0, 1]}, r"'0', is the control.*controls"),
    "unreached level": (keep, {"count_exposures": 9}, r"has the level .*Lower logs.count_exposures"),
    "no amount column": (keep, {"outcome": "amount"}, r"no column 'amount'"),
    "amounts with units": (assign("purchases", amount="$5"), {"outcome": "amount"}, r"not a number: '\$5'"),
    "endless amounts": (assign("purchases", amount=float("inf")), {"outcome": "amount"}, r"number up to 1e"),
    "only refunds": (assign("purchases", amount=-5), {"outcome": "amount"}, r"positive quantity and amount"),
    "history's name taken": (assign("items", item_views_3d=1), {"history": "3d"}, r"logs.history adds a"),
    "missing file": (keep, {"purchases": "nowhere.csv"}, r"nowhere.csv: no such file"),
    "missing column": (
        drop("exposures", "user_id"),
        {},
        r"part-0.parquet: no column 'user_id'.*logs.columns",
    ),
    "mistyped rename": (keep, {"columns": {"leaves": {"sesion_id": "s"}}}, r"Did you mean 'session_id'"),
    "empty table": (lambda logs: logs.update(leaves=logs["leaves"][:0]), {}, r"leaves table is empty"),
    "both treatments": (assign("exposures", exposed=1), {}, r"remove one"),
    "no treatment": (lambda logs: logs.pop("leaves"), {}, r"nothing says which slots were seen"),
    "feature in both": (assign("items", age=1), {}, r"'age' is a feature in .*users too.*item_age"),
    "feature named as an id": (assign("items", user_id="a"), {}, r"'user_id' is the name of one of"),
    "struct": (
        assign("users", home=lambda users: [{"a": 1}] * len(users)),
        {},
        r"'home' is nested.*logs.ignore",
    ),
    "unknown category": (keep, {"categorical": ["citty"]}, r"Did you mean 'city'"),
    "unknown level": (keep, {"item_level": "categry"}, r"Did you mean 'category'"),
    "wrong type": (
        assign("exposures", position="top"),
        {},
        r"row 1: position is not a whole number from 0: 'top'",
    ),
    "shared position": (assign("exposures", position=1), {}, r"both at position 1.*grid = true"),
    "shared sessions": (assign("exposures", session_id="s"), {}, r"several user ids: 's'"),
    "conflicting users": (drop("users", "valid_from"), {}, r"rows of users.*\n.*same user_id and valid_from"),
    "no control": (assign("leaves", leave_position=99), {}, r"no control pairs"),
    "no treated": (assign("leaves", leave_position=-1), {}, r"no treated pairs"),
    "no leave matches": (assign("leaves", session_id="x"), {}, r"session_id is written as in"),
    "no complete window": (keep, {"window": "30d"}, r"every session's window ends after"),
    "no training days": (keep, {"test_from": START.to_pydatetime()}, r"No session is left to train on"),
    "no purchase matches": (assign("purchases", user_id="x"), {}, r"no purchase matches any pair.*\('x', "),
}


@pytest.mark.parametrize("case", CASES)
def test_bad_input_names_its_cause_and_leaves_no_records(tmp_path, caplog, case):
    spoil, settings, message = CASES[case]
    logs = messy_logs()
    spoil(logs)
    job = write_job(tmp_path, logs, **settings)
    with pytest.raises(InputError, match=message):
        prepare(job)
    assert not caplog.records  # no traceback from Beam
    left = {path.parent.name for path in Path(job.output).rglob("*") if path.is_file()}
    assert left <= {"rejected"}


def test_exactly_one_percent_may_be_rejected(tmp_path):
    logs = messy_logs()
    logs["purchases"].loc[:19, "user_id"] = None
    job = write_job(tmp_path, logs)
    assert prepare(job).counts.rejected["purchases"] == {"user_id is missing": 20}

    logs["purchases"].loc[20, "user_id"] = None
    with pytest.raises(InputError, match="21 of the 2,000 rows of purchases"):
        prepare(write_job(tmp_path, logs))
    assert sum(len(pd.read_parquet(path)) for path in Path(job.output).glob("rejected/purchases*")) == 21


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--direct_num_worker=2", "Did you mean '--direct_num_workers'"),
        ("--direct_num_workers=two", "invalid int value"),
        ("--direct_running_mode=fast", "invalid choice"),
        ("--runner=DaskRunner", "not supported"),
    ],
)
def test_bad_beam_flags(tmp_path, flag, message):
    with pytest.raises(InputError, match=message):
        prepare(write_job(tmp_path, messy_logs()), [flag])


def test_which_flags_open_ports():
    assert opens_ports(["--direct_running_mode", "multi_processing"])
    assert opens_ports(["--runner=DirectRunner", "--direct_running_mode=multi_threading"])
    assert not opens_ports(["--direct_num_workers=4"])
    assert not opens_ports(["--runner=DataflowRunner", "--project=p"])


def test_files_and_headers_are_checked_without_beam():
    script = "import sys, pipelines.prepare; sys.exit('apache_beam' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_a_misspelt_name_in_ignore_is_pointed_out(tmp_path, capsys):
    job = write_job(tmp_path, messy_logs(), ignore=["LIKES", "categroy"])
    open_logs(job.logs)
    said = capsys.readouterr().err
    assert "'categroy'. Did you mean 'category'?" in said and "LIKES" not in said
