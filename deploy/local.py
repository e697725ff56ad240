"""A parameter-server cluster of real processes on this machine."""

import contextlib
import json
import os
import socket
import subprocess
import sys
import time

from causcf_core import files, progress
from causcf_core.errors import InputError, raise_for_code
from deploy import namespace

MAX_TASKS = 64


def train_locally(
    job_file: str, model: str, log_folder: str, workers: int, ps: int, open_ports: bool
) -> None:
    """Runs a chief, workers and servers until the chief ends. Only the chief writes to the terminal."""
    if min(workers, ps) < 1 or workers + ps > MAX_TASKS:
        raise InputError(
            f"A local cluster needs at least 1 worker and 1 server, and at most {MAX_TASKS} in all."
        )
    if not open_ports:
        namespace.require("Omit --workers and --ps", log_folder)
    files.make_folder(log_folder)
    progress.say(f"Starting a local cluster: {workers} worker(s), {ps} parameter server(s).")
    command = namespace.python(__name__, log_folder, str(workers), str(ps), job_file, "--model", model)
    code = namespace.run(command, private=not namespace.obstacle(log_folder))
    raise_for_code(code, f"The local cluster stopped; see above, and the logs in {log_folder}.")


def _supervise(log_folder: str, workers: int, ps: int, arguments: list[str]) -> int:
    ports = iter(_free_ports(1 + workers + ps))
    sizes = {"chief": 1, "worker": workers, "ps": ps}
    cluster = {role: [f"127.0.0.1:{next(ports)}" for _ in range(size)] for role, size in sizes.items()}
    tasks = {}
    for role, size in sizes.items():
        for index in range(size):
            config = json.dumps({"cluster": cluster, "task": {"type": role, "index": index}})
            with open(os.path.join(log_folder, f"{role}-{index}.log"), "w") as log:
                tasks[role, index] = subprocess.Popen(
                    namespace.python("trainer.task", *arguments),
                    env=os.environ | {"TF_CONFIG": config},
                    stdout=log,
                    stderr=None if role == "chief" else log,
                )
    while True:
        for (role, index), task in tasks.items():
            if (code := task.poll()) is None:
                continue
            if role == "chief" and code >= 0:
                return code
            progress.say(f"{role} {index} ended with code {code}. Run the command again to resume.")
            return 1
        time.sleep(0.1)


def _free_ports(count: int) -> list[int]:
    with contextlib.ExitStack() as stack:
        held = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [server.getsockname()[1] for server in held]


if __name__ == "__main__":
    sys.exit(_supervise(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]), sys.argv[4:]))
