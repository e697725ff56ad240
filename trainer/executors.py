"""Where a shard's work runs: in this process, or on whichever worker of a cluster is free."""

import contextlib
import re
import uuid
from collections.abc import Callable, Iterable, Iterator
from concurrent import futures
from contextlib import AbstractContextManager
from typing import Any, Protocol

import tensorflow as tf
from tensorflow.python.distribute.coordinator.cluster_coordinator import (
    ClosureAbortedError,
    ClosureInputError,
)

from causcf_core import files
from causcf_core.errors import InputError
from trainer import weights
from trainer.watchdog import name_some

CLUSTER_ERRORS = (tf.errors.OpError, ClosureAbortedError, ClosureInputError)
_MIN_SHARD_BYTES = 128 * 1024  # smaller pieces cost more in calls than they save in load

# The coordinator prints pages about each lost task, where the watchdog and the error say it in a line.
_COMPLAINTS = ("Worker %s failed", "Remote function on", "Cluster update failed", " /job:worker/task:%d enc")
tf.get_logger().addFilter(lambda record: not str(record.msg).startswith(_COMPLAINTS))


def describe(error: Exception) -> str:
    """One of `CLUSTER_ERRORS` in a line or two. Its own text has pages of stack traces."""
    if remote := re.findall(r"remote target /job:(\w+)/replica:0/task:(\d+)", str(error)):
        role, index = max(remote, key=lambda task: task[0] == "ps")  # a worker only passes on a server's
        return f"A call to {role} {index} failed with {type(error).__name__}: ...{str(error).strip()[-200:]}"
    return f"{type(error).__name__}: ...{str(error).strip()[-600:]}"


class Executor(Protocol):
    workers: int

    def scope(self) -> AbstractContextManager[Any]:
        """Variables made within live where every worker can reach them."""

    def run(self, step: Callable[[], tf.Tensor], variables: list[tf.Variable]) -> tf.Tensor:
        """Traces one step over a model with these variables."""

    def map(
        self, function: Callable[..., Any], calls: Iterable[tuple[Any, ...]], at_once: Callable[[], int]
    ) -> Iterator[Any]:
        """Runs the `tf.function` once for each call, `at_once()` at a time. Yields results as they come."""


class InProcess:
    workers = 1

    def scope(self) -> AbstractContextManager[Any]:
        return contextlib.nullcontext()

    def run(self, step: Callable[[], tf.Tensor], variables: list[tf.Variable]) -> tf.Tensor:
        return step()

    def map(
        self, function: Callable[..., Any], calls: Iterable[tuple[Any, ...]], at_once: Callable[[], int]
    ) -> Iterator[Any]:
        return (tf.nest.map_structure(lambda value: value.numpy(), function(*call)) for call in calls)


class OnCluster:
    """One task a shard. A dataset per worker would have every worker read the same shards."""

    def __init__(
        self,
        resolver: tf.distribute.cluster_resolver.ClusterResolver,
        note_progress: Callable[[], None] = lambda: None,
    ) -> None:
        self._note_progress = note_progress
        self._cluster = cluster = resolver.cluster_spec()
        self.workers = cluster.num_tasks("worker")
        partitioner = tf.distribute.experimental.partitioners.MinSizePartitioner(
            _MIN_SHARD_BYTES, max_shards=cluster.num_tasks("ps")
        )
        self.strategy = tf.distribute.ParameterServerStrategy(resolver, partitioner)
        self._coordinator = tf.distribute.coordinator.ClusterCoordinator(self.strategy)
        self._waiting = futures.ThreadPoolExecutor(2 * self.workers)

    def scope(self) -> AbstractContextManager[Any]:
        return self.strategy.scope()

    def run(self, step: Callable[[], tf.Tensor], variables: list[tf.Variable]) -> tf.Tensor:
        return self.strategy.run(weights.in_parcels(variables)(step))

    def check_storage(self, folder: str) -> None:
        """Each server writes its own part of a checkpoint, and each worker reads records by their path."""
        folder = files.join(folder, uuid.uuid4().hex)
        tasks = [(role, index) for role in ("ps", "worker") for index in self._cluster.task_indices(role)]
        for role, index in tasks:
            refusals = (
                tf.errors.PermissionDeniedError,
                tf.errors.NotFoundError,
                tf.errors.FailedPreconditionError,
            )
            with contextlib.suppress(*refusals), tf.device(f"/job:{role}/task:{index}/cpu:0"):
                tf.io.write_file(files.join(folder, f"{role} {index}"), "")
        written = set(files.list_names(folder))
        files.remove(folder)
        if apart := [f"{role} {index}" for role, index in tasks if f"{role} {index}" not in written]:
            raise InputError(
                f"What {name_some(apart)} wrote under `output` did not reach the chief. Every task needs "
                "it at the same path, writable, on storage that all share."
            )

    def map(
        self, function: Callable[..., Any], calls: Iterable[tuple[Any, ...]], at_once: Callable[[], int]
    ) -> Iterator[Any]:
        running: dict[futures.Future[Any], Any] = {}  # each with the remote value that it fetches
        for call in calls:
            # With no cap to enforce, a queue keeps workers from waiting for the chief.
            while len(running) >= (cap if (cap := at_once()) < self.workers else 2 * self.workers):
                yield self._take_finished(running)
            value = self._coordinator.schedule(function, args=call)
            running[self._waiting.submit(value.fetch)] = value
        while running:
            yield self._take_finished(running)
        self._coordinator.join()

    def _take_finished(self, running: dict[futures.Future[Any], Any]) -> Any:
        finished = next(futures.as_completed(running))
        value = running.pop(finished)
        self._note_progress()
        if finished.exception():
            self._coordinator.join()  # raises the first failure, for which the other calls were cancelled
            # Otherwise a worker was lost before it sent its result, and another has redone the call.
            return value.fetch()
        return finished.result()
