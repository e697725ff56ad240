"""Clusters started role by role, with nothing to restart them: `by_hand.py SCENARIO JOB`, in a namespace."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

from processes import wait_for

JOB = Path(sys.argv[2])
OUTPUT = JOB.with_name("out")


class Role:
    def __init__(self, role, index, workers=1, before=()):
        cluster = {
            "chief": ["127.0.0.1:7000"],
            "ps": ["127.0.0.1:7001"],
            "worker": [f"127.0.0.1:{7002 + number}" for number in range(workers)],
        }
        config = json.dumps({"cluster": cluster, "task": {"type": role, "index": index}})
        self._log = JOB.with_name(f"{role}-{index}.txt")
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                [*before, sys.executable, "-m", "causcf", "train", JOB],
                env=os.environ | {"TF_CONFIG": config},
                stderr=log,
                stdout=log,
            )

    def says(self, words):
        wait_for(lambda: words in self._log.read_text() or self.process.poll() is not None)
        assert words in self._log.read_text(), self._log.read_text()

    def ends(self, code, words=""):
        assert self.process.wait(240) == code, self._log.read_text()
        assert "Traceback" not in self._log.read_text(), self._log.read_text()
        self.says(words)


def workers_lost_for_good():
    chief, server = Role("chief", 0, workers=3), Role("ps", 0, workers=3)
    frozen, killed, survivor = (Role("worker", index, workers=3) for index in range(3))
    chief.says("Epoch 1:")
    killed.process.kill()
    chief.says("Epoch 2:")
    frozen.process.send_signal(signal.SIGSTOP)
    chief.says("Lost worker 1 at 127.0.0.1:7003")
    chief.says("Epoch 4:")
    chief.process.send_signal(signal.SIGINT)
    chief.ends(130)

    chief = Role("chief", 0, workers=3)
    chief.says("Going on without worker 0 at 127.0.0.1:7002, worker 1")
    chief.ends(0, "Resuming")
    for role in server, survivor:
        role.ends(0, "export/1")


def storage_not_shared():
    own_disk = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs none "$0" && exec "$@"', OUTPUT]
    chief, worker, _ = Role("chief", 0), Role("worker", 0), Role("ps", 0, before=own_disk)
    chief.ends(2, "What ps 0 wrote under `output` did not reach the chief")
    worker.ends(0, "The run has failed")


def tasks_missing():
    Role("chief", 0, workers=2).ends(1, "from ps 0 at 127.0.0.1:7001, worker 0 at 127.0.0.1:7002, worker 1")


globals()[sys.argv[1]]()
