"""A tower: an encoder for each head, an optional recurrent core, then dense layers."""

from typing import NamedTuple

import keras
import tensorflow as tf

from tfrl.config.schema import NetworkConfig
from tfrl.networks.encoders import LayerMaker, Layers, apply, built, make_encoder
from tfrl.networks.inputs import HeadInput
from tfrl.networks.plan import NetworkPlan
from tfrl.networks.recurrent import RecurrentCore
from tfrl.networks.user_layer import make_user_layer, user_input


class Given(NamedTuple):
    """What all towers of one call get. Rows are [T * B, ...], which is quicker than [T, B, ...]."""

    shape: tuple[int, ...]
    """T and B."""
    inputs: dict[str, tf.Tensor]
    history: tf.Tensor | None
    restarts: tf.Tensor | None
    """[T, B]"""
    training: bool
    training_state: tf.Tensor | None
    """[1, F]"""
    encoded: dict[int, tf.Tensor]
    """Filled by the towers, so that a shared encoder runs once."""

    def unflattened(self, rows: tf.Tensor) -> tf.Tensor:
        return tf.reshape(rows, (*self.shape, *rows.shape[1:]))


class Tower:
    def __init__(
        self,
        plan: NetworkPlan,
        config: NetworkConfig,
        inputs: dict[str, HeadInput],
        make: LayerMaker,
        summary: keras.Layer | None,
        history_size: int,
    ) -> None:
        """summary: a built layer, whose output joins the features ahead of the dense layers."""
        self.summary = summary
        self.user_layer: keras.Layer | None = None
        self.encoders: dict[str, Layers] = {}
        sizes = plan.hidden_sizes
        if plan.user_layer:
            self.user_layer, width = make_user_layer(plan.user_layer, inputs, make)
        else:
            for name, head in inputs.items():
                self.encoders[name] = make_encoder(head, sizes[0], plan.activation, make)
            width, sizes = sizes[0] * len(inputs), sizes[1:]
        width += history_size
        self.core = None
        if config.network_has_internal_state:
            self.core = RecurrentCore(config.recurrent_cell, width, config.recurrent_size, make)
            width = config.recurrent_size
        width += summary.units if summary else 0
        self.hidden = built([make.dense(size, plan.activation) for size in sizes], (width,))
        self.width = sizes[-1] if sizes else width
        self.state_size = self.core.state_size if self.core else 0

    @property
    def blocks(self) -> dict[str, Layers]:
        blocks = {f"encoder_{index}": each for index, each in enumerate(self.encoders.values())}
        if self.user_layer is not None:
            blocks["user"] = [self.user_layer]
        if self.summary:
            blocks["training_state"] = [self.summary]
        return blocks | {"core": [self.core.cell] if self.core else [], "hidden": self.hidden}

    def borrow(self, lender: "Tower", blocks: tuple[str, ...]) -> None:
        if "encoder" in blocks:
            self.encoders, self.user_layer = lender.encoders, lender.user_layer
        if "core" in blocks:
            self.core = lender.core
        if "hidden" in blocks:
            self.hidden, self.summary = lender.hidden, lender.summary

    def __call__(
        self, given: Given, state: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor | None]:
        """The encoded inputs, the features, and the states [T, B, state_size] if there is a core.

        state [B, state_size]
        """
        if id(self.encoders) not in given.encoded:
            given.encoded[id(self.encoders)] = self._encode(given)
        features = encoded = given.encoded[id(self.encoders)]
        if given.history is not None:
            features = tf.concat([features, given.history], axis=1)
        states = None
        if self.core:
            outputs, states = self.core.unroll(given.unflattened(features), state, given.restarts)
            features = tf.reshape(outputs, (-1, self.core.size))
        if self.summary:
            summary = tf.tile(self.summary(given.training_state), (tf.shape(features)[0], 1))
            features = tf.concat([features, summary], axis=1)
        return encoded, apply(self.hidden, features), states

    def _encode(self, given: Given) -> tf.Tensor:
        if self.user_layer is not None:
            return self.user_layer(user_input(given.inputs), training=given.training)
        encoded = [apply(layers, given.inputs[name]) for name, layers in self.encoders.items()]
        return tf.concat(encoded, axis=1)
