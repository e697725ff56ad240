"""What an export can be asked. Every signature is written by hand, so none wants a label or a position."""

from collections.abc import Callable

import numpy as np
import tensorflow as tf

from trainer.columns import column_specs, stack_columns
from trainer.data import Data
from trainer.encoding import KeyIndex, hash_text
from trainer.models.base import Model
from trainer.pairing import Aligned, Grid, Indexed

Tensors = dict[str, tf.Tensor]
Signature = tuple[Callable[[Tensors], Tensors], dict[str, tf.TensorSpec]]

_ITEMS_AT_ONCE = 65_536
_PAIRS_THROUGH_LAYERS = 4096  # keeps a per-pair network's activations in the processor's cache


class Servable:
    """A trained model and its catalogue: each known item's id, current vector and support."""

    def __init__(self, model: Model, data: Data, yields_effect: bool) -> None:
        self._model, self._data, self._yields_effect = model, data, yields_effect
        current = data.items.current_rows
        ids = data.items.item_id.take(current).to_pylist()
        self._index = KeyIndex(hash_text(ids).numpy())

        vectors = []
        for rows in np.split(current, range(_ITEMS_AT_ONCE, len(current), _ITEMS_AT_ONCE)):
            items = tf.nest.map_structure(
                lambda values, rows=rows: tf.gather(values, rows), data.encoded_items
            )
            vectors.append(model.item_vectors(items))
        # The row after the last known item answers for every unknown one.
        vectors.append(model.item_vectors(data.item_encoder.encode(data.item_encoder.unknown())))
        self._ids = tf.Variable(ids, trainable=False)
        self._vectors = tf.Variable(tf.concat(vectors, axis=0), trainable=False)
        self._supported = tf.Variable(
            np.pad(data.items.supported_by_level, [(0, 1), (0, 0)]), trainable=False
        )

    @property
    def variables(self) -> list[tf.Variable]:
        return [*self._model.variables, self._ids, self._vectors, self._supported]

    def signatures(self) -> dict[str, Signature]:
        user = column_specs("user_id", self._data.manifest.user_features)
        item = column_specs("item_id", self._data.manifest.item_features)
        vectors = dict.fromkeys(["users", "items"], tf.TensorSpec([None, None]))
        rows = dict.fromkeys(["user_row", "item_row"], tf.TensorSpec([None], tf.int32))
        return {
            "serving_default": (self._serve, user | item),
            "rank": (self._rank, user | {"item_id": item["item_id"]}),
            # The rest score in bulk, with one tower pass per user and per item.
            "user_vectors": (lambda inputs: {"vectors": self._users(inputs)}, user),
            "item_vectors": (self._describe_items, item),
            "catalogue": (lambda _: {"item_id": self._ids.value()}, {}),
            "effects" if self._yields_effect else "scores": (self._pairs, vectors | rows),
            "top": (self._top, vectors | {"count": tf.TensorSpec([], tf.int32)}),
        }

    def _users(self, inputs: Tensors) -> tf.Tensor:
        encoder = self._data.user_encoder
        return self._model.user_vectors(encoder.encode(stack_columns(inputs, "user_id", encoder.features)))

    def _items(self, inputs: Tensors) -> tf.Tensor:
        encoder = self._data.item_encoder
        return self._model.item_vectors(encoder.encode(stack_columns(inputs, "item_id", encoder.features)))

    def _catalogue_rows(self, inputs: Tensors) -> tf.Tensor:
        return self._index.find(hash_text(inputs["item_id"]))

    def _serve(self, inputs: Tensors) -> Tensors:
        return self._model.results(self._users(inputs), self._items(inputs), Aligned())

    def _rank(self, inputs: Tensors) -> Tensors:
        items = tf.gather(self._vectors, self._catalogue_rows(inputs))
        return self._model.results(self._users(inputs), items, Aligned())

    def _describe_items(self, inputs: Tensors) -> Tensors:
        supported = tf.gather(self._supported, self._catalogue_rows(inputs))
        outputs = {"vectors": self._items(inputs), "supported": supported[:, 0]}
        has_levels = self._yields_effect and self._supported.shape[1] > 1
        return (outputs | {"supported_by_level": supported}) if has_levels else outputs

    def _pairs(self, inputs: Tensors) -> Tensors:
        pairs = Indexed(inputs["user_row"], inputs["item_row"])
        return self._model.results(inputs["users"], inputs["items"], pairs)

    def _top(self, inputs: Tensors) -> Tensors:
        users, items = inputs["users"], inputs["items"]
        grids = (
            self._in_pieces(users, items)
            if self._model.per_pair
            else self._model.results(users, items, Grid())
        )
        best = tf.math.top_k(grids["ite" if self._yields_effect else "score"], inputs["count"]).indices
        return {name: tf.gather(grid, best, batch_dims=1) for name, grid in grids.items()} | {
            "item_row": best
        }

    def _in_pieces(self, users: tf.Tensor, items: tf.Tensor) -> Tensors:
        """Every user with every item, a few pairs at a time, as layers take far more memory than results."""
        rows, columns = tf.shape(users)[0], tf.shape(items)[0]
        cells = rows * columns

        def piece(start: tf.Tensor) -> Tensors:
            cell = tf.minimum(start + tf.range(_PAIRS_THROUGH_LAYERS), cells - 1)
            sides = tf.gather(users, cell // columns), tf.gather(items, cell % columns)
            return self._model.results(*sides, Aligned())

        def as_grid(pieces: tf.Tensor) -> tf.Tensor:
            rest = pieces.shape[2:].as_list()
            return tf.reshape(tf.reshape(pieces, [-1, *rest])[:cells], [rows, columns, *rest])

        starts = tf.range(0, cells, _PAIRS_THROUGH_LAYERS)
        kinds = dict.fromkeys(piece(0), tf.float32)
        return tf.nest.map_structure(as_grid, tf.map_fn(piece, starts, fn_output_signature=kinds))
