"""What one task of a submission has printed."""

import time

from causcf_core import progress
from causcf_core.errors import InputError, RunError, suggest
from causcf_core.settings import Job
from deploy.kubernetes.job_file import start_timeout
from deploy.kubernetes.kubectl import Kubectl
from deploy.kubernetes.names import INDEX, ROLE, label, name_of
from deploy.kubernetes.status import find, state_of


def read_logs(job: Job, role: str | None, index: int, previous: bool, tail: int | None, follow: bool) -> str:
    if tail is not None and tail < 0:
        raise InputError(f"--tail is a number of lines, not {tail}.")
    deadline = time.monotonic() + start_timeout(job).total_seconds()
    announced = False
    while (text := _try_reading(job, role, index, previous, tail, follow)) is None:
        if time.monotonic() > deadline:
            raise RunError("The pod has still not started. `causcf status` says what it waits for.")
        if not announced:
            progress.say("Waiting for the pod to start.")
            announced = True
        time.sleep(2)
    return text


def _try_reading(
    job: Job, role: str | None, index: int, previous: bool, tail: int | None, follow: bool
) -> str | None:
    """None if there will be something to follow."""
    kubectl = Kubectl(job.cluster)
    jobs, pods = find(kubectl, name_of(job))
    if not jobs:
        raise InputError(f"Nothing is submitted for {job.output}. Logs go with `cancel`, or after keep_for.")
    role = role or next(iter(jobs))
    if role not in jobs:
        raise InputError(f"The submission has no role {role!r}. {suggest(role, jobs)}")
    if not 0 <= index < (count := jobs[role]["spec"]["completions"]):
        raise InputError(f"There is no {role} {index}. The index runs from 0 to {count - 1}.")

    # A pod that waits to replace a failed one has nothing to show yet; the failed one has.
    started = [
        pod["metadata"]["name"]
        for pod in pods
        if (label(pod, ROLE), label(pod, INDEX)) == (role, str(index)) and pod["status"]["phase"] != "Pending"
    ]
    if not started and follow and state_of(jobs, pods) in ("pending", "running"):
        return None
    if not started:
        raise RunError(f"{role} {index} has not started. `causcf status` says what it waits for.")
    if previous and len(started) < 2:
        raise InputError(f"{role} {index} has no earlier attempt.")
    options = [f"--container={role}", f"--tail={-1 if tail is None else tail}", f"--follow={follow}"]
    return kubectl.run("logs", started[-2 if previous else -1], *options, stream=follow)
