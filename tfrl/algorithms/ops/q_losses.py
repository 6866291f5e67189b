"""Targets and losses for Q critics. M counts samples, and O objectives."""

from __future__ import annotations

from tfrl.algorithms.ops import returns
from tfrl.experience.batch import Trajectory
from tfrl.system.lazy import tf


def n_step_terms(
    reward: tf.Tensor, trajectory: Trajectory, gamma: float
) -> tuple[tf.Tensor, tf.Tensor]:
    """Joins N decisions, up to the first that is terminated or truncated. reward [N, M].

    Returns their discounted reward and the discount of what follows, both [M].
    """
    is_counted = _is_counted(trajectory)
    counted, steps = tf.cast(is_counted, reward.dtype), tf.cast(trajectory.steps, reward.dtype)
    base = tf.constant(gamma, reward.dtype)
    total = tf.reduce_sum(counted * reward * base ** tf.cumsum(steps, exclusive=True), 0)
    goes_on = ~tf.reduce_any(trajectory.terminated & is_counted, 0)
    return total, base ** tf.reduce_sum(counted * steps, 0) * tf.cast(goes_on, reward.dtype)


def last_counted(values: tf.Tensor, trajectory: Trajectory) -> tf.Tensor:
    """From values [N, M, ...], those [1, M, ...] of the last decision that `n_step_terms` joins."""
    is_counted, chosen = _is_counted(trajectory), values[0]
    for row in range(1, values.shape[0]):
        flags = tf.reshape(is_counted[row], (-1, *[1] * (chosen.shape.rank - 1)))
        chosen = tf.where(flags, values[row], chosen)
    return chosen[None]


def _is_counted(trajectory: Trajectory) -> tf.Tensor:
    ends = tf.cast(trajectory.terminated | trajectory.truncated, tf.int32)
    return tf.equal(tf.cumsum(ends, exclusive=True), 0)


def final_mask_of(trajectory: Trajectory) -> tf.Tensor:
    """The mask after each stored decision, [N, M, logits]. Zero-width without masks."""
    return trajectory.mask if isinstance(trajectory.final_mask, tuple) else trajectory.final_mask


def projected(probabilities: tf.Tensor, atoms: tf.Tensor, largest: float) -> tf.Tensor:
    """Moves a distribution onto evenly spaced atoms from -largest to largest, as in C51.

    All are [M, atoms]. Each probability is shared between two neighbours, which keeps the mean.
    """
    rows, count = probabilities.shape
    place = (tf.clip_by_value(atoms, -largest, largest) + largest) * (count - 1) / (2 * largest)
    below = tf.minimum(tf.floor(place), count - 2)
    index = tf.cast(below, tf.int32) + count * tf.range(rows)[:, None]
    shares = tf.stack([probabilities * (1 + below - place), probabilities * (place - below)])
    flat = tf.math.unsorted_segment_sum(shares, tf.stack([index, index + 1]), rows * count)
    return tf.reshape(flat, (rows, count))


def huber(error: tf.Tensor, delta: float) -> tf.Tensor:
    """Half the squared error up to delta, and linear beyond it. A delta of 0 sets no limit."""
    if not delta:
        return tf.square(error) / 2
    size = tf.abs(error)
    inner = tf.minimum(size, delta)
    return inner * (size - inner / 2)


def return_target(
    reward: tf.Tensor,
    next_value: tf.Tensor,
    trajectory: Trajectory,
    gamma: float,
    trace_decay: float,
) -> tf.Tensor:
    """The return target [M, O] of the first of N decisions, from reward and next_value [N, M, O].

    A trace decay of 1 gives the n-step return, and a lower one the truncated lambda-return. Either
    stops at the first row that is terminated or truncated.
    """
    discount = tf.constant(gamma, reward.dtype) ** tf.cast(trajectory.steps, reward.dtype)
    value = tf.concat([tf.zeros_like(next_value[:1]), next_value[:-1]], 0)
    ends = trajectory.terminated[..., None], trajectory.truncated[..., None]
    steps = returns.transitions(reward, discount[..., None], value, next_value, *ends)
    return returns.lambda_returns(steps, trace_decay)[0]


def smoothed(action: tf.Tensor, noise: tf.Tensor, std: float, clip: float) -> tf.Tensor:
    """TD3's smoothed target action, for standard normal noise of the same shape."""
    return tf.clip_by_value(action + tf.clip_by_value(std * noise, -clip, clip), -1, 1)


def attention_loss(logits: tf.Tensor, errors: tf.Tensor) -> tf.Tensor:
    """Cross-entropy [M] towards each objective's share of the absolute TD error. Both [M, O]."""
    sizes = tf.stop_gradient(tf.abs(errors))
    shares = tf.math.divide_no_nan(sizes, tf.reduce_sum(sizes, -1, keepdims=True))
    return -tf.reduce_sum(shares * tf.nn.log_softmax(logits), -1)


def attention_weights(logits: tf.Tensor) -> tf.Tensor:
    """Objective weights [M, O] of mean 1. Detached, or they would learn to hide bad objectives."""
    return tf.stop_gradient(tf.nn.softmax(logits)) * logits.shape[-1]
