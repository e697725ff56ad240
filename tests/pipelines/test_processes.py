"""`prepare` in real processes: killed, interrupted, and with several workers."""

import os
import pickle
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from causcf_core.errors import RunError
from causcf_core.records.manifest import read_manifest
from pipelines.prepare import prepare
from pipelines.workspace import Workspace
from tests.pipelines.messy_logs import messy_logs, write_job
from tests.pipelines.slow_join import read_pairs

SCRIPT = """
import pickle, signal, sys
from pipelines.plan import Sizes
from pipelines.prepare import prepare
signal.signal(signal.SIGINT, signal.default_int_handler)
prepare(pickle.load(open(sys.argv[1], "rb")), sys.argv[2:], Sizes(buckets=12, shard_pairs=5))
"""
PRIVATE_NETWORK = """
import fcntl, socket, struct
fcntl.ioctl(socket.socket(), 0x8914, struct.pack("16sH22x", b"lo", 1))  # SIOCSIFFLAGS: loopback up
"""


def command(job, script=SCRIPT):
    path = Path(job.output).with_name("job.pickle")
    path.write_bytes(pickle.dumps(job))
    return [sys.executable, "-c", script, str(path)]


def content(job):
    return [pair | {"shard": None} for pair in read_pairs(job.records, read_manifest(job.records))]


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGINT])
def test_a_run_that_is_ended_leaves_the_previous_records_usable(tmp_path, ending):
    job = write_job(tmp_path, messy_logs())
    manifest = prepare(job)
    before, kept = content(job), set(os.listdir(job.records))

    with subprocess.Popen(command(write_job(tmp_path, messy_logs(1))), stderr=subprocess.DEVNULL) as process:
        while not [path for path in Path(job.records).glob("*/*.tfrecord") if path.parent.name not in kept]:
            assert process.poll() is None
            time.sleep(0.005)
        process.send_signal(ending)
        assert process.wait(30) != 0
    assert read_manifest(job.records) == manifest
    assert content(job) == before

    replaced = prepare(job)
    assert content(job) != before
    assert sorted(os.listdir(job.records)) == ["manifest.json", os.path.dirname(replaced.items)]
    assert sorted(os.listdir(job.output)) == ["records", "rejected"]


def test_a_second_run_on_one_output_stops_the_first(tmp_path):
    first, second = (Workspace.under(str(tmp_path), str(tmp_path / "records")) for _ in range(2))
    first.begin()
    second.begin()
    with pytest.raises(RunError, match="took over"), first.task():
        pass
    first.clean_up()
    second.check_running()


def test_worker_processes_give_the_same_records(tmp_path):
    if not shutil.which("unshare") or subprocess.run(["unshare", "-rn", "true"]).returncode:
        pytest.skip("Beam's worker processes open ports, and there is no private network to hold them")
    job = write_job(tmp_path, messy_logs())
    prepare(job)
    before = content(job)
    flags = ["--direct_running_mode=multi_processing", "--direct_num_workers=2"]
    subprocess.run(
        ["unshare", "-rn", *command(job, PRIVATE_NETWORK + SCRIPT), *flags], check=True, timeout=120
    )
    assert content(job) == before
