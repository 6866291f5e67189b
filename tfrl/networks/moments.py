"""Running mean and variance, merged batch by batch."""

from __future__ import annotations

from typing import NamedTuple

from tfrl.system.lazy import keras, tf

_MAX_GROWTH = 10.0
_ROUNDING = 1e-12
"""A variance below this share of the squared mean is only rounding error."""


class Moments(NamedTuple):
    """float64: a scalar count, and mean and variance [F]."""

    count: tf.Tensor
    mean: tf.Tensor
    variance: tf.Tensor


def moments_of(values: tf.Tensor, weight: tf.Tensor) -> Moments:
    """The moments of values [N, F] over the rows whose weight [N] is 1 rather than 0."""
    values, weight = tf.cast(values, tf.float64), tf.cast(weight, tf.float64)[:, None]
    count = tf.reduce_sum(weight)
    share = weight / tf.maximum(count, 1)
    mean = tf.reduce_sum(share * values, 0)
    return Moments(count, mean, tf.reduce_sum(share * tf.square(values - mean), 0))


def merged(old: Moments, new: Moments) -> Moments:
    """The moments of two sets of rows together."""
    count = old.count + new.count
    share = new.count / tf.maximum(count, 1)
    shift = new.mean - old.mean
    within = (1 - share) * old.variance + share * new.variance
    return Moments(count, old.mean + share * shift, within + share * (1 - share) * shift * shift)


class RunningMoments:
    """A normaliser's count, mean and variance, as variables."""

    def __init__(self, size: int) -> None:
        self.count, self.mean, self.variance = (
            keras.Variable(start, shape, "float64", trainable=False, autocast=False)
            for shape, start in (((), "zeros"), ((size,), "zeros"), ((size,), "ones"))
        )
        self.weights = [self.count, self.mean, self.variance]

    @property
    def current(self) -> Moments:
        return Moments(*(tf.convert_to_tensor(variable) for variable in self.weights))

    def merge(self, new: Moments) -> None:
        for variable, value in zip(self.weights, merged(self.current, new), strict=True):
            variable.assign(value)

    def scale(self, first: Moments | None = None) -> tf.Tensor:
        """The first feature's `scale_of`, or 1. It counts `first` too where that `is_outgrown`."""
        current = self.current
        if first is None:
            return scale_of(current, 1)
        together = scale_of(merged(current, first), 1)
        return tf.where(is_outgrown(current, first), together, scale_of(current, 1))


def is_outgrown(old: Moments, new: Moments) -> tf.Tensor:
    """Whether the old scale would make the new rows huge, as it does if there is none yet."""
    return scale_of(merged(old, new), 0) > _MAX_GROWTH * scale_of(old, 0)


def scale_of(moments: Moments, fallback: tf.Tensor | float) -> tf.Tensor:
    """The first feature's standard deviation, or its size if it is constant.

    No absolute threshold enters, so it is proportional to the feature.
    """
    variance, square = moments.variance[0], tf.square(moments.mean[0])
    scale = tf.sqrt(tf.where(variance > _ROUNDING * square, variance, square))
    return tf.where((moments.count > 0) & (scale > 0), scale, fallback)
