"""Scores users and items in bulk through an export, so that the numbers are those that get served."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import tensorflow as tf

from causcf_core.exports import read_card
from trainer.columns import argument_name, table_columns

_ROWS_AT_ONCE = 8192
_PAIRS_AT_ONCE = 65_536  # keeps each intermediate in the processor's cache
_USERS_PER_TILE, _ITEMS_PER_TILE = 256, 8192


class Effects(NamedTuple):
    p_control: np.ndarray  # chances of a purchase
    p_treated: np.ndarray  # at the first level above the control
    ite: np.ndarray  # in the outcome's units
    y_control: np.ndarray | None = None  # the expected quantity or amount, if that is the outcome
    y_treated: np.ndarray | None = None
    ite_by_level: np.ndarray | None = None  # with more than two levels: a last axis for them, zero first

    @property
    def ranked_by(self) -> np.ndarray:
        return self.ite


class Scores(NamedTuple):
    """All that a model says if it yields no effect."""

    score: np.ndarray

    @property
    def ranked_by(self) -> np.ndarray:
        return self.score


class Scorer:
    def __init__(self, export: str) -> None:
        self.card = read_card(export)
        self._named = Effects if self.card.yields_effect else Scores
        self._loaded = tf.saved_model.load(export)
        self._compiled: dict[tuple[int, ...], Callable[..., tuple[tf.Tensor, tf.Tensor]]] = {}

    def known_items(self) -> pa.Array:
        return pa.array(self._call("catalogue")["item_id"], pa.string())

    def user_vectors(self, user_id: pa.Array, features: pa.Table) -> np.ndarray:
        """`features` has the columns of `card.user_features`, one row for each id."""
        return self._tower("user_vectors", "user_id", user_id, features)["vectors"]

    def item_vectors(self, item_id: pa.Array, features: pa.Table) -> tuple[np.ndarray, np.ndarray]:
        """Also each item's support, [items, levels above the control]. A caveat leaves none supported."""
        outputs = self._tower("item_vectors", "item_id", item_id, features)
        supported = outputs.get("supported_by_level", outputs["supported"][:, None])
        return outputs["vectors"], supported & (self.card.caveat is None)

    def results(
        self, users: np.ndarray, items: np.ndarray, user_row: np.ndarray, item_row: np.ndarray
    ) -> Effects | Scores:
        """Each pair names a row of the user vectors and a row of the item vectors."""
        parts, signature = [], "effects" if self.card.yields_effect else "scores"
        for part in _slices(len(user_row), _PAIRS_AT_ONCE):
            (own_users, user), (own_items, item) = (
                _in_use(users, user_row[part]),
                _in_use(items, item_row[part]),
            )
            parts.append(
                self._call(signature, users=own_users, items=own_items, user_row=user, item_row=item)
            )
        return self._named(**_concatenate(parts))

    def top(self, users: np.ndarray, items: np.ndarray, count: int) -> tuple[np.ndarray, Effects | Scores]:
        """The rows of each user's best items, and their results, all [users, count]. Exact."""
        count = min(count, len(items))
        best = self._best_rows(users, items, count)
        # The compiler rounds differently, so the numbers and their order come from the graph that is served.
        results = self.results(users, items, np.repeat(np.arange(len(users)), count), best.ravel())
        order = np.argsort(-results.ranked_by.reshape(best.shape), axis=1, kind="stable")
        order += count * np.arange(len(users))[:, None]
        in_order = {name: values[order] for name, values in results._asdict().items() if values is not None}
        return best.ravel()[order], self._named(**in_order)

    def _best_rows(self, users: np.ndarray, items: np.ndarray, count: int) -> np.ndarray:
        """[users, count], rising. The grid is cut into tiles, whose best then compete."""
        if count == len(items):
            return np.tile(np.arange(count), (len(users), 1))
        starts = range(0, len(items), _ITEMS_PER_TILE)
        tiles = [tf.constant(items[start : start + _ITEMS_PER_TILE]) for start in starts]
        size = min(_USERS_PER_TILE, 1 << (len(users) - 1).bit_length())
        padded, parts = np.pad(users, [(0, -len(users) % size), (0, 0)]), []
        for part in _slices(len(users), size):
            found = [self._choose(tf.constant(padded[part]), tile, min(count, len(tile))) for tile in tiles]
            rows = np.hstack([start + own.numpy() for start, (own, _) in zip(starts, found, strict=True)])
            if len(tiles) > 1:
                best = tf.math.top_k(tf.concat([values for _, values in found], axis=1), count).indices
                rows = np.take_along_axis(rows, best.numpy(), axis=1)
            parts.append(rows)
        return np.sort(np.concatenate(parts)[: len(users)], axis=1)

    def _choose(self, users: tf.Tensor, items: tf.Tensor, count: int) -> tuple[tf.Tensor, tf.Tensor]:
        """XLA fuses a formula's many steps over the grid into one pass. It compiles once for each shape."""
        if (shape := (len(users), len(items), count)) not in self._compiled:
            top = self._loaded.signatures["top"]

            @tf.function(jit_compile=True, autograph=False)
            def choose(users: tf.Tensor, items: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
                best = top(users=users, items=items, count=tf.constant(count))
                return best["item_row"], best["ite" if "ite" in best else "score"]

            self._compiled[shape] = choose.get_concrete_function(users, items)
        return self._compiled[shape](users, items)

    def _tower(self, signature: str, key: str, ids: pa.Array, features: pa.Table) -> dict[str, np.ndarray]:
        table = pa.table([ids, *features.columns], names=[key, *features.column_names])
        parts = _slices(len(table), _ROWS_AT_ONCE)
        return _concatenate([self._call(signature, **table_columns(table[part])) for part in parts])

    def _call(self, signature: str, /, **inputs: tf.Tensor | np.ndarray) -> dict[str, np.ndarray]:
        tensors = {argument_name(name): tf.convert_to_tensor(value) for name, value in inputs.items()}
        return {name: value.numpy() for name, value in self._loaded.signatures[signature](**tensors).items()}


def _in_use(vectors: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Models work on every vector that they are given, so a large set is cut to the rows in use."""
    if len(vectors) <= len(rows) // 4:
        return vectors, rows.astype(np.int32)
    used, rows = np.unique(rows, return_inverse=True)
    return vectors[used], rows.astype(np.int32)


def _slices(length: int, size: int) -> list[slice]:
    return [slice(start, start + size) for start in range(0, max(length, 1), size)]


def _concatenate(parts: list[dict[str, np.ndarray]]) -> dict[str, np.ndarray]:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
