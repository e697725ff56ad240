import threading
import time

import pytest

from causcf_core.errors import InputError, Interruption, RunError
from causcf_core.runs import Run
from causcf_core.settings import Job


@pytest.fixture
def job(tmp_path):
    logs = {"exposures": "e", "purchases": "p", "purchases_until": "2026-01-01"}
    return Job(output=str(tmp_path), logs=logs, cluster={"start_timeout": "1s"})


def test_a_follower_outlasts_its_deadline_while_the_chief_lives(job):
    def lead():
        run = Run(job, "a")
        with run.lead():
            with run.beating():
                time.sleep(2)
            run.end(0, job.output)

    threading.Thread(target=lead).start()
    assert Run(job, "a").follow().message == job.output
    assert Run(job, "a").result() == job.output  # as for a task that starts late
    with pytest.raises(InputError, match="new CAUSCF_RUN_ID"):
        Run(job.with_model("other"), "a").result()


def test_an_earlier_runs_ending_does_not_end_this_one(job):
    Run(job, "same addresses").end(0, "old export")
    for run in Run(job, "same addresses", unique=False), Run(job, "another id"):
        assert run.result() is None
        with pytest.raises(InputError, match=r"chief has not written .* for 1 s"):
            run.follow()


@pytest.mark.parametrize(
    ("error", "code"),
    [
        (InputError("bad"), 2),
        (RunError("diverged"), 1),
        (KeyError("bug"), 1),
        (Interruption("lost"), None),
        (OSError("storage"), None),
        (KeyboardInterrupt(), None),
    ],
)
def test_only_errors_that_a_restart_cannot_cure_end_the_run(job, error, code):
    run = Run(job, "a")
    with pytest.raises(type(error)), run.lead(), run.beating():
        raise error
    assert Run(job, "a").status().code == code and Run(job, "a", unique=False).was_interrupted() == (not code)
    if code:
        with pytest.raises(InputError, match=f"already ended.*{error.args[0]}"):
            run.result()


def test_a_chief_started_twice_does_not_end_the_first_ones_run(job):
    first = Run(job, "a")
    with first.lead(), first.beating():
        with pytest.raises(InputError, match="Another run"), Run(job, "a").lead():
            pass
        assert first.status().code is None
