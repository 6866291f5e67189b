"""The network of one off-policy actor or critic, and the base of models made of them."""

from __future__ import annotations

import abc
import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from tfrl.networks.layers.encoders import LayerMaker, Layers, built
from tfrl.networks.layers.tower import Tower
from tfrl.networks.model import (
    Features,
    ModelOutputs,
    NetworkInputs,
    NetworkParts,
    Outputs,
    PolicyModel,
)
from tfrl.system.lazy import keras, tf

_JOINT_LAYER_WIDTH = 256


class NormalizedDense:
    """A dense layer whose output is normalised, over its units or the batch, then activated."""

    def __init__(self, make: LayerMaker, width: int, activation: str, kind: str) -> None:
        """kind: layer or batch."""
        self.dense, self.units = make.dense(width, None), width
        self.activation = keras.activations.get(activation)
        layers = keras.layers
        normalization = layers.LayerNormalization if kind == "layer" else layers.BatchNormalization
        self.normalization = normalization(dtype=make.dtype)

    @property
    def weights(self) -> list[keras.Variable]:
        return [*self.dense.weights, *self.normalization.weights]

    def build(self, shape: tuple[Any, ...]) -> None:
        built([self.dense, self.normalization], shape[1:])

    def compute_output_shape(self, shape: tuple[Any, ...]) -> tuple[Any, ...]:
        return None, self.units

    def __call__(self, features: tf.Tensor, training: bool) -> tf.Tensor:
        return self.activation(self.normalization(self.dense(features), training=training))


class Estimator:
    """One actor or critic: maps an observation, and perhaps an action, to [N, size].

    Vectors are joined ahead of the first layer, since goals and actions matter only beside the
    state. With images or a user's layer, the action joins the tower's encoded features.
    """

    def __init__(
        self,
        parts: NetworkParts,
        action_size: int,
        size: int,
        gain: float,
        *,
        columns: np.ndarray | None = None,
        normalization: str = "none",
        has_joint_layer: bool = False,
    ) -> None:
        """columns: which of all heads' concatenated features it sees; None is all.

        has_joint_layer: a hidden layer follows a tower even if no action joins there.
        """
        plan, make, self._columns = parts.plan, parts.make, columns
        extra, sizes = parts.spec.context.history_size + action_size, plan.hidden_sizes
        self._tower = None
        if plan.is_dense:
            seen = sum(each.shape[0] for each in parts.inputs.values())
            width = extra + (seen if columns is None else len(columns))
        else:
            encoded = 0 if plan.user_layer else 1
            plan = dataclasses.replace(plan, hidden_sizes=sizes[:encoded])
            self._tower = Tower(parts._replace(plan=plan), None, extra)
            least = (_JOINT_LAYER_WIDTH,) if action_size or has_joint_layer else ()
            width, sizes = self._tower.width, sizes[encoded:] or least
        self._hidden: Layers = [
            make.dense(each, plan.activation)
            if normalization == "none"
            else NormalizedDense(make, each, plan.activation, normalization)
            for each in sizes
        ]
        self._head = make.dense(size, None, gain)
        built([*self._hidden, self._head], (width,))
        if self._tower:
            self.blocks = self._tower.blocks | {"hidden": self._hidden}
        else:
            self.blocks = {"encoder_0": self._hidden[:1], "hidden": self._hidden[1:]}
        self.blocks["head"] = [self._head]
        self.layers: Layers = [layer for layers in self.blocks.values() for layer in layers]

    def __call__(
        self, prepared: NetworkInputs, action: tf.Tensor | None = None, batch_moments: bool = False
    ) -> tf.Tensor:
        """The outputs [N, size]. action: [N, action_size].

        batch_moments: batch normalisation uses these N rows' moments, and learns from them.
        """
        extras = [each for each in (prepared.history, action) if each is not None]
        if self._tower:
            joined = tf.concat(extras, axis=1) if extras else None
            features = self._tower(prepared._replace(history=joined))[1]
        else:
            seen = tf.concat(list(prepared.heads.values()), axis=1)
            if self._columns is not None and len(self._columns) < seen.shape[1]:
                seen = tf.gather(seen, self._columns, axis=1)
            features = tf.concat([seen, *extras], axis=1)
        for layer in self._hidden:
            is_normalized = isinstance(layer, NormalizedDense)
            features = layer(features, batch_moments) if is_normalized else layer(features)
        return self._head(features)


def make_targets(
    targets: Sequence[Estimator], online: Sequence[Estimator]
) -> list[tuple[keras.Variable, keras.Variable]]:
    """Makes `targets` untrained copies of `online`. Returns each variable with its original."""
    copies, originals = (
        [each for estimator in side for layer in estimator.layers for each in layer.weights]
        for side in (targets, online)
    )
    pairs = list(zip(copies, originals, strict=True))
    for target, original in pairs:
        target.assign(original)
        target.trainable = False
    return pairs


class QModel(PolicyModel):
    """A model of actors, Q critics and target networks. It has no memory, and shows no features."""

    estimators: dict[str, Estimator]
    """By their names in checkpoints."""

    @abc.abstractmethod
    def outputs(self, prepared: NetworkInputs, critic: bool) -> Outputs:
        """The policy, the value if `critic` asks for it, and zero-width states."""

    def __call__(self, prepared: NetworkInputs, actor: bool, critic: bool) -> ModelOutputs:
        outputs = self.outputs(prepared, critic)
        return outputs, Features(outputs.states, outputs.states)

    def blocks(self) -> dict[str, Layers]:
        return {
            f"{name}/{block}": layers
            for name, estimator in self.estimators.items()
            for block, layers in estimator.blocks.items()
        }
