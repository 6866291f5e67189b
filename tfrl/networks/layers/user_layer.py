"""The user's own Keras layer, in place of the encoders."""

from __future__ import annotations

import contextlib
import random
from collections.abc import Iterator
from typing import Any

from tfrl.networks.layers.encoders import LayerMaker
from tfrl.networks.layers.inputs import HeadInput
from tfrl.networks.layers.layer_modes import LayerModes, find_modes
from tfrl.system.errors import UserError, short_cause
from tfrl.system.global_generators import LOCK
from tfrl.system.imports import load_object
from tfrl.system.lazy import keras, tf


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
        modes = find_modes(layer, user_input(example))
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
