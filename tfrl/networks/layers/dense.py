"""The dense layer, and its matrix products in the forms that XLA computes fastest on a CPU."""

from __future__ import annotations

import contextlib
import contextvars
import functools
from collections.abc import Iterator
from typing import Any

from tfrl.system.lazy import keras, tf

_FEWEST_ROUNDED_ROWS, _NARROWEST_ROUNDED = 64, 128
"""Smaller products gain nothing from bfloat16. So evaluations, with their 16 rows, never round."""

_product_type = contextvars.ContextVar[str | None]("product_type", default=None)


@contextlib.contextmanager
def cpu_products(product_type: str | None) -> Iterator[None]:
    """For tracing a graph that XLA compiles for a CPU. None is for any other graph."""
    token = _product_type.set(product_type)
    try:
        yield
    finally:
        _product_type.reset(token)


def unrounded() -> contextlib.AbstractContextManager[None]:
    """For layers whose small differences are the result, as a novelty's are."""
    return cpu_products(_product_type.get() and "float32")


class Dense:
    """As Keras's, with the same weights."""

    def __init__(
        self, units: int, activation: str | None, initializer: keras.Initializer, dtype: str
    ) -> None:
        self.units, self.activation = units, keras.activations.get(activation)
        self._initializer, self._dtype = initializer, dtype

    def build(self, shape: tuple[Any, ...]) -> None:
        self.kernel = keras.Variable(self._initializer, (shape[-1], self.units), self._dtype)
        self.bias = keras.Variable("zeros", (self.units,), self._dtype)
        self.weights = [self.kernel, self.bias]

    def compute_output_shape(self, shape: tuple[Any, ...]) -> tuple[Any, ...]:
        return *shape[:-1], self.units

    def __call__(self, features: tf.Tensor) -> tf.Tensor:
        """From [..., F] to [..., units]."""
        features, kernel = tf.cast(features, self._dtype), tf.convert_to_tensor(self.kernel.value)
        product_type = _product_type.get()
        if product_type and features.shape.rank == 2 and features.shape.is_fully_defined():
            is_large = features.shape[0] >= _FEWEST_ROUNDED_ROWS
            is_large &= min(kernel.shape) >= _NARROWEST_ROUNDED
            product = _product(features, kernel, product_type == "bfloat16" and is_large)
        else:
            product = features @ kernel
        return self.activation(product + self.bias.value)


def _product(left: tf.Tensor, right: tf.Tensor, rounds: bool) -> tf.Tensor:
    """left [N, F] @ right [F, U]. rounds: its factors, and its gradients', are bfloat16."""
    times = functools.partial(_product, rounds=True) if rounds else tf.matmul

    @tf.custom_gradient
    def multiply(left: tf.Tensor, right: tf.Tensor) -> Any:
        def gradients(slope: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            if left.shape[1] <= slope.shape[1]:
                of_right = times(_kept(tf.transpose(left)), slope)
            else:  # The narrower factor is quicker to transpose.
                of_right = tf.transpose(_kept(times(_kept(tf.transpose(slope)), left)))
            backwards = tf.transpose(right)
            return times(slope, _kept(backwards) if rounds else backwards), of_right

        if not rounds:
            return left @ right, gradients
        factors = tf.cast(left, tf.bfloat16), tf.cast(right, tf.bfloat16)
        return tf.matmul(*factors, output_type=tf.float32), gradients

    return multiply(left, right)


def _kept(values: tf.Tensor) -> tf.Tensor:
    """Keeps XLA from folding a transposition into a product, whose kernel is then far slower."""
    from tensorflow.compiler.tf2xla.python import xla

    # Flat, since XLA has no bfloat16 kernel for an array that it still knows as transposed.
    barrier = tf.grad_pass_through(lambda each: xla.optimization_barrier(each)[0])
    return tf.reshape(barrier(tf.reshape(values, [-1])), values.shape)
