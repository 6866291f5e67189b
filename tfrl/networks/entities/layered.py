"""Layers over entities are written once, and run in a graph or in NumPy."""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from tfrl.networks.estimators.declaration import NumpyOps
from tfrl.system.lazy import keras, tf


def _scattered(combine: np.ufunc) -> Any:
    def by_segment(values: np.ndarray, segments: np.ndarray, count: int) -> np.ndarray:
        width = values.shape[1]
        found = np.zeros(count * width, values.dtype)
        # Flat, since only then is `at` quick.
        combine.at(found, (segments[:, None] * width + np.arange(width)).ravel(), values.ravel())
        return found.reshape(count, width)

    return staticmethod(by_segment)


class _EntityOps(NumpyOps):
    """With the further functions of TensorFlow that entities need. Maxima start from 0."""

    cast, range = staticmethod(np.asarray), staticmethod(np.arange)
    unsorted_segment_sum, unsorted_segment_max = _scattered(np.add), _scattered(np.maximum)

    @property
    def math(self) -> Self:
        return self


_NUMPY = _EntityOps()


def ops_for(values: Any) -> Any:
    return _NUMPY if isinstance(values, np.ndarray) else tf


def size_of(values: Any, axis: int) -> Any:
    """A tensor only in an export, where the batch and the entities are open."""
    return tf.shape(values)[axis] if values.shape[axis] is None else values.shape[axis]


def flat(values: Any) -> Any:
    """[N, entities, F] as [N * entities, F]."""
    return ops_for(values).reshape(values, (-1, values.shape[2]))


def shaped_like(rows: Any, values: Any) -> Any:
    """The inverse of `flat`, for rows [N * entities, F] that were computed from `values`."""
    return ops_for(rows).reshape(rows, (size_of(values, 0), size_of(values, 1), rows.shape[1]))


class Layered:
    """Named dense layers, and the computation between them."""

    layers: dict[str, Any]

    @property
    def weights(self) -> list[keras.Variable]:
        return [each for layer in self.layers.values() for each in layer.weights]

    @property
    def trainable(self) -> bool:
        return all(each.trainable for each in self.layers.values())

    @trainable.setter
    def trainable(self, value: bool) -> None:
        for each in self.layers.values():
            each.trainable = value

    def in_numpy(self, convert: Callable[[list[Any]], Any]) -> Self:
        """A copy with the current weights. convert: `numpy_dense`."""
        copied = copy.copy(self)
        copied.layers = {name: convert([each]) for name, each in self.layers.items()}
        return copied
