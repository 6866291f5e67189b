"""Per-sample losses and weighted statistics. Arguments share one shape unless stated."""

from __future__ import annotations

from tfrl.system.lazy import tf


def vanilla_policy_loss(log_prob: tf.Tensor, advantage: tf.Tensor) -> tf.Tensor:
    """The policy-gradient loss, -A log pi(a)."""
    return -advantage * log_prob


def ppo_policy_loss(ratio: tf.Tensor, advantage: tf.Tensor, clip_range: tf.Tensor) -> tf.Tensor:
    """PPO's clipped loss, -min(ratio A, clip(ratio, 1 - c, 1 + c) A), for a scalar c."""
    clipped = tf.clip_by_value(ratio, 1 - clip_range, 1 + clip_range)
    return -tf.minimum(ratio * advantage, clipped * advantage)


def vanilla_value_loss(value: tf.Tensor, target: tf.Tensor) -> tf.Tensor:
    """The squared error, (V - target)^2."""
    return tf.square(value - target)


def pvo_value_loss(
    value: tf.Tensor, old_value: tf.Tensor, target: tf.Tensor, clip_range: float
) -> tf.Tensor:
    """The larger of the squared errors of V, and of V clipped to within c of the old value."""
    clipped = old_value + tf.clip_by_value(value - old_value, -clip_range, clip_range)
    return tf.maximum(tf.square(value - target), tf.square(clipped - target))


def weighted_mean(values: tf.Tensor, weight: tf.Tensor) -> tf.Tensor:
    """The weighted mean as a scalar; 0 when all weights are 0."""
    return tf.reduce_sum(values * weight) / tf.maximum(tf.reduce_sum(weight), 1)


def weighted_variance(values: tf.Tensor, weight: tf.Tensor) -> tf.Tensor:
    return weighted_mean(tf.square(values - weighted_mean(values, weight)), weight)


def standardized(
    advantage: tf.Tensor, weight: tf.Tensor, std: tf.Tensor | None = None
) -> tf.Tensor:
    """Standardises advantages: (A - mean) / std. A single sample is left as it is.

    std: a scalar, in place of their own standard deviation.
    """
    mean = weighted_mean(advantage, weight)
    std = tf.sqrt(weighted_variance(advantage, weight)) if std is None else std
    # The relative term keeps the rounding errors of constant advantages from being magnified.
    scaled = (advantage - mean) / (std + 1e-4 * tf.abs(mean) + 1e-8)
    return tf.where(tf.reduce_sum(weight) > 1, scaled, advantage)


def explained_variance(value: tf.Tensor, target: tf.Tensor, weight: tf.Tensor) -> tf.Tensor:
    """1 - Var(target - V) / Var(target), a scalar; 0 when the targets are constant.

    It is clipped at -1, since nearly constant targets would dominate every mean and plot.
    """
    total = weighted_variance(target, weight)
    explained = tf.math.divide_no_nan(total - weighted_variance(target - value, weight), total)
    return tf.maximum(explained, -1)
