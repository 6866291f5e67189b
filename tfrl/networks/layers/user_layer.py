"""The user's own Keras layer, in place of the encoders.

The policy in a loss must be the policy that acted. Dropout and batch normalisation give other
outputs with `training=True`, which an on-policy loss would mistake for a change of the policy, so
it runs the layer as acting does. The layer's moving statistics are updated after the gradient
steps, as the normalisers are.
"""

from __future__ import annotations

import contextlib
import random
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from optree import tree_map

from tfrl.networks.layers.encoders import HeadInput, LayerMaker
from tfrl.system.errors import UserError, short_cause
from tfrl.system.global_generators import LOCK
from tfrl.system.imports import load_object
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


def _find_modes(layer: keras.Layer, example: Any) -> LayerModes:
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
    values = [np.array(each.numpy()) for each in layer.variables]
    is_unsteady = differ(run(inputs, False)[0], run(among_others, False)[0])
    loss_count, before = len(layer.losses), _statistics(layer)
    is_random = differ(run(inputs, True), run(inputs, True))
    has_statistics = not all(map(np.array_equal, before, _statistics(layer)))
    modes = LayerModes(is_unsteady, is_random, len(layer.losses) > loss_count, has_statistics)
    for variable, value in zip(layer.variables, values, strict=True):
        variable.assign(value)
    return modes


def _statistics(layer: keras.Layer) -> list[np.ndarray]:
    return [np.array(each.numpy()) for each in layer.non_trainable_weights]


def user_input(features: dict[str, tf.Tensor]) -> Any:
    """The user's layer's input: a tensor for a single head, otherwise a dict by head name."""
    return features if len(features) > 1 else next(iter(features.values()))


def make_user_layer(
    reference: str, inputs: dict[str, HeadInput], make: LayerMaker
) -> tuple[keras.Layer, int, LayerModes]:
    """Builds and checks the user's layer. Returns it, the width of its output, and its modes."""
    constructor = load_object(reference, "network_configuration")
    example = {name: tf.zeros((2, *each.shape), each.dtype) for name, each in inputs.items()}
    flag = f"--network_configuration={reference}"
    with keras_defaults(make):
        try:
            layer = constructor()
            output = layer(user_input(example)) if isinstance(layer, keras.Layer) else None
        except Exception as error:
            shapes = ", ".join(f"{name} {each.shape}" for name, each in inputs.items())
            raise UserError(f"{flag} failed on {shapes}. {short_cause(error)}") from error
    if not tf.is_tensor(output) or len(output.shape) != 2 or output.shape[0] != 2:  # type: ignore[union-attr]
        raise UserError(f"{flag} must be a Keras layer that returns one [batch, features] tensor.")
    try:
        modes = _find_modes(layer, user_input(example))
    except Exception as error:
        raise UserError(f"{flag} failed on random inputs. {short_cause(error)}") from error
    return layer, output.shape[1], modes  # type: ignore[union-attr]


@contextlib.contextmanager
def keras_defaults(make: LayerMaker) -> Iterator[None]:
    """Seeds and types the layers made inside, through Keras's globals: `random` and its policy."""
    with LOCK:
        state, policy = random.getstate(), keras.config.dtype_policy()
        random.seed(make.seed())
        keras.config.set_dtype_policy(make.dtype)
        try:
            yield
        finally:
            random.setstate(state)
            keras.config.set_dtype_policy(policy)
