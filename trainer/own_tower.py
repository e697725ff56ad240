"""Runs a user's own Keras layer in place of a tower's hidden layers."""

import traceback
from contextlib import AbstractContextManager

import tensorflow as tf
import tf_keras as keras

from causcf_core.errors import InputError
from causcf_core.plugins import Code
from trainer.embeddings import FeatureEmbedding, Seeds
from trainer.encoding import PADDING_ROW, Encoded, Encoder

_PYTHON_OPS = {"PyFunc", "PyFuncStateless", "EagerPyFunc"}


class OwnLayers(keras.layers.Layer):
    """Gives the layer each feature by name, and keeps the order of lists. Used like a `FeatureEmbedding`."""

    def __init__(self, code: Code, encoder: Encoder, width: int, seeds: Seeds) -> None:
        super().__init__()
        if not encoder.features.names:
            raise InputError(f"{code.name} would get no input, as its table has no features.")
        self.embedding = FeatureEmbedding(encoder, width, seeds)
        self._encoder = encoder
        make = code.load()
        try:
            with _unsharded():
                self.layer = make()
                self.width = self._check()
        except Exception as error:
            raise InputError(f"{code.name} cannot be used as a tower. {_describe(error)}") from error

    def of(self, encoded: Encoded) -> tf.Tensor:
        features = self._encoder.features
        inputs = {
            number.name: encoded.numbers[:, index, None] for index, number in enumerate(features.numbers)
        }
        for column, category in enumerate(features.categories, -len(features.categories)):
            inputs[category.name] = self._embed(encoded.rows[:, column])
        for listed, rows in zip(features.lists, encoded.lists, strict=True):
            values = tf.ragged.boolean_mask(rows, rows != PADDING_ROW)
            inputs[listed.name] = values.with_values(self._embed(values.values))
        return self.layer(inputs)

    def _embed(self, rows: tf.Tensor) -> tf.Tensor:
        embedded = self.embedding(rows, tf.range(tf.size(rows)), tf.size(rows))
        return tf.ensure_shape(embedded, [None, self.embedding.table.shape[1]])

    def _check(self) -> int:
        """Finds before training what would fail in a step or in the export. Returns the output's width."""
        if not isinstance(self.layer, keras.layers.Layer):
            raise TypeError(f"Calling it must give a tf_keras layer, not {type(self.layer).__name__}.")
        unknown = self._encoder.encode(self._encoder.unknown())
        rows = tf.nest.map_structure(lambda values: tf.repeat(values, 3, axis=0), unknown)
        output = self.of(rows)
        if not (tf.is_tensor(output) and output.dtype == tf.float32 and output.shape[:-1] == [3]):
            raise TypeError("It must return one float32 tensor of shape [rows, width].")
        specs = tf.nest.map_structure(lambda part: tf.TensorSpec([None, *part.shape[1:]], part.dtype), rows)
        traced = tf.function(self.of, autograph=False).get_concrete_function(specs)
        graph = traced.graph.as_graph_def()
        nodes = [*graph.node, *(node for function in graph.library.function for node in function.node_def)]
        if any(node.op in _PYTHON_OPS for node in nodes):
            raise TypeError(
                "It calls back into Python, which an export cannot do. Use TensorFlow's ops only."
            )
        if any("LookupTable" in node.op for node in nodes):
            raise TypeError(
                "It uses a lookup table, which an export would lose. Its inputs are already encoded."
            )
        return output.shape[1]


def _unsharded() -> AbstractContextManager[None]:
    """Keeps new variables whole, on one server. Recurrent layers, among others, fail on sharded ones."""
    anchor = tf.Variable(0.0, trainable=False)
    return tf.variable_creator_scope(lambda create, **options: create(**options | {"colocate_with": anchor}))


def _describe(error: Exception) -> str:
    return "".join(traceback.format_exception_only(error)).strip()
