"""A job on Kubernetes: `submit`, `status`, `logs` and `cancel`."""

import os
import time

from causcf.stages import JobFile, open_job
from causcf_core import progress
from causcf_core.errors import InputError, RunError, raise_for_code
from causcf_core.settings import Job, load_job
from deploy.kubernetes import lifecycle, manifests, storage
from deploy.kubernetes.logs import read_logs
from deploy.kubernetes.names import name_of
from deploy.kubernetes.status import Status, read_status

_LONGEST_PAUSE = 15  # seconds between looks at the cluster
_MOST_MISSES = 20  # in a row, so that a wait outlasts an upgrade of the API server


def submit(
    job: JobFile,
    model: str | None = None,
    stage: str = "train",
    restart: bool = False,
    dry_run: bool = False,
    wait: bool = False,
) -> str:
    """Starts a stage on Kubernetes and returns the submission's name. An unfinished training run resumes.

    With `dry_run` it returns the manifests as YAML instead, and needs no cluster. With `wait` it returns
    when the stage has succeeded, and raises if it fails.
    """
    settings = open_job(job, model)
    objects = manifests.render(os.fspath(job), settings, stage, restart)
    if dry_run:
        if wait:
            raise InputError("--dry-run starts nothing to wait for. Omit --wait.")
        from deploy.kubernetes.printing import as_yaml

        return as_yaml(objects)

    lifecycle.submit(settings, objects)
    progress.say(f"Submitted {stage}. `causcf status` and `causcf logs` follow it.")
    for mount in storage.mounts(settings, stage):
        place = f"{settings.cluster.claim}:/{mount.get('subPath', '')}"
        progress.say(f"In the pods, {mount['mountPath']} is the volume claim's folder {place}")
    if wait:
        _wait(settings)
    return name_of(settings)


def status(job: JobFile) -> Status:
    """The state of the job's submission, its pods by role, and anything that holds it up."""
    return read_status(load_job(job))


def logs(
    job: JobFile,
    role: str | None = None,
    index: int = 0,
    previous: bool = False,
    tail: int | None = None,
    follow: bool = False,
) -> str:
    """What a task has printed, by default the chief. With `follow` it goes to stdout until the pod ends."""
    return read_logs(load_job(job), role, index, previous, tail, follow)


def cancel(job: JobFile) -> bool:
    """Stops and removes the job's submission, and says whether there was one. Its files stay."""
    settings = load_job(job)
    found = lifecycle.cancel(settings)
    progress.say(f"Removed {name_of(settings)}." if found else f"Nothing is submitted for {settings.output}.")
    return found


def _wait(job: Job) -> None:
    shown, misses, pause = "", 0, 0.5
    while True:
        time.sleep(pause := min(pause * 1.5, _LONGEST_PAUSE))
        try:
            now, misses = read_status(job), 0
        except RunError:
            if (misses := misses + 1) > _MOST_MISSES:
                raise
            continue
        if now.state in ("failed", "absent"):
            raise_for_code(now.exit_code or 1, now.summary)
        if now.summary != shown:
            progress.say(shown := now.summary)
        if now.state == "succeeded":
            return
