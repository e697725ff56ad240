import signal
import subprocess
import sys

import pytest

from causcf_core import locks
from causcf_core.errors import InputError

HOLDER = """
import sys
from causcf_core import locks
locks.LEASE_SECONDS = 3.0
with locks.hold(sys.argv[1], "model", shared=sys.argv[2] == "True"):
    print("held", flush=True)
    sys.stdin.read()
"""


@pytest.fixture(params=["", "file://"], ids=["disk", "object store"])
def folder(request, tmp_path, monkeypatch):
    monkeypatch.setattr(locks, "LEASE_SECONDS", 3.0)
    return f"{request.param}{tmp_path}/new folder"


def holder(folder, shared=False):
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    process = subprocess.Popen([sys.executable, "-c", HOLDER, folder, str(shared)], text=True, **pipes)
    assert process.stdout.readline() == "held\n"
    return process


def is_free(folder, shared=False):
    try:
        with locks.hold(folder, "model", shared):
            return True
    except InputError as error:
        assert "Another run is using the model" in str(error)
        return False


@pytest.mark.parametrize("theirs_shared", [False, True])
def test_only_readers_share(folder, theirs_shared):
    with holder(folder, theirs_shared):
        assert not is_free(folder)
        assert is_free(folder, shared=True) == theirs_shared
    assert is_free(folder)


def test_a_killed_holder_frees_the_lock(folder):
    with holder(folder) as process:
        process.kill()
    assert is_free(folder)


def test_a_holder_that_stood_still_past_its_lease_ends_itself(tmp_path, monkeypatch):
    monkeypatch.setattr(locks, "LEASE_SECONDS", 3.0)
    with holder(f"file://{tmp_path}") as process:
        process.send_signal(signal.SIGSTOP)
        with locks.hold(f"file://{tmp_path}", "model"):
            process.send_signal(signal.SIGCONT)
            assert process.wait(30) == 1 and "another took over" in process.stderr.read()
