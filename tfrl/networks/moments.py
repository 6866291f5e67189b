"""Running mean and variance, merged batch by batch."""

from __future__ import annotations

from typing import NamedTuple

from tfrl.system.lazy import keras, tf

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
        """The first feature's `scale_of`. Until it has one, that of `first` stands in, or 1."""
        fallback = 1 if first is None else scale_of(merged(self.current, first), 1)
        return scale_of(self.current, fallback)


def has_scale(moments: Moments) -> tf.Tensor:
    """Whether the first feature has ever been anything but 0."""
    return (moments.count > 0) & (moments.variance[0] + tf.square(moments.mean[0]) > 0)


def scale_of(moments: Moments, fallback: tf.Tensor | float) -> tf.Tensor:
    """The first feature's standard deviation, or its size if it is constant.

    No absolute threshold enters, so it is proportional to the feature.
    """
    variance, square = moments.variance[0], tf.square(moments.mean[0])
    scale = tf.sqrt(tf.where(variance > _ROUNDING * square, variance, square))
    return tf.where(has_scale(moments), scale, fallback)
