"""Reading weights. On a cluster a message costs more than its bytes, so small ones travel together."""

import contextlib
import contextvars
from collections.abc import Iterator, Sequence
from typing import Any

import tensorflow as tf

_SMALL = 30_000  # weights; no variable this small is cut into shards


def is_small(variable: tf.Variable) -> bool:
    return variable.shape.num_elements() <= _SMALL


class _Parcels:
    """One for each server, sent for when a step first needs it, so that the gradient tape sees it."""

    def __init__(self, variables: Sequence[tf.Variable]) -> None:
        whole = [variable for variable in variables if not hasattr(variable, "_sharded_container")]
        self._small = {id(variable): variable for variable in whole if is_small(variable)}
        self._arrived: dict[int, tf.Tensor] = {}

    def read(self, variable: tf.Variable) -> tf.Tensor:
        if id(variable) not in self._small:
            return tf.convert_to_tensor(variable)
        if id(variable) not in self._arrived:
            beside = {key: other for key, other in self._small.items() if other.device == variable.device}
            self._arrived.update(zip(beside, _carry(list(beside.values())), strict=True))
        return self._arrived[id(variable)]


_parcels = contextvars.ContextVar[_Parcels | None]("parcels", default=None)


def read(variable: tf.Variable) -> tf.Tensor:
    parcels = _parcels.get()
    return parcels.read(variable) if parcels else tf.convert_to_tensor(variable)


@contextlib.contextmanager
def in_parcels(variables: Sequence[tf.Variable]) -> Iterator[None]:
    """For tracing one step, in which `read` then costs one message to each server and one back."""
    token = _parcels.set(_Parcels(variables))
    try:
        yield
    finally:
        _parcels.reset(token)


def _carry(variables: list[tf.Variable]) -> list[tf.Tensor]:
    server, shapes = variables[0].device, [variable.shape for variable in variables]

    def pack(parts: Sequence[tf.Tensor]) -> tf.Tensor:
        return tf.concat([tf.reshape(part, [-1]) for part in parts], axis=0)

    def unpack(parcel: tf.Tensor) -> list[tf.Tensor]:
        return list(map(tf.reshape, tf.split(parcel, [shape.num_elements() for shape in shapes]), shapes))

    @tf.custom_gradient
    def carry(*values: tf.Tensor) -> tuple[list[tf.Tensor], Any]:
        def carry_back(*gradients: tf.Tensor) -> list[tf.Tensor]:
            parcel = pack(gradients)
            with tf.device(server):
                return unpack(parcel)

        with tf.device(server):
            parcel = pack(values)
        return unpack(parcel), carry_back

    with tf.device(server):
        values = [tf.convert_to_tensor(variable) for variable in variables]
    return tf.nest.flatten(carry(*values))
