"""The objects of one submission: an Indexed Job for each role, and what their pods need."""

import json
import math
import uuid

from causcf_core.errors import InputError, suggest
from causcf_core.runs import RUN_ID
from causcf_core.settings import Job
from deploy.kubernetes import job_file, pods, storage
from deploy.kubernetes.names import FOLLOWERS, INSTANCE, ROLE, RUN, Object, name_of

STAGES = ("prepare", "rdd", "train", "evaluate")
MAX_TASKS = 1000  # TF_CONFIG lists them all, and Linux allows a variable 128 KB
_JOB_FILE = f"{job_file.FOLDER}/{job_file.NAME}"


def render(path: str, job: Job, stage: str = "train", restart: bool = False) -> list[Object]:
    """In a safe order to create them: the NetworkPolicy first, and the Jobs last."""
    _check(path, job, stage, restart)
    name, run = name_of(job), uuid.uuid4().hex
    ours = {INSTANCE: name, RUN: run}

    def named(version: str, kind: str, role: str = "", **fields: object) -> Object:
        metadata = {"name": f"{name}-{role}" if role else name, "labels": _labels(ours, role)}
        if job.cluster.namespace:
            metadata["namespace"] = job.cluster.namespace
        return {"apiVersion": version, "kind": kind, "metadata": metadata, **fields}

    # A TensorFlow task runs whatever it is sent, so only this run's own pods may reach it.
    peers = {"from": [{"podSelector": {"matchLabels": ours}}], "ports": [{"port": pods.PORT}]}
    policy: Object = {"podSelector": {"matchLabels": {INSTANCE: name}}, "policyTypes": ["Ingress"]}
    if stage == "train":
        policy["ingress"] = [peers]
    objects = [
        named("networking.k8s.io/v1", "NetworkPolicy", spec=policy),
        named("v1", "ConfigMap", immutable=True, data={job_file.NAME: job_file.for_pods(path, job)}),
    ]
    if stage == "train":
        # The chief is ready only once it has reached the others, so names must resolve before that.
        service = {"clusterIP": "None", "publishNotReadyAddresses": True, "selector": ours}
        objects.append(named("v1", "Service", spec=service | {"ports": [{"port": pods.PORT}]}))

    for role, count in (_sizes(job) if stage == "train" else {stage: 1}).items():
        metadata = {"labels": _labels(ours, role)}
        if role != "worker":  # a worker is the only task whose loss costs no progress
            metadata["annotations"] = {"cluster-autoscaler.kubernetes.io/safe-to-evict": "false"}
        spec = _task(job, role, run, restart) if stage == "train" else _stage(job, stage)
        template = {"metadata": metadata, "spec": spec}
        objects.append(named("batch/v1", "Job", role, spec=_rules(job, role, count) | {"template": template}))
    return objects


def _check(path: str, job: Job, stage: str, restart: bool) -> None:
    if stage not in STAGES:
        raise InputError(f"There is no stage named {stage!r}. {suggest(stage, STAGES)}")
    if restart and stage != "train":
        raise InputError(f"--restart discards a checkpoint, and {stage} has none.")
    if not job.cluster.image:
        raise InputError(f"{path}: cluster.image is required: an image built from causcf's Dockerfile.")
    if job.cluster.workers + job.cluster.ps > MAX_TASKS:
        raise InputError(f"{path}: cluster.workers and cluster.ps may add up to at most {MAX_TASKS:,}.")


def _labels(ours: dict[str, str], role: str) -> dict[str, str]:
    return {"app.kubernetes.io/name": "causcf", **ours, **({ROLE: role} if role else {})}


def _sizes(job: Job) -> dict[str, int]:
    return {"chief": 1, "ps": job.cluster.ps, "worker": job.cluster.workers}


def _task(job: Job, role: str, run: str, restart: bool) -> Object:
    name = name_of(job)
    addresses = {
        kind: [f"{name}-{kind}-{index}.{name}:{pods.PORT}" for index in range(count)]
        for kind, count in _sizes(job).items()
    }
    # The task takes its index from JOB_COMPLETION_INDEX, which an Indexed Job sets.
    config = json.dumps({"cluster": addresses, "task": {"type": role}}, separators=(",", ":"))
    command = pods.python("trainer.task", _JOB_FILE, "--model", job.train.model)
    container = {"name": role, "command": [*command, "--restart"] if restart else command}
    return pods.pod(
        job,
        getattr(job.cluster.pods, role),
        container | pods.listening(job, role),
        {"TF_CONFIG": config, RUN_ID: run},
        storage.mounts(job, "train"),
    )


def _stage(job: Job, stage: str) -> Object:
    size = job.cluster.pods.stage
    options = {
        "prepare": ["--", f"--direct_num_workers={math.ceil(size.cpu)}"],
        "evaluate": ["--model", job.train.model],
    }
    container = {"name": stage, "command": pods.python("causcf", stage, _JOB_FILE, *options.get(stage, []))}
    return pods.pod(job, size, container, {}, storage.mounts(job, stage))


def _rules(job: Job, role: str, count: int) -> Object:
    """How many pods run, which failures are retried, and when it all goes away."""
    cluster = job.cluster
    if role in FOLLOWERS:
        budget = {"backoffLimitPerIndex": cluster.restarts}
        if role == "ps":  # training goes on without a worker, but not without a server
            budget["maxFailedIndexes"] = 0
    else:  # the chief also starts again for every server that does
        budget = {"backoffLimit": cluster.restarts * (1 + cluster.ps if role == "chief" else 1)}
    evicted = {"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget", "status": "True"}]}
    refused = {
        "action": "FailIndex" if role in FOLLOWERS else "FailJob",
        "onExitCodes": {"operator": "In", "values": [2]},
    }
    return {
        "completionMode": "Indexed",
        "completions": count,
        "parallelism": count,
        **budget,
        "podFailurePolicy": {"rules": [evicted, refused]},
        "podReplacementPolicy": "Failed",  # two pods must never answer to one name
        "activeDeadlineSeconds": math.ceil(cluster.time_limit.total_seconds()),
        "ttlSecondsAfterFinished": math.ceil(cluster.keep_for.total_seconds()),
    }
