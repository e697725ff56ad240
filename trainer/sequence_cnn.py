"""Split-Treatment's two-layer 1-D convolutional network. Only `fit` imports TensorFlow."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

_FILTERS, _WIDTH, _HIDDEN = 12, 3, 24
_BATCH = 256
_STEPS_A_CHECK, _MOST_CHECKS, _PATIENCE = 40, 40, 3
_MOST_ASIDE = 8192
_RATE, _DECAY = 0.006, 0.05


def forward(weights: Sequence[Any], history: Any, static: Any, ops: Any = np) -> Any:
    """Scores, [people, untreated then treated], from [people, steps, sequences] and [people, columns].

    `ops` is NumPy or TensorFlow, so that a saved network ranks people without TensorFlow.
    """
    first, first_bias, second, second_bias, from_history, from_static, bias, heads, levels = weights
    steps = history.shape[1]
    for kernel, shift in (first, first_bias), (second, second_bias):
        edge = 0 * history[:, :1]
        padded = ops.concat([edge, history, edge], axis=1)
        windows = ops.concat([padded[:, start : start + steps] for start in range(_WIDTH)], axis=2)
        history = ops.maximum(ops.reshape(windows, (-1, kernel.shape[0])) @ kernel + shift, 0)
        history = ops.reshape(history, (-1, steps, kernel.shape[1]))
    hidden = ops.reshape(history, (-1, from_history.shape[0])) @ from_history + bias
    if static.shape[1]:
        hidden += static @ from_static
    outputs = ops.maximum(hidden, 0) @ heads + levels
    return ops.concat([outputs[:, :1], outputs[:, :1] + outputs[:, 1:]], axis=1)


def fit(
    history: np.ndarray,
    static: np.ndarray,
    arm: np.ndarray,
    outcome: np.ndarray,
    weights: np.ndarray,
    poisson: bool,
    seed: int,
) -> list[np.ndarray]:
    """Minimises the weighted Poisson loss of log-scale scores, or else the squared error, with Adam."""
    random = np.random.default_rng(seed)
    mean = np.average(outcome, weights=weights)
    shapes, flat = _initial(
        history.shape[1:], static.shape[1], np.log(mean + 1e-9) if poisson else mean, random
    )
    loss_and_gradient = _compiled(shapes, history.shape[1:], poisson)
    columns = history, static, *(np.asarray(column, np.float32) for column in (arm, outcome, weights))
    order = random.permutation(len(outcome))
    aside, training = np.split(order, [min(len(order) // 6, _MOST_ASIDE)])

    best, losses, step = flat, list[float](), 0
    velocity, energy = np.zeros_like(flat), np.zeros_like(flat)
    while len(losses) < _MOST_CHECKS and (not losses or len(losses) - np.argmin(losses) <= _PATIENCE):
        for batch in random.choice(training, (min(_STEPS_A_CHECK, 1 + len(training) // _BATCH), _BATCH)):
            gradient = loss_and_gradient(flat, *(column[batch] for column in columns))[1].numpy()
            step += 1
            velocity += 0.1 * (gradient - velocity)
            energy += 0.001 * (gradient**2 - energy)
            move = velocity / (1 - 0.9**step) / (np.sqrt(energy / (1 - 0.999**step)) + 1e-7)
            flat = flat - _RATE * (move + _DECAY * flat)
        losses.append(
            np.nan_to_num(loss_and_gradient(flat, *(column[aside] for column in columns))[0], nan=np.inf)
        )
        if losses[-1] <= min(losses) < np.inf:
            best = flat
    return _unflatten(best, shapes)


Shapes = tuple[tuple[int, ...], ...]


def _initial(
    history: tuple[int, ...], static: int, level: float, random: np.random.Generator
) -> tuple[Shapes, np.ndarray]:
    steps, sequences = history

    def layer(inputs: int, outputs: int) -> np.ndarray:
        return random.normal(0, max(inputs, 1) ** -0.5, (inputs, outputs))

    arrays = [
        *(layer(_WIDTH * sequences, _FILTERS), np.zeros(_FILTERS)),
        *(layer(_WIDTH * _FILTERS, _FILTERS), np.zeros(_FILTERS)),
        *(layer(steps * _FILTERS, _HIDDEN), layer(static, _HIDDEN) / 2, np.zeros(_HIDDEN)),
        *(np.zeros((_HIDDEN, 2)), np.array([level, 0])),
    ]
    return tuple(array.shape for array in arrays), np.concatenate(arrays, axis=None, dtype=np.float32)


def _unflatten(flat: Any, shapes: Shapes, ops: Any = np) -> list[Any]:
    ends = np.cumsum([0, *(np.prod(shape) for shape in shapes)])
    return [
        ops.reshape(flat[start:end], shape) for start, end, shape in zip(ends, ends[1:], shapes, strict=False)
    ]


@functools.cache
def _compiled(shapes: Shapes, history_shape: tuple[int, ...], poisson: bool) -> Callable[..., Any]:
    """The weights are an argument, so that every fold and refutation shares one traced graph."""
    import tensorflow as tf

    def loss_and_gradient(flat: Any, history: Any, static: Any, arm: Any, outcome: Any, weights: Any) -> Any:
        with tf.GradientTape() as tape:
            tape.watch(flat)
            scores = forward(_unflatten(flat, shapes, tf), history, static, tf)
            own = scores[:, 0] + arm * (scores[:, 1] - scores[:, 0])
            losses = tf.exp(tf.minimum(own, 20)) - outcome * own if poisson else (own - outcome) ** 2 / 2
            loss = tf.reduce_mean(weights * losses)
        return loss, tf.clip_by_norm(tape.gradient(loss, flat), 5)

    inputs = (None,), (None, *history_shape), (None, shapes[5][0]), (None,), (None,), (None,)
    return tf.function(
        loss_and_gradient, input_signature=[tf.TensorSpec(shape) for shape in inputs], autograph=False
    )
