"""A parameter-server cluster of real processes on this machine, which restarts those that die or freeze."""

import contextlib
import json
import os
import random
import socket
import subprocess
import sys
import time
import uuid

from causcf_core import files, progress
from causcf_core.errors import InputError, RunError, exit_code, raise_for_code
from causcf_core.liveness import Pulse
from causcf_core.runs import RUN_ID, Run
from causcf_core.sections import load
from causcf_core.settings import Job
from causcf_core.training_state import claim
from deploy import namespace

MAX_TASKS = 64
_PORTS = range(20_000, 30_000)


def train_locally(job_file: str, job: Job, workers: int, ps: int, restart: bool, open_ports: bool) -> None:
    """Runs a chief, workers and servers until the run ends. Only the chief writes to the terminal."""
    if min(workers, ps) < 1 or workers + ps > MAX_TASKS:
        raise InputError(
            f"A local cluster needs at least 1 worker and 1 server, and at most {MAX_TASKS} in all."
        )
    if not open_ports:
        namespace.require("Omit --workers and --ps", job.output)
    name, folder = uuid.uuid4().hex, files.parent(job_file) or "."
    run_folder = Run(job, name).folder
    with claim(job, restart):  # here, so that it holds while the chief starts again
        progress.say(f"Starting a local cluster: {workers} worker(s), {ps} parameter server(s).")
        try:
            # A task that starts again must not read later edits.
            files.write_atomic(copy := files.join(run_folder, "job.toml"), files.read_bytes(job_file))
            command = namespace.python(__name__, copy, folder, job.train.model, name, str(workers), str(ps))
            code = namespace.run(command, private=not namespace.obstacle(job.output))
        finally:
            files.remove(run_folder)
    raise_for_code(code, f"The local cluster stopped; see above, and the logs in {_log_folder(job)}.")


def _log_folder(job: Job) -> str:
    folder = files.join(job.model_folder(job.train.model), "logs")
    # A process cannot write its output straight to an object store.
    return folder if files.is_local(folder) else os.path.abspath("causcf-logs")


class _Task:
    def __init__(self, job: Job, command: list[str], cluster: dict[str, list[str]], role: str, index: int):
        self.role, self.name, self.restarts = role, f"{role} {index}", 0
        self._settings, self._command, self._address = job.cluster, command, cluster[role][index]
        self._config = json.dumps({"cluster": cluster, "task": {"type": role, "index": index}})
        self._log = os.path.join(_log_folder(job), f"{role}-{index}.log")
        self._start()

    @property
    def started(self) -> bool:
        return self._pulse.started or self.restarts > 0

    def trouble(self) -> str | None:
        """What has become of it, unless it is running."""
        if (code := self.process.poll()) is not None:
            return f"was killed by signal {-code}" if code < 0 else f"ended with code {code}"
        # The chief opens its port only after waiting for the others.
        limit = self._settings.silence_timeout if self._pulse.started else 2 * self._settings.start_timeout
        if self._pulse.silence > limit.total_seconds():
            return f"has not answered for {limit.total_seconds():g} s"
        return None

    def stop(self) -> None:
        self._pulse.stop()
        self.process.kill()
        self.process.wait()

    def restart(self) -> None:
        self.stop()
        self.restarts += 1
        self._start()

    def _start(self) -> None:
        with open(self._log, "a" if self.restarts else "w") as log:
            self.process = subprocess.Popen(
                self._command,
                env=os.environ | {"TF_CONFIG": self._config},
                stdout=log,
                stderr=None if self.role == "chief" else log,
            )
        self._pulse = Pulse(self._address)


def _supervise(job_file: str, folder: str, model: str, name: str, workers: int, ps: int) -> None:
    job = load(Job, job_file, folder).with_model(model)
    run = Run(job, name)
    os.environ[RUN_ID] = name
    files.make_folder(_log_folder(job))
    ports = iter(_free_ports(1 + workers + ps))
    sizes = {"chief": 1, "worker": workers, "ps": ps}
    cluster = {role: [f"127.0.0.1:{next(ports)}" for _ in range(size)] for role, size in sizes.items()}
    command = namespace.python("trainer.task", job_file, "--model", model, f"--launched-from={folder}")
    tasks = [_Task(job, command, cluster, role, index) for role in sizes for index in range(sizes[role])]
    chief = tasks[0]

    while True:
        troubles = {task: trouble for task in tasks if (trouble := task.trouble())}
        if chief.process.returncode in (0, 2):
            sys.exit(chief.process.returncode)
        if (status := run.status()) and status.code is not None:
            if chief in troubles:
                sys.exit(status.code)
            troubles = {}  # the others leave once they see the ending
        for task, trouble in troubles.items():
            # Every lost server takes the chief with it.
            excused = sum(other.restarts for other in tasks if other.role == "ps") if task is chief else 0
            if task.restarts < job.cluster.restarts + excused:
                progress.say(f"{task.name} {trouble}. Restarting it.")
                task.restart()
                continue
            spent = f"{task.name} {trouble}, after {task.restarts} restart(s)."
            # The first start waits for every worker.
            if task.role != "worker" or not chief.started or sum(t.role == "worker" for t in tasks) == 1:
                raise RunError(f"{spent} Run again to resume.")
            progress.say(f"{spent} Going on without it.")
            task.stop()
            tasks.remove(task)
        time.sleep(0.1)


def _free_ports(count: int) -> list[int]:
    """From below the range that outgoing connections take theirs from, so each stays free for a restart."""
    ports: list[int] = []
    for port in random.sample(_PORTS, len(_PORTS)):
        with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port)):
            ports.append(port)
        if len(ports) == count:
            break
    return ports


if __name__ == "__main__":
    job_file, folder, model, name, workers, ps = sys.argv[1:]
    sys.exit(exit_code(lambda: _supervise(job_file, folder, model, name, int(workers), int(ps))))
