"""Through a real export."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from causcf.evaluation.evaluate import evaluate
from causcf.evaluation.outputs import is_current, read_metrics
from causcf_core.errors import InputError
from causcf_core.records.manifest import read_manifest, write_manifest
from causcf_core.settings import load_job


@pytest.fixture
def job(trained, tmp_path):
    job = load_job(trained)
    shutil.copytree(job.output, tmp_path / "out", ignore=shutil.ignore_patterns("metrics.json"))
    return job.model_copy(update={"output": str(tmp_path / "out")})


def test_evaluate_writes_its_outputs_and_knows_when_they_are_stale(job, trained):
    assert not is_current(job)
    metrics, output = evaluate(job), Path(job.output)
    assert read_metrics(job) == metrics
    written = json.loads((output / "metrics.json").read_text(), parse_constant=pytest.fail)
    assert written["rdd"] == json.loads((output / "rdd.json").read_text())
    truth = json.loads((trained.parent / "truth.json").read_text())
    assert metrics.naive_effect == pytest.approx(truth["naive_effect"])
    assert 0 < metrics.model_effect < metrics.naive_effect
    assert metrics.fit.overall.predicted == pytest.approx(metrics.fit.overall.observed, rel=0.25)
    assert is_current(job)

    (output / "report.html").rename(output / "moved")
    assert not is_current(job)
    (output / "moved").rename(output / "report.html")
    exports = output / "models" / "causcf" / "export"
    shutil.copytree(exports / str(metrics.export.version), exports / "99")
    assert not is_current(job)


def test_an_export_of_other_records_is_refused(job):
    write_manifest(job.records, read_manifest(job.records).model_copy(update={"fingerprint": "newer"}))
    with pytest.raises(InputError, match=r"other records.*causcf train"):
        evaluate(job)


def test_bad_requests_name_their_fix(job):
    with pytest.raises(InputError, match="Did you mean 'user_group_1'"):
        evaluate(job, ["usr_group_1"])
    with pytest.raises(InputError, match="causcf train --model causcf-paper"):
        evaluate(job.with_model("causcf-paper"))


def test_the_checks_need_neither_tensorflow_nor_matplotlib():
    code = "import sys, causcf.evaluation.evaluate; assert not {'tensorflow', 'matplotlib'} & {*sys.modules}"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
