"""A tower: an encoder for each head, an optional recurrent core, then dense layers."""

import keras
import tensorflow as tf

from tfrl.config.schema import NetworkConfig
from tfrl.networks.encoders import LayerMaker, Layers, apply, built, make_encoder
from tfrl.networks.inputs import HeadInput
from tfrl.networks.plan import NetworkPlan
from tfrl.networks.recurrent import RecurrentCore
from tfrl.networks.user_layer import make_user_layer, user_input


class Tower:
    def __init__(
        self,
        plan: NetworkPlan,
        config: NetworkConfig,
        inputs: dict[str, HeadInput],
        make: LayerMaker,
        summary: keras.Layer | None = None,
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

    def __call__(
        self,
        inputs: dict[str, tf.Tensor],
        state: tf.Tensor,
        restarts: tf.Tensor | None,
        training: bool,
        training_state: tf.Tensor | None,
    ) -> tuple[tf.Tensor, tf.Tensor | None]:
        """Features [T * B, width], and the states [T, B, state_size] if there is a core.

        inputs [T * B, ...]; state [B, state_size]; restarts [T, B]; training_state [1, F].
        """
        if self.user_layer is not None:
            features = self.user_layer(user_input(inputs), training=training)
        else:
            encoded = [apply(layers, inputs[name]) for name, layers in self.encoders.items()]
            features = tf.concat(encoded, axis=1)
        states = None
        if self.core:
            sequences = tf.reshape(features, (-1, state.shape[0], features.shape[1]))
            outputs, states = self.core.unroll(sequences, state, restarts)
            features = tf.reshape(outputs, (-1, self.core.size))
        if self.summary:
            summary = tf.tile(self.summary(training_state), (tf.shape(features)[0], 1))
            features = tf.concat([features, summary], axis=1)
        return apply(self.hidden, features), states
