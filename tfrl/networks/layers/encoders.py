"""Encoders: observation heads in, features [N, width] out."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tfrl.config.network import NormalizerConfig
from tfrl.networks.layers.dense import dense_type, unrounded
from tfrl.networks.moments import Moments, RunningMoments, moments_of
from tfrl.networks.plan import HeadPlan
from tfrl.spaces.observations import Observation, ObservationHead
from tfrl.system.lazy import keras, tf

Layers = list[Any]
"""Keras layers, or plain objects with a list of `weights`."""
_HIDDEN_GAIN = math.sqrt(2)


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

    def make_encoder(self, width: int, activation: str, make: LayerMaker) -> Layers:
        """The built layers for the head: any convolutions, then a dense layer of this width."""
        layers = []
        if self.plan.keeps_grid:
            layers += _CONVOLUTIONS[self.plan.encoder](make, *self.shape[:2])
            layers.append(keras.layers.Flatten("channels_last", dtype=make.dtype))
        return built([*layers, make.dense(width, activation)], self.shape)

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


class LayerMaker:
    """Makes layers with seeded orthogonal weights."""

    def __init__(self, generator: np.random.Generator, dtype: str) -> None:
        self._generator = generator
        self.dtype = dtype
        self.user_layers: list[tuple[keras.Layer, Any, list[str]]] = []
        """Each instance of the user's layer that it made, its `LayerModes`, and its heads."""

    def seed(self) -> int:
        return int(self._generator.integers(2**31))

    def orthogonal(self, gain: float = 1.0) -> keras.Initializer:
        return keras.initializers.Orthogonal(gain, self.seed())

    def dense(self, width: int, activation: str | None, gain: float = _HIDDEN_GAIN) -> keras.Layer:
        return dense_type()(
            width, activation, kernel_initializer=self.orthogonal(gain), dtype=self.dtype
        )

    def convolution(
        self,
        filters: int,
        kernel: int | tuple[int, int] = 3,
        stride: int = 1,
        padding: str = "same",
        activation: str | None = "relu",
        gain: float = _HIDDEN_GAIN,
    ) -> keras.Layer:
        return keras.layers.Conv2D(
            filters,
            kernel,
            stride,
            padding,
            data_format="channels_last",
            activation=activation,
            kernel_initializer=self.orthogonal(gain),
            dtype=self.dtype,
        )


class NormalizedDense:
    """A dense layer whose output is normalised, over its units or the batch, then activated."""

    def __init__(self, make: LayerMaker, width: int, activation: str, kind: str) -> None:
        """kind: layer or batch."""
        self.dense, self.units, self._kind = make.dense(width, None), width, kind
        self.activation = keras.activations.get(activation)
        layers = keras.layers
        normalization = layers.LayerNormalization if kind == "layer" else layers.BatchNormalization
        self.normalization = normalization(dtype=make.dtype)

    @property
    def weights(self) -> list[keras.Variable]:
        return [*self.dense.weights, *self.normalization.weights]

    def build(self, shape: tuple[Any, ...]) -> None:
        built([self.dense, self.normalization], shape[1:])

    def compute_output_shape(self, shape: tuple[Any, ...]) -> tuple[Any, ...]:
        return None, self.units

    def __call__(
        self, features: tf.Tensor, batch_moments: bool, is_counted: tf.Tensor | None
    ) -> tf.Tensor:
        """is_counted: bool [N], the rows that batch moments count. None is all."""
        options = {"training": batch_moments, "mask": is_counted} if self._kind == "batch" else {}
        return self.activation(self.normalization(self.dense(features), **options))


def _small_cnn(make: LayerMaker, height: int, width: int) -> Layers:
    return [make.convolution(16), make.convolution(16)]


def _nature_cnn(make: LayerMaker, height: int, width: int) -> Layers:
    layers = []
    for filters, kernel, stride in ((32, 8, 4), (64, 4, 2), (64, 3, 1)):
        fitted = min(kernel, height), min(kernel, width)
        layers.append(make.convolution(filters, fitted, stride, "valid"))
        height, width = (height - fitted[0]) // stride + 1, (width - fitted[1]) // stride + 1
    return layers


def _impala(make: LayerMaker, height: int, width: int) -> Layers:
    class Residual(keras.layers.Layer):  # Not at the top, where it would import TensorFlow.
        def __init__(self, filters: int) -> None:
            super().__init__(dtype=make.dtype)
            self.inner = make.convolution(filters)
            # A small last layer starts the block near the identity.
            self.outer = make.convolution(filters, activation=None, gain=0.1)

        def build(self, input_shape: tuple[int, ...]) -> None:
            self.inner.build(input_shape)
            self.outer.build(input_shape)

        def compute_output_shape(self, input_shape: tuple[int, ...]) -> tuple[int, ...]:
            return input_shape

        def call(self, features: tf.Tensor) -> tf.Tensor:
            return features + self.outer(self.inner(tf.nn.relu(features)))

    layers = []
    for filters in (16, 32, 32):
        layers += [
            make.convolution(filters, activation=None, gain=1.0),
            keras.layers.MaxPooling2D(3, 2, "same", "channels_last", dtype=make.dtype),
            Residual(filters),
            Residual(filters),
        ]
    return [*layers, keras.layers.Activation("relu", dtype=make.dtype)]


_CONVOLUTIONS: dict[str, Callable[[LayerMaker, int, int], Layers]] = {
    "small_cnn": _small_cnn,
    "nature_cnn": _nature_cnn,
    "impala": _impala,
}


def built(layers: Layers, input_shape: tuple[int, ...]) -> Layers:
    """Builds a chain of layers for this input shape, without the batch axis, and returns it."""
    shape = (None, *input_shape)
    for layer in layers:
        layer.build(shape)
        shape = layer.compute_output_shape(shape)
    return layers


def apply(layers: Layers, features: tf.Tensor) -> tf.Tensor:
    for layer in layers:
        features = layer(features)
    return features


class Embedding:
    """A feed-forward network over whole observations, for the novelty and inverse models.

    It has an encoder for each head, then dense layers, of which the last is linear.
    """

    def __init__(
        self, inputs: dict[str, HeadInput], sizes: tuple[int, ...], make: LayerMaker, views: int = 1
    ) -> None:
        """sizes: the encoders' width, then each layer's. views: observations for each call."""
        first, *hidden, last = sizes
        self._inputs = inputs
        self._encoders = {k: each.make_encoder(first, "relu", make) for k, each in inputs.items()}
        dense = [*(make.dense(size, "relu") for size in hidden), make.dense(last, None)]
        self._dense = built(dense, (first * len(inputs) * views,))
        self.layers: Layers = [each for part in (*self._encoders.values(), dense) for each in part]

    def __call__(self, *observations: Observation) -> tf.Tensor:
        """Maps observations, each [..., *head.shape], to [N, sizes[-1]]."""
        with unrounded():
            encoded = [
                apply(layers, self._inputs[name](observation[name]))
                for observation in observations
                for name, layers in self._encoders.items()
            ]
            return apply(self._dense, tf.concat(encoded, axis=1))
