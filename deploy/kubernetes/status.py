"""How a submission stands, and what holds it up."""

import collections
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

from causcf_core.settings import Job
from deploy.kubernetes.kubectl import Kubectl
from deploy.kubernetes.names import FOLLOWERS, INDEX, INSTANCE, ROLE, RUN, Object, label, name_of

State = Literal["absent", "suspended", "pending", "running", "succeeded", "failed"]
_MOST_PROBLEMS = 8
_QUOTED_LINES = 5


@dataclass(frozen=True)
class Tasks:
    """The pods of one role."""

    wanted: int
    pending: int
    running: int
    succeeded: int
    failed: int  # every attempt counts


@dataclass(frozen=True)
class Status:
    name: str
    state: State
    roles: dict[str, Tasks] = field(default_factory=dict)
    problems: tuple[str, ...] = ()
    exit_code: int | None = None  # of the chief or the stage, when it last ended

    @property
    def summary(self) -> str:
        if self.state == "absent":
            return f"{self.name}: absent. It was never submitted, was cancelled, or ended and was removed."
        lines = [f"{self.name}: {self.state}"]
        for role, tasks in self.roles.items():
            counts = [f"{count} {phase}" for phase, count in vars(tasks).items() if count]
            lines.append(f"  {role}: {', '.join(counts)}")
        return "\n".join([*lines, *self.problems])


def ending(job: Object) -> Object | None:
    """The condition with which a Job ended, if it has."""
    conditions = job.get("status", {}).get("conditions", [])
    return next(
        (c for c in conditions if c["type"] in ("Complete", "Failed") and c["status"] == "True"), None
    )


def find(kubectl: Kubectl, name: str) -> tuple[dict[str, Object], list[Object]]:
    """The submission's Jobs by role, the leading one first, and its pods from the oldest on."""
    found = kubectl.get("jobs.batch,pods", f"{INSTANCE}={name}")
    jobs = {label(item, ROLE): item for item in found if item["kind"] == "Job"}
    jobs = dict(sorted(jobs.items(), key=lambda pair: pair[0] in FOLLOWERS))
    runs = {label(item, RUN) for item in jobs.values()}
    pods = [item for item in found if item["kind"] == "Pod" and label(item, RUN) in runs]
    return jobs, sorted(pods, key=_age)


def _age(pod: Object) -> tuple[str, bool, list[str]]:
    """Times have whole seconds. A task's attempts never overlap, so those of one second go by their ends."""
    ends = [end.get("finishedAt") or "" for end in _containers(pod, "terminated")]
    return pod["metadata"]["creationTimestamp"], pod["status"]["phase"] not in ("Succeeded", "Failed"), ends


def state_of(jobs: dict[str, Object], pods: list[Object]) -> State:
    if (leader := next(iter(jobs), FOLLOWERS[0])) in FOLLOWERS:
        return "absent"
    if end := ending(jobs[leader]):
        return "succeeded" if end["type"] == "Complete" else "failed"
    if jobs[leader]["spec"].get("suspend"):
        return "suspended"
    attempts = [pod for pod in pods if label(pod, ROLE) == leader]
    if any(pod["status"]["phase"] == "Running" for pod in attempts):
        return "running"
    # Once the servers have gone, Kubernetes' next try of the chief can only repeat its message.
    return "failed" if "ps" in jobs and ending(jobs["ps"]) and _exit_code(attempts) == 1 else "pending"


def read_status(job: Job) -> Status:
    kubectl, name = Kubectl(job.cluster), name_of(job)
    jobs, pods = find(kubectl, name)
    if (state := state_of(jobs, pods)) == "absent":
        return Status(name, state)

    phases = collections.Counter((label(pod, ROLE), pod["status"]["phase"]) for pod in pods)
    roles = {
        role: Tasks(
            wanted=item["spec"]["completions"],
            pending=phases[role, "Pending"],
            running=phases[role, "Running"],
            succeeded=item["status"].get("succeeded", 0),
            failed=item["status"].get("failed", 0),
        )
        for role, item in jobs.items()
    }
    problems = [] if state == "succeeded" else [*_of_jobs(jobs), *_of_pods(pods)]
    waiting = [jobs[role] for role, n in roles.items() if n.pending + n.running + n.succeeded < n.wanted]
    waiting += [pod for pod in pods if pod["status"]["phase"] == "Pending"]
    if waiting and state in ("pending", "running"):
        problems += _of_events(kubectl, waiting)
    code = _exit_code([pod for pod in pods if label(pod, ROLE) not in FOLLOWERS])
    return Status(name, state, roles, _brief(problems), code)


def _exit_code(attempts: list[Object]) -> int | None:
    codes = [end["exitCode"] for pod in attempts for end in _containers(pod, "terminated")]
    return codes[-1] if codes else None


Problem = tuple[str, str]  # whose it is, and what


def _of_jobs(jobs: dict[str, Object]) -> Iterator[Problem]:
    for role, job in jobs.items():
        if (end := ending(job)) and end["type"] == "Failed":
            yield role, f"gave up ({end.get('reason')}): {end.get('message')}"


def _of_pods(pods: list[Object]) -> Iterator[Problem]:
    """Why tasks wait, and how each last failed."""
    failures = {_who(pod): pod for pod in pods if pod["status"]["phase"] == "Failed"}
    for who, pod in sorted(failures.items(), key=lambda pair: label(pair[1], ROLE) in FOLLOWERS):
        for end in _containers(pod, "terminated"):
            quote = "".join(f"\n    {line}" for line in end.get("message", "").splitlines()[-_QUOTED_LINES:])
            yield who, f"exited with {end['exitCode']} ({end.get('reason', 'Error')}){quote}"
        if reason := pod["status"].get("reason"):
            yield who, f"{reason}: {pod['status'].get('message', '')}"
    for pod in pods:
        unplaced = [c for c in pod["status"].get("conditions", []) if c["type"] == "PodScheduled"]
        for cause in [*unplaced, *_containers(pod, "waiting")]:
            if cause.get("message"):
                yield _who(pod), f"{cause.get('reason')}: {cause['message']}"


def _of_events(kubectl: Kubectl, waiting: list[Object]) -> Iterator[Problem]:
    """A quota, a missing account or a volume that will not mount shows nowhere else."""
    warnings = kubectl.get("events", "type=Warning", by="field-selector")
    latest = {
        event["involvedObject"].get("uid"): event
        for event in sorted(warnings, key=lambda event: event.get("lastTimestamp") or "")
        if event.get("reason") in ("FailedCreate", "FailedMount", "FailedAttachVolume")
    }
    for item in waiting:
        if event := latest.get(item["metadata"]["uid"]):
            yield _who(item), f"{event['reason']}: {event.get('message')}"


def _containers(pod: Object, state: str) -> list[Object]:
    """Ours alone: a cluster may add containers of its own."""
    ours = [
        entry for entry in pod["status"].get("containerStatuses", []) if entry["name"] == label(pod, ROLE)
    ]
    return [entry["state"][state] for entry in ours if state in entry.get("state", {})]


def _who(item: Object) -> str:
    role = label(item, ROLE)
    return f"{role} {label(item, INDEX)}".strip() if role in FOLLOWERS else role


def _brief(problems: list[Problem]) -> tuple[str, ...]:
    """201 workers with one complaint make one line."""
    sharing = collections.defaultdict(list)
    for who, what in problems:
        sharing[what].append(who)
    lines = [
        f"{who[0]}{f' and {len(who) - 1} more' if who[1:] else ''}: {what}" for what, who in sharing.items()
    ]
    extra = len(lines) - _MOST_PROBLEMS
    return tuple(lines if extra <= 0 else [*lines[:_MOST_PROBLEMS], f"And {extra} more problem(s)."])
