"""The dense layer, and its matrix products in the forms that XLA computes fastest on a CPU."""

from __future__ import annotations

import contextlib
import contextvars
import functools
from collections.abc import Iterator
from typing import Any

from tfrl.system.lazy import keras, tf

_FEWEST_ROUNDED_ROWS, _NARROWEST_ROUNDED = 64, 256
"""Smaller products gain little from bfloat16. So evaluations, with their 16 rows, never round."""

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
    """For acting, and for layers whose small differences are the result, as a novelty's are."""
    return cpu_products(_product_type.get() and "float32")


@functools.cache
def dense_type() -> type[keras.Layer]:
    class Dense(keras.layers.Dense):  # Not at the top, where it would import TensorFlow.
        def call(self, inputs: tf.Tensor) -> tf.Tensor:
            """From [..., F] to [..., units]."""
            product_type = _product_type.get()
            if not (product_type and inputs.shape.rank == 2 and inputs.shape.is_fully_defined()):
                return super().call(inputs)
            is_large = inputs.shape[0] >= _FEWEST_ROUNDED_ROWS
            is_large &= min(self.kernel.shape) >= _NARROWEST_ROUNDED
            times = _rounded_product if product_type == "bfloat16" and is_large else _product
            return self.activation(times(inputs, tf.convert_to_tensor(self.kernel)) + self.bias)

    return Dense


def _product(left: tf.Tensor, right: tf.Tensor) -> tf.Tensor:
    """left [N, F] @ right [F, U], whose gradient for `right` transposes the narrower factor."""

    @tf.custom_gradient
    def multiply(left: tf.Tensor, right: tf.Tensor) -> Any:
        def gradients(slope: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            if left.shape[1] <= slope.shape[1]:
                of_right = _kept(tf.transpose(left)) @ slope
            else:
                of_right = tf.transpose(_kept(_kept(tf.transpose(slope)) @ left))
            return tf.matmul(slope, right, transpose_b=True), of_right

        return left @ right, gradients

    return multiply(left, right)


def _rounded_product(left: tf.Tensor, right: tf.Tensor) -> tf.Tensor:
    """left [N, F] @ right [F, U]. Its factors, and its gradients', are rounded to bfloat16."""

    @tf.custom_gradient
    def multiply(left: tf.Tensor, right: tf.Tensor) -> Any:
        def gradients(slope: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            of_left = _rounded_product(slope, tf.transpose(right))
            return of_left, _rounded_product(tf.transpose(left), slope)

        first, second = (_kept(tf.cast(each, tf.bfloat16)) for each in (left, right))
        return _kept(tf.matmul(first, second, output_type=tf.float32)), gradients

    return multiply(left, right)


def _kept(values: tf.Tensor) -> tf.Tensor:
    """Keeps XLA from folding a transposition into a product. Its kernel for that is far slower in
    float32, and missing in bfloat16.
    """
    from tensorflow.compiler.tf2xla.python import xla

    barrier = tf.grad_pass_through(lambda each: xla.optimization_barrier(each)[0])
    # Flat, so that XLA also forgets a transposed layout.
    return tf.reshape(barrier(tf.reshape(values, [-1])), values.shape)
