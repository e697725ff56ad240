"""Adagrad, eased in."""

import tensorflow as tf
import tf_keras as keras

# Losses are sums over pairs. Beside this accumulator a rarely seen row's gradient is small, so such a row
# moves in proportion to its evidence, where Adagrad would otherwise take a full step on noise.
_INITIAL_ACCUMULATOR = 10.0
_WARM_UP_STEPS = 30


class Adagrad(keras.optimizers.legacy.Adagrad):
    """The first steps move every weight by the full rate. A wide network then overshoots, and the large
    gradients that follow stay in the accumulators and slow all later steps. So the rate starts small."""

    def __init__(self, learning_rate: float, variables: list[tf.Variable]) -> None:
        super().__init__(learning_rate, _INITIAL_ACCUMULATOR)
        # Accumulators that are made after a restore silently start afresh for sharded tables.
        self._create_all_weights(variables)

    def _decayed_lr(self, dtype: tf.DType) -> tf.Tensor:
        warmth = tf.minimum(tf.cast(self.iterations + 1, dtype) / _WARM_UP_STEPS, 1)
        return warmth * super()._decayed_lr(dtype)
