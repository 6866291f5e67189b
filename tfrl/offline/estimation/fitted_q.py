"""Fitted Q evaluation (Le et al., 2019, arXiv:1903.08738), for many small networks at once.

K counts the fits, N the rows, and F the inputs: a state and an action.
"""

from __future__ import annotations

import itertools
from typing import Any, NamedTuple

import numpy as np

from tfrl.system.lazy import tf

MINIBATCH = 64
_WIDTH, _LEARNING_RATE, _TAU = 48, 3e-3, 0.1
_MOMENTUM, _SECOND_MOMENT = 0.9, 0.99


class Problem(NamedTuple):
    """Values are centred, and scaled to about 1."""

    inputs: Any
    """[2, N, F]: each row with the logged action, and with the policy's."""
    reward: Any
    discount: Any
    """[N]. Row i + 1 is what followed row i."""
    weight: Any
    """[K, N]: each fit's resample of the rows."""
    draws: Any
    """Int32 [gradient steps, MINIBATCH]: the rows of each step."""
    bounds: Any
    """[2]: no value lies outside them, whatever a network makes of an unseen action."""
    weight_decay: Any


def first_weights(count: int, size: int, generator: np.random.Generator) -> list[np.ndarray]:
    """Kernels and biases of `count` pairs of networks, [2, K, ...]. A pair begins alike."""
    weights = []
    layers = itertools.pairwise((size, _WIDTH, _WIDTH, 1))
    for (before, after), gain, spread in zip(layers, (1.4, 1.4, 0.01), (0.7, 0, 0), strict=True):
        weights.append(generator.normal(0, gain / before**0.5, (count, before, after)))
        weights.append(generator.normal(0, spread, (count, 1, after)))
    return [np.stack([each, each]).astype(np.float32) for each in weights]


def fit(problem: Problem, weights: list[tf.Tensor]) -> tf.Tensor:
    """Q [2, K, N] of each row's own input: under the log's policy, and under the other.

    Both regress on r + gamma Q_target(s', a') at the logged (s, a), and differ only in a'.
    """
    low, high = tf.unstack(problem.bounds)
    count = problem.draws.shape[0]

    def step(index: Any, online: Any, target: Any, first: Any, second: Any) -> Any:
        rows = problem.draws[index]
        later = _q_values(target, tf.gather(problem.inputs, rows + 1, axis=1))
        reward, discount = tf.gather(problem.reward, rows), tf.gather(problem.discount, rows)
        wanted = reward + discount * tf.clip_by_value(later, low, high)
        logged = tf.gather(problem.inputs[:1], rows, axis=1)
        with tf.GradientTape() as tape:
            tape.watch(online)
            errors = tf.square(_q_values(online, logged) - wanted)
            loss = tf.reduce_sum(errors * tf.gather(problem.weight, rows, axis=1)) / MINIBATCH
        done = tf.cast(index + 1, tf.float32)
        rate = _LEARNING_RATE * (1 - done / count) * tf.sqrt(1 - _SECOND_MOMENT**done)
        moved = []
        # AdamW by hand: these weights are tensors, so that one call makes and trains them all.
        for place, gradient in enumerate(tape.gradient(loss, online)):
            mean = _MOMENTUM * first[place] + (1 - _MOMENTUM) * gradient
            square = _SECOND_MOMENT * second[place] + (1 - _SECOND_MOMENT) * tf.square(gradient)
            decay = 0 if place % 2 else problem.weight_decay * online[place]
            new = online[place] - rate * (mean / (tf.sqrt(square) + 1e-8) + decay)
            moved.append((new, target[place] + _TAU * (new - target[place]), mean, square))
        return index + 1, *map(list, zip(*moved, strict=True))

    zeros = [tf.zeros_like(each) for each in weights]
    start = 0, weights, weights, zeros, zeros
    fitted = tf.while_loop(lambda index, *_: index < count, step, start)[2]
    return tf.clip_by_value(_q_values(fitted, problem.inputs), low, high)


def _q_values(weights: list[tf.Tensor], inputs: tf.Tensor) -> tf.Tensor:
    """[2, K, N], for inputs [2 or 1, N, F]. Without the layer normalisation, some fits diverge."""
    hidden = tf.nn.silu(inputs[:, None] @ weights[0] + weights[1]) @ weights[2] + weights[3]
    mean, variance = tf.nn.moments(hidden, [-1], keepdims=True)
    hidden = tf.nn.silu((hidden - mean) * tf.math.rsqrt(variance + 1e-3))
    return (hidden @ weights[4] + weights[5])[..., 0]
