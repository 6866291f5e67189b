"""A tower: an encoder for each head, an optional recurrent core, then dense layers."""

from __future__ import annotations

from tfrl.networks.entities.encoder import Entities
from tfrl.networks.layers.encoders import Layers, apply, built
from tfrl.networks.layers.recurrent import RecurrentCore
from tfrl.networks.layers.user_layer import make_user_layer, user_input
from tfrl.networks.model import NetworkInputs, NetworkParts
from tfrl.system.lazy import keras, tf


class Tower:
    """The body of an actor or a critic: everything between the observation and the head."""

    def __init__(self, parts: NetworkParts, summary: keras.Layer | None, history_size: int) -> None:
        """summary: a built layer, whose output joins the features ahead of the dense layers."""
        plan, config, inputs, make = parts.plan, parts.config, parts.inputs, parts.make
        self.summary, self._head_names = summary, list(inputs)
        self.user_layer: keras.Layer | None = None
        self.encoders: dict[str, Layers] = {}
        sizes = plan.hidden_sizes
        if plan.user_layer:
            self.user_layer, width, self._modes = make_user_layer(plan.user_layer, inputs, make)
            make.user_layers.append((self.user_layer, self._modes, list(inputs)))
        else:
            for name, head in inputs.items():
                self.encoders[name] = head.make_encoder(sizes[0], plan.activation, make)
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

    def share(self, other: Tower, blocks: tuple[str, ...]) -> None:
        """Uses the other tower's layers for these blocks."""
        if "encoder" in blocks:
            self.encoders, self.user_layer = other.encoders, other.user_layer
        if "core" in blocks:
            self.core = other.core
        if "hidden" in blocks:
            self.hidden, self.summary = other.hidden, other.summary

    def __call__(self, prepared: NetworkInputs) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor | None]:
        """Returns the encoder output, the last features, and any core's states [T, B, S]."""
        features = encoded = self.encode(prepared)
        if prepared.history is not None:
            features = tf.concat([features, prepared.history], axis=1)
        states = None
        if self.core:
            outputs, states = self.core.unroll(prepared.unflattened(features), *prepared.recurrence)
            features = tf.reshape(outputs, (-1, self.core.size))
        if self.summary:
            summary = tf.tile(self.summary(prepared.training_state), (tf.shape(features)[0], 1))
            features = tf.concat([features, summary], axis=1)
        return encoded, apply(self.hidden, features), states

    def encode(self, prepared: NetworkInputs) -> tf.Tensor:
        """The encoders' output [N, E], computed once for these inputs."""
        if id(self.encoders) not in prepared.encoded:
            prepared.encoded[id(self.encoders)] = self._encode(prepared)
        return prepared.encoded[id(self.encoders)]

    def embedded(self, prepared: NetworkInputs) -> dict[str, Entities]:
        """The embeddings of each set's entities, computed once for these inputs."""
        if (key := (id(self.encoders), "entities")) not in prepared.encoded:
            sets = (name for name in self.encoders if isinstance(prepared.heads[name], Entities))
            prepared.encoded[key] = {k: self.encoders[k][0].embed(prepared.heads[k]) for k in sets}
        return prepared.encoded[key]

    def _encode(self, prepared: NetworkInputs) -> tf.Tensor:
        if (layer := self.user_layer) is None:
            sets = self.embedded(prepared)
            encoded = [
                own[0].pool(sets[name]) if name in sets else apply(own, prepared.heads[name])
                for name, own in self.encoders.items()
            ]
            return tf.concat(encoded, axis=1)
        inputs = user_input({name: prepared.heads[name] for name in self._head_names})
        output = layer(inputs, training=prepared.training)
        if prepared.layer_losses is not None and layer.trainable:
            if self._modes.has_training_losses and not prepared.training:
                layer(inputs, training=True)
            prepared.layer_losses.setdefault(id(layer), layer.losses)
        return output
