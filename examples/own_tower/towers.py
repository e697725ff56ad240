"""A user tower that reads each list in order. Under [train]: user_tower = "towers:InOrder"."""

import tensorflow as tf
import tf_keras as keras


class InOrder(keras.layers.Layer):
    def __init__(self) -> None:
        super().__init__()
        self.reader = keras.layers.Conv1D(16, 3, padding="causal", activation="relu")
        self.hidden = keras.layers.Dense(64, activation="relu")

    def call(self, features: dict[str, tf.Tensor | tf.RaggedTensor]) -> tf.Tensor:
        parts = [self.read(x) if isinstance(x, tf.RaggedTensor) else x for x in features.values()]
        return self.hidden(tf.concat(parts, axis=1))

    def read(self, values: tf.RaggedTensor) -> tf.Tensor:
        padded = tf.pad(values.to_tensor(), [[0, 0], [0, 1], [0, 0]])  # a step even if all lists are empty
        filled = tf.sequence_mask(values.row_lengths(), tf.shape(padded)[1], tf.float32)
        return tf.reduce_max(self.reader(padded) * filled[:, :, None], axis=1)
