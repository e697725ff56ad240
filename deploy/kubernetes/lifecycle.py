"""Starts and removes a submission, so that no pod ever runs without its NetworkPolicy."""

import contextlib
import json
import time

from causcf_core import progress
from causcf_core.errors import InputError, RunError
from causcf_core.settings import Job
from deploy.kubernetes import storage
from deploy.kubernetes.kubectl import Kubectl
from deploy.kubernetes.names import INSTANCE, RUN, Object, label, name_of
from deploy.kubernetes.status import ending, find, state_of

_KINDS = "jobs.batch,services,configmaps,networkpolicies.networking.k8s.io"  # in the order of removal
_STOP_SECONDS = 120


def submit(job: Job, objects: list[Object]) -> None:
    """Creates the Jobs suspended, then what they own, and only then lets them start."""
    kubectl, name, claim = Kubectl(job.cluster), name_of(job), job.cluster.claim
    jobs = [item for item in objects if item["kind"] == "Job"]
    if any("persistentVolumeClaim" in volume for volume in jobs[0]["spec"]["template"]["spec"]["volumes"]):
        found = kubectl.get("persistentvolumeclaims", f"metadata.name={claim}", by="field-selector")
        storage.check_claim(found[0] if found else None, claim, shared=len(jobs) > 1)

    busy = InputError(f"{name} is already submitted for {job.output}. Wait for it, or run `causcf cancel`.")
    earlier = kubectl.get(_KINDS, f"{INSTANCE}={name}")
    if earlier and state_of(*find(kubectl, name)) not in ("absent", "succeeded", "failed"):
        raise busy
    _remove(kubectl, earlier)

    try:
        owners = [
            _reference(kubectl.create(item | {"spec": item["spec"] | {"suspend": True}})) for item in jobs
        ]
        for item in objects:
            if item["kind"] != "Job":  # Kubernetes deletes it once the last of its owners has gone
                kubectl.create(item | {"metadata": item["metadata"] | {"ownerReferences": owners}})
        _suspend(kubectl, jobs, False)
    except BaseException as error:
        with contextlib.suppress(InputError, RunError):
            _remove(kubectl, kubectl.get(_KINDS, f"{RUN}={label(jobs[0], RUN)}"))
        if isinstance(error, RunError) and "(AlreadyExists)" in str(error):
            raise busy from None
        raise


def cancel(job: Job) -> bool:
    """Whether there was anything to remove."""
    kubectl = Kubectl(job.cluster)
    objects = kubectl.get(_KINDS, f"{INSTANCE}={name_of(job)}")
    _remove(kubectl, objects)
    return bool(objects)


def _remove(kubectl: Kubectl, objects: list[Object]) -> None:
    """Stops the pods first, since deleting the Jobs would take the NetworkPolicy along at once."""
    if not objects:
        return
    if unfinished := [item for item in objects if item["kind"] == "Job" and not ending(item)]:
        _suspend(kubectl, unfinished, True)
    # By run, so that a submission made meanwhile is left alone.
    ours = f"--selector={RUN} in ({','.join({label(item, RUN) for item in objects})})"
    live = "--field-selector=status.phase!=Succeeded,status.phase!=Failed"
    deadline, told = time.monotonic() + _STOP_SECONDS, False
    while left := kubectl.run("get", "pods", ours, live, "--output=name").split():
        if time.monotonic() > deadline:
            raise RunError(
                f"{len(left)} pod(s), such as {left[0]}, did not stop within {_STOP_SECONDS} seconds. Their "
                "node may be unreachable. The NetworkPolicy stays until `causcf cancel` finds them gone."
            )
        if not told:
            progress.say(f"Waiting for {len(left)} pod(s) to stop.")
            told = True
        time.sleep(0.5)
    kubectl.run("delete", _KINDS, ours, "--ignore-not-found")


def _suspend(kubectl: Kubectl, jobs: list[Object], suspend: bool) -> None:
    names = [item["metadata"]["name"] for item in jobs]
    kubectl.run("patch", "jobs.batch", *names, "--patch=" + json.dumps({"spec": {"suspend": suspend}}))


def _reference(owner: Object) -> Object:
    return {key: (owner | owner["metadata"])[key] for key in ("apiVersion", "kind", "name", "uid")}
