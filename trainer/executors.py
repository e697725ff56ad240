"""Where a shard's work runs: in this process, or on whichever worker of a cluster is free."""

import contextlib
import uuid
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from typing import Any, Protocol

import tensorflow as tf
from tensorflow.python.distribute.coordinator.cluster_coordinator import (
    ClosureAbortedError,
    ClosureInputError,
)

from causcf_core import files
from causcf_core.errors import InputError
from trainer.watchdog import name_some

CLUSTER_ERRORS = (tf.errors.OpError, ClosureAbortedError, ClosureInputError)
_MIN_SHARD_BYTES = 128 * 1024  # smaller pieces cost more in calls than they save in load


class Executor(Protocol):
    strategy: tf.distribute.Strategy
    workers: int

    def scope(self) -> AbstractContextManager[Any]:
        """Variables made within live where every worker can reach them."""

    def map(
        self, function: Callable[..., Any], calls: Iterable[tuple[Any, ...]], at_once: int
    ) -> Iterator[Any]:
        """Runs the `tf.function` once for each call, at most `at_once` at a time; yields results in order."""


class InProcess:
    workers = 1

    def __init__(self) -> None:
        self.strategy = tf.distribute.get_strategy()

    def scope(self) -> AbstractContextManager[Any]:
        return contextlib.nullcontext()

    def map(
        self, function: Callable[..., Any], calls: Iterable[tuple[Any, ...]], at_once: int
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

    def scope(self) -> AbstractContextManager[Any]:
        return self.strategy.scope()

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
        self, function: Callable[..., Any], calls: Iterable[tuple[Any, ...]], at_once: int
    ) -> Iterator[Any]:
        # With no cap to enforce, a full queue keeps fast workers from waiting for a slow one.
        window = at_once if at_once < self.workers else 4 * self.workers
        running: deque[Any] = deque()
        for call in calls:
            if len(running) >= window:
                yield self._fetch(running.popleft())
            running.append(self._coordinator.schedule(function, args=call))
        while running:
            yield self._fetch(running.popleft())
        self._coordinator.join()

    def _fetch(self, pending: Any) -> Any:
        result = pending.fetch()
        self._note_progress()
        return result
