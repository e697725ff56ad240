"""Ways to pair users with items, so that a model states its formula once for training and for scoring."""

from typing import Any, Protocol

import tensorflow as tf

# A matrix product makes this many inner products in the time that copying out one pair's vectors takes.
_GRID_ADVANTAGE = 64
_WIDE = 32  # from this width on, TensorFlow multiplies a list of cells ten times slower than compressed rows


class Pairing(Protocol):
    def user(self, values: tf.Tensor) -> tf.Tensor:
        """Spreads one value, or one vector, a user over the pairs."""

    def item(self, values: tf.Tensor) -> tf.Tensor:
        """Spreads one value, or one vector, an item over the pairs."""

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


class Indexed:
    """Each pair names a row of the users and a row of the items. Results are [pairs]."""

    def __init__(self, user_row: tf.Tensor, item_row: tf.Tensor) -> None:
        self.rows = self.user_row, self.item_row = user_row, item_row

    def user(self, values: tf.Tensor) -> tf.Tensor:
        return self._spread(values, self.user_row)

    def item(self, values: tf.Tensor) -> tf.Tensor:
        return self._spread(values, self.item_row)

    def dot(self, users: tf.Tensor, items: tf.Tensor) -> tf.Tensor:
        cells, shape = self._within_grid(users, items)
        return tf.cond(
            tf.reduce_prod(shape) <= _GRID_ADVANTAGE * tf.size(self.user_row, tf.int64),
            lambda: tf.gather_nd(Grid().dot(users, items), cells),
            lambda: Aligned().dot(tf.gather(users, self.user_row), tf.gather(items, self.item_row)),
        )

    def _spread(self, values: tf.Tensor, rows: tf.Tensor) -> tf.Tensor:
        return tf.gather(values, rows)

    def _within_grid(self, users: tf.Tensor, items: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        cells = tf.cast(tf.stack(self.rows, axis=1), tf.int64)
        return cells, tf.stack([tf.shape(side, tf.int64)[0] for side in (users, items)])


class IndexedForTraining(Indexed):
    """The same, with gradients that are summed straight into each user and item. Not for exports."""

    def dot(self, users: tf.Tensor, items: tf.Tensor) -> tf.Tensor:
        @tf.custom_gradient
        def products(users: tf.Tensor, items: tf.Tensor) -> tuple[tf.Tensor, Any]:
            def gradients(upstream: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
                cells, shape = self._within_grid(users, items)
                sides = tf.SparseTensor(cells, upstream, shape), users, items
                if users.shape[1] < _WIDE:
                    return _by_cells(*sides)
                in_order = tf.reduce_all(self.user_row[1:] >= self.user_row[:-1])
                return tf.cond(in_order, lambda: _by_rows(*sides), lambda: _by_cells(*sides))

            return Indexed.dot(self, users, items), gradients

        return products(users, items)

    def _spread(self, values: tf.Tensor, rows: tf.Tensor) -> tf.Tensor:
        @tf.custom_gradient
        def gather(values: tf.Tensor) -> tuple[tf.Tensor, Any]:
            def gradient(upstream: tf.Tensor) -> tf.Tensor:
                if values.shape.rank == 2:
                    return tf.math.unsorted_segment_sum(upstream, rows, tf.shape(values)[0])
                return tf.raw_ops.Bincount(arr=rows, size=tf.size(values), weights=upstream)

            return tf.gather(values, rows), gradient

        return gather(values)


def _by_cells(grid: tf.SparseTensor, users: tf.Tensor, items: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """The grid times the items, and its transpose times the users."""
    multiply = tf.sparse.sparse_dense_matmul
    return multiply(grid, items), multiply(grid, users, adjoint_a=True)


def _by_rows(grid: tf.SparseTensor, users: tf.Tensor, items: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """The same for cells that are in order of their rows."""
    ops = tf.raw_ops
    rows = ops.SparseTensorToCSRSparseMatrix(
        indices=grid.indices, values=grid.values, dense_shape=grid.dense_shape
    )
    columns = ops.SparseMatrixTranspose(input=rows, type=grid.dtype)
    return ops.SparseMatrixMatMul(a=rows, b=items), ops.SparseMatrixMatMul(a=columns, b=users)
