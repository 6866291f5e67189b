"""Turns an observation head into the numbers that its encoder sees."""

from __future__ import annotations

import numpy as np

from tfrl.config.network import NormalizerConfig
from tfrl.networks.moments import Moments, RunningMoments, moments_of
from tfrl.networks.plan import HeadPlan
from tfrl.spaces.observations import ObservationHead
from tfrl.system.lazy import tf


class HeadInput:
    """Preprocesses one head: one-hot encodes, scales or standardises it.

    [..., *head.shape] becomes [N, features], or [N, height, width, channels] for convolutions.
    """

    def __init__(self, plan: HeadPlan, config: NormalizerConfig, dtype: str) -> None:
        head = plan.head
        self.plan = plan
        self.dtype = dtype
        self.clip, self.variance_floor = config.observation_clip, config.observation_variance_floor
        self.shape: tuple[int, ...] = head.image_shape if plan.keeps_grid else (head.size,)
        if head.kind == "category":
            # One-hot feature j is on when entry `entries[j]` equals `categories[j]`.
            ranges = [
                np.arange(a, b + 1) for a, b in zip(head.low.flat, head.high.flat, strict=True)
            ]
            self.entries = np.repeat(np.arange(head.size), [len(each) for each in ranges])
            self.categories = np.concatenate(ranges).astype(np.int32)
            self.shape = (len(self.categories),)
        standardises = (
            config.normalize_observations and head.kind == "number" and not plan.is_pixels
        )
        # A grid has one mean for each channel, since a convolution treats all cells alike.
        self.moments = RunningMoments(self.shape[-1]) if standardises else None

    def __call__(self, values: tf.Tensor) -> tf.Tensor:
        features = self.unnormalized(values)
        if self.moments is None:
            return features
        mean = tf.cast(self.moments.mean, self.dtype)
        scale = tf.cast(tf.math.rsqrt(self.moments.variance + self.variance_floor), self.dtype)
        standard = (tf.reshape(features, (-1, mean.shape[0])) - mean) * scale
        return tf.reshape(tf.clip_by_value(standard, -self.clip, self.clip), (-1, *self.shape))

    def batch_moments(self, values: tf.Tensor, is_live: tf.Tensor) -> Moments:
        """The moments of the live rows, bool [N], to be merged into `moments`."""
        assert self.moments is not None
        columns = tf.reshape(self.unnormalized(values), (-1, self.moments.mean.shape[0]))
        return moments_of(columns, tf.repeat(is_live, columns.shape[0] // is_live.shape[0]))

    def unnormalized(self, values: tf.Tensor) -> tf.Tensor:
        head = self.plan.head
        if head.kind == "category":
            entries = tf.gather(tf.reshape(values, (-1, head.size)), self.entries, axis=1)
            return tf.cast(tf.equal(entries, self.categories), self.dtype)
        if self.plan.keeps_grid:
            values = channels_last(values, head)
        features = tf.cast(tf.reshape(values, (-1, *self.shape)), self.dtype)
        return features * (1 / 255) if self.plan.is_pixels else features


def channels_last(values: tf.Tensor, image: ObservationHead) -> tf.Tensor:
    """Transposes N images in their own layout, flat or not, to [N, height, width, ...]."""
    values = tf.reshape(values, (-1, *image.shape))
    return tf.transpose(values, [0, *(axis + 1 for axis in image.channels_last_order)])
