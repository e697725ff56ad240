"""Ways to pair users with items, so that a model states its formula once for training and for scoring."""

from typing import NamedTuple, Protocol

import tensorflow as tf


class Pairing(Protocol):
    def user(self, values: tf.Tensor) -> tf.Tensor:
        """Spreads one value a user over the pairs."""

    def item(self, values: tf.Tensor) -> tf.Tensor:
        """Spreads one value an item over the pairs."""

    def dot(self, users: tf.Tensor, items: tf.Tensor) -> tf.Tensor:
        """Each pair's inner product of its user's and its item's vectors."""


class Aligned:
    """Row i of the users with row i of the items, or a single user with every item. Results are [pairs]."""

    def user(self, values: tf.Tensor) -> tf.Tensor:
        return values

    def item(self, values: tf.Tensor) -> tf.Tensor:
        return values

    def dot(self, users: tf.Tensor, items: tf.Tensor) -> tf.Tensor:
        return tf.reduce_sum(users * items, axis=1)


class Grid:
    """Every user with every item. Results broadcast to [users, items]."""

    def user(self, values: tf.Tensor) -> tf.Tensor:
        return values[:, None]

    def item(self, values: tf.Tensor) -> tf.Tensor:
        return values[None, :]

    def dot(self, users: tf.Tensor, items: tf.Tensor) -> tf.Tensor:
        return tf.matmul(users, items, transpose_b=True)


class Indexed(NamedTuple):
    """Each pair names a row of the users and a row of the items. Results are [pairs]."""

    user_row: tf.Tensor
    item_row: tf.Tensor

    def user(self, values: tf.Tensor) -> tf.Tensor:
        return take(values, self.user_row)

    def item(self, values: tf.Tensor) -> tf.Tensor:
        return take(values, self.item_row)

    def dot(self, users: tf.Tensor, items: tf.Tensor) -> tf.Tensor:
        return tf.reduce_sum(self.user(users) * self.item(items), axis=1)


def take(values: tf.Tensor, rows: tf.Tensor) -> tf.Tensor:
    """`tf.gather` whose gradient is summed at once into a tensor the size of `values`."""

    @tf.custom_gradient
    def gather(source: tf.Tensor):  # type: ignore[no-untyped-def]
        def gradient(upstream: tf.Tensor) -> tf.Tensor:
            return tf.math.unsorted_segment_sum(upstream, rows, tf.shape(source)[0])

        return tf.gather(source, rows), gradient

    return gather(values)
