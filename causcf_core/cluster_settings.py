"""The job file's `[cluster]` section."""

import re
from datetime import timedelta
from typing import Annotated

from pydantic import AfterValidator, Field

from causcf_core.sections import Count, Duration, Location, Section


def _like(pattern: str, advice: str) -> AfterValidator:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text, re.ASCII):
            raise ValueError(advice)
        return text

    return AfterValidator(check)


_LOWER = "[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?"
_DOTTED = rf"(?=[^/]{{1,253}}(/|\Z)){_LOWER}(\.{_LOWER})*"
_WORD = r"[A-Za-z0-9]([-\w.]{0,61}[A-Za-z0-9])?"

Timeout = Annotated[Duration, Field(ge=timedelta(seconds=1), le=timedelta(days=7))]
Lifetime = Annotated[Duration, Field(ge=timedelta(seconds=1), le=timedelta(days=366))]
Image = Annotated[str, _like(r"\w[-\w.:/@]{0,511}", 'write an image such as "registry.example/causcf:1"')]
Namespace = Annotated[str, _like(_LOWER, "use at most 63 lower-case letters, digits and hyphens")]
Name = Annotated[str, _like(_DOTTED, "a name in Kubernetes has lower-case letters, digits, hyphens and dots")]
Label = Annotated[str, _like(f"({_DOTTED}/)?{_WORD}", 'write a key such as "example.com/pool"')]
LabelValue = Annotated[str, _like(f"({_WORD})?", "use at most 63 letters, digits, hyphens and dots")]
# Kubernetes would take "8" for 8 bytes, and "512m" for half of one.
Memory = Annotated[str, _like(r"[1-9]\d{0,6}(\.\d{1,3})?[MGT]i?", 'write a size such as "512Mi" or "8Gi"')]
Variable = Annotated[
    str,
    _like(
        r"(?!(TF_CONFIG|JOB_COMPLETION_INDEX|CAUSCF_RUN_ID)\Z)[A-Za-z_]\w*",
        "use letters, digits and _, and leave TF_CONFIG, JOB_COMPLETION_INDEX and CAUSCF_RUN_ID to `submit`",
    ),
]
Text = Annotated[str, _like(r"[^\0]{0,30000}", "use at most 30,000 characters, and no NUL")]
Account = Annotated[int, Field(ge=1, lt=2**31, strict=True)]


class Pod(Section, frozen=True):
    """What each pod of one role asks for, and where it may run."""

    cpu: Annotated[float, Field(ge=0.1, le=1024, strict=True)] = 2
    memory: Memory = "4Gi"
    node_selector: dict[Label, LabelValue] = Field(default_factory=dict)
    tolerate: tuple[Label, ...] = ()  # the keys of taints


class LargePod(Pod, frozen=True):
    memory: Memory = "8Gi"


class Pods(Section, frozen=True):
    chief: LargePod = LargePod()
    worker: Pod = Pod()
    ps: Pod = Pod()
    stage: LargePod = LargePod()  # the one pod of any stage but `train`


class Cluster(Section, frozen=True):
    image: Image | None = None
    workers: Count = 2
    ps: Count = 1

    # These hold for any cluster, however it was started.
    start_timeout: Timeout = timedelta(minutes=10)  # for a task to start, or to start again
    silence_timeout: Timeout = timedelta(seconds=30)  # after which a task that answers nothing is lost
    progress_timeout: Timeout = timedelta(minutes=15)  # for a shard or a checkpoint
    restarts: Annotated[int, Field(ge=0, le=1000, strict=True)] = 5  # of any one task

    # The rest is for Kubernetes.
    context: Annotated[Text, Field(min_length=1)] | None = None
    namespace: Namespace | None = None
    claim: Name = "causcf"
    mount: Location | None = None  # the folder that is the claim's root; by default `/`
    user: Account = 10001  # as in the Dockerfile
    group: Account = 10001
    service_account: Name | None = None
    image_pull_secret: Name | None = None
    env: dict[Variable, Text] = Field(default_factory=dict)
    pods: Pods = Pods()
    time_limit: Lifetime = timedelta(days=7)
    keep_for: Lifetime = timedelta(days=1)  # after the end, for `status` and `logs`
