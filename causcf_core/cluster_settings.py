"""The job file's `[cluster]` section."""

from datetime import timedelta
from typing import Annotated

from pydantic import Field

from causcf_core.sections import Count, Duration, Section

Timeout = Annotated[Duration, Field(ge=timedelta(seconds=1), le=timedelta(days=7))]


class Cluster(Section, frozen=True):
    image: str | None = None
    workers: Count = 2
    ps: Count = 1

    # These hold for any cluster, however it was started.
    start_timeout: Timeout = timedelta(minutes=10)  # for a task to start, or to start again
    silence_timeout: Timeout = timedelta(seconds=30)  # after which a task that answers nothing is lost
    progress_timeout: Timeout = timedelta(minutes=15)  # for a shard or a checkpoint
    restarts: Annotated[int, Field(ge=0, le=1000, strict=True)] = 5  # of any one task
