"""Running mean and variance, merged batch by batch."""

from typing import NamedTuple

import keras
import tensorflow as tf

VARIANCE_FLOOR = 1e-8


class Moments(NamedTuple):
    """float64: a scalar count, and mean and variance [F]."""

    count: tf.Tensor
    mean: tf.Tensor
    variance: tf.Tensor


def moments_of(values: tf.Tensor, weight: tf.Tensor) -> Moments:
    """values [N, F]; weight [N], 1 for rows that count and otherwise 0."""
    values, weight = tf.cast(values, tf.float64), tf.cast(weight, tf.float64)[:, None]
    count = tf.reduce_sum(weight)
    share = weight / tf.maximum(count, 1)
    mean = tf.reduce_sum(share * values, 0)
    return Moments(count, mean, tf.reduce_sum(share * tf.square(values - mean), 0))


def merged(old: Moments, new: Moments) -> Moments:
    count = old.count + new.count
    share = new.count / tf.maximum(count, 1)
    shift = new.mean - old.mean
    within = (1 - share) * old.variance + share * new.variance
    return Moments(count, old.mean + share * shift, within + share * (1 - share) * shift * shift)


class RunningMoments(keras.layers.Layer):
    def __init__(self, size: int) -> None:
        super().__init__(dtype="float64")
        self.count, self.mean, self.variance = (
            self.add_weight(shape, start, trainable=False, autocast=False)
            for shape, start in (((), "zeros"), ((size,), "zeros"), ((size,), "ones"))
        )

    def merge(self, new: Moments) -> None:
        variables = (self.count, self.mean, self.variance)
        old = Moments(*(tf.convert_to_tensor(variable) for variable in variables))
        for variable, value in zip(variables, merged(old, new), strict=True):
            variable.assign(value)

    def spread(self) -> tf.Tensor:
        """Of the first feature. It stays 1 until that has varied."""
        return tf.where(self.variance[0] > VARIANCE_FLOOR, tf.sqrt(self.variance[0]), 1)
