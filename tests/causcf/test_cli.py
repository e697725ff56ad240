import ast
import json
import os
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import causcf
from causcf_core import locks
from tests.trainer.shop import write_shop

ROOT = Path(__file__).parents[2]


def command(*arguments, python=()):
    return subprocess.run(
        [sys.executable, *python, "-m", "causcf", *map(str, arguments)], capture_output=True, text=True
    )


def edit_job(old, new):
    def edit(folder):
        job = folder / "job.toml"
        job.write_text(job.read_text().replace(old, new))

    return edit


def edit_exposures(change):
    def edit(folder):
        change(pd.read_parquet(folder / "exposures.parquet")).to_parquet(folder / "exposures.parquet")

    return edit


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda folder: (folder / "job.toml").unlink(), ["job.toml"]),
        (lambda folder: (folder / "purchases.parquet").unlink(), ["purchases.parquet"]),
        (edit_job("[train]", "[train]\nepocs = 3"), ["epocs", "Did you mean 'epochs'"]),
        (edit_job("[train]", '[train]\nepochs = "many"'), ["train.epochs", "many"]),
        (edit_job("[train]", '[train]\nmodel = "causfc"'), ["causfc", "Did you mean 'causcf'"]),
        (edit_job("[train]", "window = 24\n[train]"), ["logs.window", "24h"]),
        (edit_job("[logs]", 'output = "out[1]"\n[logs]'), ["out[1]", "pattern"]),
        (edit_job("[train]", "[train"), ["job.toml", "line 7"]),
        (edit_exposures(lambda table: table.drop(columns="item_id")), ["exposures.parquet", "item_id"]),
        (edit_exposures(lambda table: table.assign(timestamp="soon")), ["timestamp", "soon"]),
        (edit_exposures(lambda table: table[:0]), ["exposures.parquet", "empty"]),
        (edit_exposures(lambda table: table.assign(exposed=True)), ["control"]),
        (edit_exposures(lambda table: table.assign(exposed=False)), ["treated"]),
    ],
)
def test_bad_input_exits_2_with_the_cause(tmp_path, spoil, words):
    job = write_shop(tmp_path, sessions=400)
    spoil(tmp_path)
    done = command("run", job)
    assert done.returncode == 2 and "Traceback" not in done.stderr
    assert all(word in done.stderr for word in words), done.stderr
    assert not (tmp_path / "out/records/manifest.json").exists()


@pytest.mark.parametrize("stage", ["train", "rdd", "evaluate"])
def test_a_stage_without_its_input_names_the_stage_before(tmp_path, stage):
    with pytest.raises(causcf.InputError, match="causcf prepare"):
        getattr(causcf, stage)(write_shop(tmp_path, sessions=10))


def test_help_imports_neither_tensorflow_nor_beam():
    done = command("--help", python=["-X", "importtime"])
    assert done.returncode == 0 and "prepare" in done.stdout and "typer" in done.stderr
    assert "tensorflow" not in done.stderr and "apache_beam" not in done.stderr


def test_run_repeats_only_the_stages_whose_inputs_changed(tmp_path):
    job = write_shop(tmp_path, sessions=700, train='model = "causcf-paper"\ntowers = [4]\nepochs = 1\n')
    outputs = "records/manifest.json", "models/causcf-paper/export", "metrics.json"

    def stamps():
        causcf.run(job)
        return [os.stat(tmp_path / "out" / path).st_mtime_ns for path in outputs]

    def changed(before, after):
        return [old != new for old, new in zip(before, after, strict=True)]

    first = stamps()
    assert stamps() == first
    (tmp_path / "out/report.html").unlink()
    assert changed(first, second := stamps()) == [False, False, True]
    edit_job("epochs = 1", "epochs = 2")(tmp_path)
    assert changed(second, third := stamps()) == [False, True, True]
    edit_exposures(lambda table: table[20:])(tmp_path)
    assert changed(third, stamps()) == [True, True, True]
    assert sorted(os.listdir(tmp_path / "out" / outputs[1])) == ["1", "2", "3"]


def test_records_cannot_be_replaced_while_they_are_read(tmp_path):
    job = write_shop(tmp_path, sessions=10)
    with locks.hold(str(tmp_path / "out"), "records", shared=True):
        done = command("prepare", job)
    assert done.returncode == 2 and "Another run" in done.stderr


def test_simulate_takes_each_setting_and_spares_a_users_own_logs(tmp_path):
    options = "--sessions", 50, "--effect-kind", "log-odds", "--found-exit", 0.1
    for _ in range(2):
        assert command("simulate", tmp_path / "feed", *options).returncode == 0
    assert json.loads((tmp_path / "feed/truth.json").read_text())["feed"]["effect_kind"] == "log-odds"

    edit_job("24h", "12h")(tmp_path / "feed")
    with pytest.raises(causcf.InputError, match="toml would be overwritten"):
        causcf.simulate(tmp_path / "feed")

    before = write_shop(tmp_path, sessions=10).read_text()
    done = command("simulate", tmp_path, *options)
    assert done.returncode == 2 and "overwritten" in done.stderr
    assert (tmp_path / "job.toml").read_text() == before


def test_the_demo_ends_with_the_naive_estimated_and_true_effects(tmp_path):
    done = command("demo", "--out", tmp_path)
    assert done.returncode == 0, done.stderr
    effects = {line.split()[0]: float(line.split()[-1]) for line in done.stdout.splitlines()[-4:]}
    assert effects["Naive"] > 3 * effects["True"]
    assert effects["Estimated"] == pytest.approx(effects["True"], rel=0.35)
    assert (tmp_path / "out/report.html").exists()


@pytest.mark.parametrize(
    ("package", "forbidden"),
    [
        ("causcf_core", {"causcf", "deploy", "trainer", "pipelines", "tensorflow", "apache_beam"}),
        ("pipelines", {"causcf", "deploy", "trainer", "tensorflow"}),
        ("trainer", {"causcf", "deploy", "pipelines", "apache_beam"}),
        ("deploy", {"causcf", "trainer", "pipelines"}),
    ],
)
def test_imports_run_one_way(package, forbidden):
    for path in (ROOT / package).rglob("*.py"):
        nodes = list(ast.walk(ast.parse(path.read_text())))
        modules = [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
        modules += [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
        assert not {module.partition(".")[0] for module in modules} & forbidden, path
