"""Variables by name, as checkpoints hold them."""

from __future__ import annotations

import collections
from collections.abc import Sequence
from typing import Any

import numpy as np

from tfrl.system.errors import UserError
from tfrl.system.lazy import keras, tf

Variables = dict[str, Any]
"""Keras or TensorFlow variables."""
Weights = dict[str, np.ndarray]


def tf_variable(variable: Any) -> tf.Variable:
    """The TensorFlow variable beneath a Keras one."""
    return variable.value if isinstance(variable, keras.Variable) else variable


def value_of(variable: Any) -> np.ndarray:
    """A copy of its value. The raw op takes a third of the time of `numpy()`."""
    own = tf_variable(variable)
    return np.asarray(tf.raw_ops.ReadVariableOp(resource=own.handle, dtype=own.dtype).numpy())


def values_of(variables: Variables) -> Weights:
    return {name: value_of(each) for name, each in variables.items()}


def flatten(variables: Sequence[Any]) -> dict[str, tf.Tensor]:
    """The variables' values as one vector for each type."""
    return {
        dtype: tf.concat([tf.reshape(each, [-1]) for each in group], 0)
        for dtype, group in _by_type(variables).items()
    }


def assign_flat(variables: Sequence[Any], vectors: dict[str, tf.Tensor]) -> tuple[()]:
    """Assigns what `flatten` gave."""
    for dtype, group in _by_type(variables).items():
        parts = tf.split(vectors[dtype], [each.shape.num_elements() for each in group])
        for variable, part in zip(group, parts, strict=True):
            variable.assign(tf.reshape(part, variable.shape))
    return ()


def _by_type(variables: Sequence[Any]) -> dict[str, list[tf.Variable]]:
    groups = collections.defaultdict(list)
    for each in map(tf_variable, variables):
        groups[each.dtype.name].append(each)
    return groups


def assign(variables: Variables, values: Weights) -> None:
    """Loads checkpoint values into the variables, and refuses a missing name or a wrong shape."""
    for name, variable in variables.items():
        stored = values[name].shape if name in values else "nothing"
        if stored != tuple(variable.shape):
            raise UserError(
                f"The checkpoint does not fit the network: it has {stored} for {name}, which needs "
                f"the shape {tuple(variable.shape)}. "
                "Have the environment's spaces or your code changed?"
            )
        variable.assign(values[name])
