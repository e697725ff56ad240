"""Where a shard's work runs: in this process, or on whichever worker of a cluster is free."""

import contextlib
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from typing import Any, Protocol

import tensorflow as tf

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

    def __init__(self, resolver: tf.distribute.cluster_resolver.ClusterResolver) -> None:
        cluster = resolver.cluster_spec()
        self.workers = cluster.num_tasks("worker")
        partitioner = tf.distribute.experimental.partitioners.MinSizePartitioner(
            _MIN_SHARD_BYTES, max_shards=cluster.num_tasks("ps")
        )
        self.strategy = tf.distribute.ParameterServerStrategy(resolver, partitioner)
        self._coordinator = tf.distribute.coordinator.ClusterCoordinator(self.strategy)

    def scope(self) -> AbstractContextManager[Any]:
        return self.strategy.scope()

    def map(
        self, function: Callable[..., Any], calls: Iterable[tuple[Any, ...]], at_once: int
    ) -> Iterator[Any]:
        # With no cap to enforce, a full queue keeps fast workers from waiting for a slow one.
        window = at_once if at_once < self.workers else 4 * self.workers
        running: deque[Any] = deque()
        for call in calls:
            if len(running) >= window:
                yield running.popleft().fetch()
            running.append(self._coordinator.schedule(function, args=call))
        while running:
            yield running.popleft().fetch()
        self._coordinator.join()
