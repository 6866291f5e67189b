"""Runs a user's layer so that the policy in the loss is the policy that acted.

Dropout and batch normalisation give other outputs with `training=True`. An on-policy loss would
mistake that for a change of the policy, so it runs the layer as acting does. The layer's moving
statistics are updated after the gradient steps, as the normalisers are.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from optree import tree_map

from tfrl.system.lazy import keras, tf

_ROWS = 8


class LayerModes(NamedTuple):
    """How a layer's output depends on things besides its own row of the input."""

    is_unsteady: bool
    """Even with `training=False`, it is random or depends on the other rows."""
    is_random_in_training: bool
    has_training_losses: bool
    """It adds some of its `losses` only with `training=True`."""
    has_statistics: bool
    """A call with `training=True` changes its non-trainable weights."""


def find_modes(layer: keras.Layer, example: Any) -> LayerModes:
    """Tries the layer on random inputs shaped like the example's rows, and leaves it unchanged."""
    generator = np.random.default_rng(0)

    def rows(like: tf.Tensor) -> np.ndarray:
        return generator.random((_ROWS, *like.shape[1:])).astype(like.dtype.as_numpy_dtype)

    def run(inputs: Any, training: bool) -> np.ndarray:
        return np.asarray(layer(tree_map(tf.constant, inputs), training=training))

    def differ(first: np.ndarray, second: np.ndarray) -> bool:
        return not np.allclose(first, second, rtol=1e-3, atol=1e-4, equal_nan=True)

    inputs = tree_map(rows, example)
    among_others = tree_map(lambda x: np.concatenate([x[:1], 1 - x[1:]]), inputs)
    with _restored(layer):
        is_unsteady = differ(run(inputs, False)[0], run(among_others, False)[0])
        loss_count, before = len(layer.losses), _statistics(layer)
        is_random = differ(run(inputs, True), run(inputs, True))
        has_statistics = not all(map(np.array_equal, before, _statistics(layer)))
        return LayerModes(is_unsteady, is_random, len(layer.losses) > loss_count, has_statistics)


def _statistics(layer: keras.Layer) -> list[np.ndarray]:
    return [np.array(each.numpy()) for each in layer.non_trainable_weights]


@contextlib.contextmanager
def _restored(layer: keras.Layer) -> Iterator[None]:
    values = [np.array(each.numpy()) for each in layer.variables]
    try:
        yield
    finally:
        for variable, value in zip(layer.variables, values, strict=True):
            variable.assign(value)
