"""Against a stand-in for `kubectl`, for answers that a real one gives only by chance or by mistake."""

import itertools
import json

import pytest

from causcf import RunError
from causcf.cluster import cancel, status, submit
from causcf_core.cluster_settings import Cluster
from deploy.kubernetes.kubectl import Kubectl
from deploy.kubernetes.names import ROLE
from deploy.kubernetes.status import find
from tests.deploy.kubernetes_jobs import write_job


@pytest.fixture
def answer(tmp_path, monkeypatch):
    """The file that `kubectl` prints, whatever it is asked."""
    (program := tmp_path / "kubectl").write_text('#!/bin/sh\nexec /bin/cat "$0.txt"\n')
    program.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    return tmp_path / "kubectl.txt"


@pytest.mark.parametrize("printed", ["", 'Logged in.\n{"items": []}', "[]", '{"kind": "Status"}'])
def test_output_that_is_not_what_was_asked_for_is_quoted(answer, tmp_path, printed):
    answer.write_text(printed)
    for verb in submit, status, cancel, lambda _: Kubectl(Cluster()).create({}):
        with pytest.raises(RunError, match="not the JSON") as raised:
            verb(write_job(tmp_path))
        assert repr(printed) in str(raised.value)


def test_attempts_made_in_one_second_come_in_the_order_that_they_ran(answer):
    def item(kind, name, phase=None, ended=None):
        metadata = {"name": name, "creationTimestamp": "2026-03-01T00:00:00Z", "labels": {ROLE: "chief"}}
        state = {"terminated": {"finishedAt": f"2026-03-01T00:00:0{ended}Z"}} if ended else {}
        containers = [{"name": "chief", "state": state}]
        return {
            "kind": kind,
            "metadata": metadata,
            "status": {"phase": phase, "containerStatuses": containers},
        }

    attempts = [item("Pod", "c", "Failed", 1), item("Pod", "b", "Failed", 2), item("Pod", "a", "Running")]
    for listed in itertools.permutations(attempts):
        answer.write_text(json.dumps({"items": [item("Job", "chief"), *listed]}))
        assert find(Kubectl(Cluster()), "name")[1] == attempts
