"""The default model: a stochastic policy and a state-value critic, on one tower or two."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from tfrl.networks.entities.pointers import PointerHead, dense_outputs
from tfrl.networks.layers.encoders import Layers, built
from tfrl.networks.layers.tower import Tower
from tfrl.networks.model import (
    Features,
    IntrinsicReward,
    ModelOutputs,
    NetworkInputs,
    NetworkParts,
    NumpyModel,
    Outputs,
    PolicyModel,
)
from tfrl.networks.numpy_policy import ArrayFunction, NumpyTower, numpy_dense
from tfrl.networks.variables import value_of
from tfrl.spaces.actions import MASKED_LOGIT
from tfrl.system.lazy import keras, tf


class LogStd:
    """The log standard deviations of continuous actions, the same in every state."""

    def __init__(self, size: int, start: float, dtype: str) -> None:
        self.weights = [keras.Variable(np.full(size, start, dtype), dtype=dtype)]


class ActorCritic(PolicyModel):
    """A policy head and a value head, on one shared tower or on a tower each."""

    def __init__(self, parts: NetworkParts) -> None:
        self.parts = parts
        actions, make = parts.spec.actions, parts.make
        self.towers = [_make_tower(parts)]
        if parts.plan.is_separate:
            self.towers.append(_make_tower(parts, is_critic=True))
        self.state_size = sum(tower.state_size for tower in self.towers)
        size, gain = actions.logit_count + actions.number_count, 0.01  # It starts near uniform.
        self.policy_head = make.dense(dense_outputs(actions, size), None, gain)
        self.value_head = make.dense(parts.value_head_count, None, parts.config.initial_value_gain)
        built([self.policy_head], (self.towers[0].width,))
        built([self.value_head], (self.towers[-1].width,))
        self.pointers = self.log_std = None
        if actions.pointers:
            self.pointers = PointerHead(parts, size, self.towers[0].width, gain)
        if actions.number_count:
            self.log_std = LogStd(actions.number_count, parts.config.initial_log_std, make.dtype)

    def blocks(self) -> dict[str, Layers]:
        """The layers by checkpoint name. A shared tower is stored under the actor."""
        sides = zip(("actor", "critic"), self.towers, strict=False)
        blocks = {f"{side}/{k}": v for side, tower in sides for k, v in tower.blocks.items() if v}
        blocks["actor/head"] = [self.policy_head, *([self.log_std] if self.log_std else [])]
        if self.pointers:
            blocks["actor/pointers"] = [self.pointers]
        return blocks | {"critic/head": [self.value_head]}

    def in_numpy(self, critic: bool) -> NumpyModel:
        return _NumpyActorCritic(self, critic)

    def share(self, other: Any, blocks: tuple[str, ...]) -> None:
        for tower, theirs in zip(self.towers, other.towers, strict=True):
            tower.share(theirs, blocks)

    def describe(self) -> list[str]:
        tower = self.towers[0]
        blocks = {f"{name} encoder": layers for name, layers in tower.encoders.items()}
        blocks |= {k: v for k, v in tower.blocks.items() if v and "encoder" not in k}
        return [
            "a tower each for actor and critic" if self.towers[1:] else "one shared tower",
            *(f"{k}: {' > '.join(map(_describe_layer, v))}" for k, v in blocks.items()),
        ]

    def __call__(self, prepared: NetworkInputs, actor: bool, critic: bool) -> ModelOutputs:
        needed = (actor, critic) if len(self.towers) > 1 else (True,)
        ran = [
            tower(prepared.with_state(index * tower.state_size, tower.state_size))
            for index, tower in enumerate(self.towers)
            if needed[index] or tower.core  # A recurrent core must see every step.
        ]
        encoded, last, states = zip(*ran, strict=True)
        nothing = tf.zeros((*map(abs, prepared.shape), 0), last[0].dtype)
        policy = value = following = nothing
        if actor:
            output = self.policy_head(last[0])
            if self.pointers:
                output = self.pointers(output, last[0], self.towers[0].embedded(prepared))
            policy = self._policy(prepared.unflattened(output), prepared.mask)
        if critic:
            value = prepared.unflattened(self.value_head(last[-1]))
        if self.towers[0].core:
            following = tf.concat(states, axis=-1)
        features = Features(prepared.unflattened(encoded[0]), prepared.unflattened(last[0]))
        return Outputs(policy, value, following), features

    def _policy(self, output: tf.Tensor, mask: tf.Tensor | None) -> tf.Tensor:
        is_masked = mask is not None and self.parts.spec.mask_size
        # An export, with its open batch size, is greedy and so needs no deviations.
        is_export = not output.shape.is_fully_defined()
        if is_export and not is_masked:
            return output
        logits, means, _ = self.parts.spec.actions.split_policy(output)
        if is_masked:
            logits = tf.where(mask, logits, tf.constant(MASKED_LOGIT, logits.dtype))
        if self.log_std is None:
            return logits
        log_stds = [] if is_export else [tf.broadcast_to(self.log_std.weights[0], means.shape)]
        return tf.concat([logits, means, *log_stds], -1)


def _make_tower(parts: NetworkParts, is_critic: bool = False) -> Tower:
    summary = None
    if parts.intrinsic and (size := parts.intrinsic.summary_size):
        (summary,) = built([parts.make.dense(size, "tanh")], (parts.intrinsic.state_size,))
    hidden = () if is_critic else [each.head.name for each in parts.plan.state_heads]
    inputs = {name: each for name, each in parts.inputs.items() if name not in hidden}
    return Tower(parts._replace(inputs=inputs), summary, parts.spec.context.history_size)


def _describe_layer(layer: Any) -> str:
    size = getattr(layer, "units", None) or getattr(layer, "filters", "")
    return f"{type(layer).__name__} {size}".strip()


class _NumpyActorCritic:
    """A NumPy copy of an `ActorCritic` with its current weights."""

    def __init__(self, model: ActorCritic, critic: bool) -> None:
        self._history_size, intrinsic = model.parts.spec.context.history_size, model.parts.intrinsic
        towers = model.towers if critic or model.state_size else model.towers[:1]
        self._towers = [NumpyTower(tower) for tower in towers]
        self._state_size = towers[0].state_size
        self._hidden = _hidden_function(towers[0], [], intrinsic)
        self._policy = numpy_dense([model.policy_head])
        self._pointers = model.pointers and model.pointers.in_numpy(numpy_dense)
        self._value = (
            _hidden_function(towers[-1], [model.value_head], intrinsic) if critic else None
        )
        self._log_std = value_of(model.log_std.weights[0])[None] if model.log_std else None

    def __call__(
        self, inputs: list[np.ndarray], context: Any, state: np.ndarray, mask: np.ndarray
    ) -> list[np.ndarray]:
        encoded = [tower.encode(inputs) for tower in self._towers]
        features = [each[0] for each in encoded]
        if context is not None and self._history_size:
            history = context[:, : self._history_size]
            features = [np.concatenate([each, history], axis=1) for each in features]
        if size := self._state_size:
            states = [
                tower.cell(features[index], state[:, index * size : (index + 1) * size])
                for index, tower in enumerate(self._towers)
            ]
            features = [each[:, : self._towers[0].core_size] for each in states]
            state = np.concatenate(states, axis=1)
        policy = self._policy(hidden := self._hidden(features[0]))
        if self._pointers:
            policy = self._pointers(policy, hidden, encoded[0][1])
        if self._log_std is not None:
            policy = np.concatenate([policy, self._log_std.repeat(len(policy), 0)], axis=1)
        return [policy, self._value(features[-1]) if self._value else state, state]


def _hidden_function(
    tower: Tower, further: Layers, intrinsic: IntrinsicReward | None
) -> ArrayFunction:
    """From a tower's features, after its core, through its hidden layers and any further ones."""
    dense = numpy_dense([*tower.hidden, *further])
    if not (tower.summary and intrinsic):
        return dense
    summary = numpy_dense([tower.summary])(np.asarray(intrinsic.training_state()))
    return functools.partial(_with_summary, dense, summary)


def _with_summary(dense: ArrayFunction, summary: np.ndarray, x: np.ndarray) -> np.ndarray:
    return dense(np.concatenate([x, summary.repeat(len(x), 0)], axis=1))
