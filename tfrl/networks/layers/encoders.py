"""Encoders: one observation head in, features [N, width] out."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tfrl.networks.layers.inputs import HeadInput
from tfrl.networks.layers.layer_modes import LayerModes
from tfrl.system.lazy import keras, tf

Layers = list[Any]
"""Keras layers, or plain objects with a list of `weights`."""
_HIDDEN_GAIN = math.sqrt(2)


class LayerMaker:
    """Makes layers with seeded orthogonal weights."""

    def __init__(self, generator: np.random.Generator, dtype: str) -> None:
        self._generator = generator
        self.dtype = dtype
        self.user_layers: list[tuple[keras.Layer, LayerModes]] = []
        """The instances of the user's layer that were made with it."""

    def seed(self) -> int:
        return int(self._generator.integers(2**31))

    def orthogonal(self, gain: float = 1.0) -> keras.Initializer:
        return keras.initializers.Orthogonal(gain, self.seed())

    def dense(self, width: int, activation: str | None, gain: float = _HIDDEN_GAIN) -> keras.Layer:
        return keras.layers.Dense(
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
    from tfrl.networks.layers.residual import Residual  # Defining a Keras layer imports TensorFlow.

    def block(filters: int) -> keras.Layer:
        # A small last layer starts each block near the identity.
        return Residual(
            make.convolution(filters), make.convolution(filters, activation=None, gain=0.1)
        )

    layers = []
    for filters in (16, 32, 32):
        layers += [
            make.convolution(filters, activation=None, gain=1.0),
            keras.layers.MaxPooling2D(3, 2, "same", "channels_last", dtype=make.dtype),
            block(filters),
            block(filters),
        ]
    return [*layers, keras.layers.Activation("relu", dtype=make.dtype)]


_CONVOLUTIONS: dict[str, Callable[[LayerMaker, int, int], Layers]] = {
    "small_cnn": _small_cnn,
    "nature_cnn": _nature_cnn,
    "impala": _impala,
}


def make_encoder(head: HeadInput, width: int, activation: str, make: LayerMaker) -> Layers:
    """The built layers for one head: any convolutions, then a dense layer of this width."""
    layers = []
    if head.plan.keeps_grid:
        layers += _CONVOLUTIONS[head.plan.encoder](make, *head.shape[:2])
        layers.append(keras.layers.Flatten("channels_last", dtype=make.dtype))
    return built([*layers, make.dense(width, activation)], head.shape)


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
