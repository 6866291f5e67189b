"""IMPALA's residual block."""

import keras
import tensorflow as tf


class Residual(keras.layers.Layer):
    def __init__(self, inner: keras.Layer, outer: keras.Layer) -> None:
        super().__init__(dtype=inner.dtype)
        self.inner, self.outer = inner, outer

    def build(self, input_shape: tuple[int, ...]) -> None:
        self.inner.build(input_shape)
        self.outer.build(input_shape)

    def compute_output_shape(self, input_shape: tuple[int, ...]) -> tuple[int, ...]:
        return input_shape

    def call(self, features: tf.Tensor) -> tf.Tensor:
        return features + self.outer(self.inner(tf.nn.relu(features)))
