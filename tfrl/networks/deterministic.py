"""DDPG's and TD3's model: a deterministic actor and Q critics for each group of agents."""

from __future__ import annotations

import dataclasses
import math
from typing import NamedTuple

import numpy as np

from tfrl.environment.groups import Group
from tfrl.networks.encoders import Layers, apply, built
from tfrl.networks.model import (
    Features,
    NetworkInputs,
    NetworkParts,
    NumpyModel,
    Outputs,
    PolicyModel,
)
from tfrl.networks.numpy_layers import numpy_dense
from tfrl.networks.tower import Tower
from tfrl.system.lazy import keras, tf

_JOINT_LAYER_WIDTH = 256


class CriticOptions(NamedTuple):
    critic_count: int
    objective_weights: tuple[float, ...]
    has_attention: bool


class Estimator:
    """One actor or critic: maps a group's observation, and perhaps its action, to [N, size].

    Vectors are joined ahead of the first layer, since goals and actions matter only beside the
    state. With images or a user's layer, the action joins the tower's encoded features.
    """

    def __init__(self, parts: _GroupParts, takes_action: bool, size: int, gain: float) -> None:
        plan, make, self._columns = parts.network.plan, parts.network.make, parts.columns
        extra = parts.network.spec.context.history_size + len(parts.group.numbers) * takes_action
        self._tower = None
        if plan.is_dense:
            dense = [make.dense(width, plan.activation) for width in plan.hidden_sizes]
            built(dense, (len(self._columns) + extra,))
            self.blocks, width = {"encoder_0": dense[:1], "hidden": dense[1:]}, dense[-1].units
        else:
            if len(plan.hidden_sizes) <= (not plan.user_layer):
                plan = dataclasses.replace(
                    plan, hidden_sizes=(*plan.hidden_sizes, _JOINT_LAYER_WIDTH)
                )
            self._tower = Tower(plan, parts.network.config, parts.network.inputs, make, None, extra)
            self.blocks, width = self._tower.blocks, self._tower.width
        self.blocks["head"] = built([make.dense(size, None, gain)], (width,))
        self.layers: Layers = [layer for layers in self.blocks.values() for layer in layers]

    def __call__(self, prepared: NetworkInputs, action: tf.Tensor | None = None) -> tf.Tensor:
        """The outputs [N, size]. action: [N, the group's numbers]."""
        extras = [each for each in (prepared.history, action) if each is not None]
        if self._tower:
            joined = tf.concat(extras, axis=1) if extras else None
            features = self._tower(prepared._replace(history=joined), None)[1]
            return apply(self.blocks["head"], features)
        seen = tf.concat(list(prepared.heads.values()), axis=1)
        if len(self._columns) < seen.shape[1]:
            seen = tf.gather(seen, self._columns, axis=1)
        return apply(self.layers, tf.concat([seen, *extras], axis=1))


class _GroupParts(NamedTuple):
    network: NetworkParts
    group: Group

    @property
    def columns(self) -> np.ndarray:
        """The indices of the features that the group sees, among all heads' concatenated ones."""
        seen = [
            self.group.entries[name][each.entries]
            if each.plan.head.kind == "category"
            else self.group.entries[name]
            for name, each in self.network.inputs.items()
        ]
        return np.flatnonzero(np.concatenate(seen))


class ActorAndCritics:
    def __init__(self, parts: _GroupParts, critic_count: int) -> None:
        self.actor = Estimator(parts, False, len(parts.group.numbers), gain=0.01)
        self.critics = [
            Estimator(parts, True, parts.group.objectives.shape[1], 0.1)
            for _ in range(critic_count)
        ]

    def act(self, prepared: NetworkInputs) -> tf.Tensor:
        return tf.tanh(self.actor(prepared))

    @property
    def variables(self) -> list[keras.Variable]:
        estimators = self.actor, *self.critics
        return [each for one in estimators for layer in one.layers for each in layer.weights]


class GroupNetworks:
    """A group's online and target networks, its objective weights and any attention network."""

    def __init__(self, parts: _GroupParts, critics: CriticOptions) -> None:
        self.group, self.columns = parts.group, parts.columns
        self.online = ActorAndCritics(parts, critics.critic_count)
        self.target = ActorAndCritics(parts, critics.critic_count)
        for target, online in zip(self.target.variables, self.online.variables, strict=True):
            target.assign(online)
            target.trainable = False
        count = parts.group.objectives.shape[1]
        self.weights = np.array(critics.objective_weights or [1] * count, parts.network.make.dtype)
        self.attention = Estimator(parts, True, count, 0.01) if critics.has_attention else None

    def blocks(self) -> dict[tuple[str, str], Layers]:
        """The layers, by partition and name."""
        named = {("actor", "policy"): self.online.actor, ("target", "policy"): self.target.actor}
        for side, own in (("critic", self.online), ("target", self.target)):
            named |= {(side, f"q_{index}"): each for index, each in enumerate(own.critics)}
        named |= {("critic", "attention"): self.attention} if self.attention else {}
        return {
            (side, f"{name}/{block}"): layers
            for (side, name), estimator in named.items()
            for block, layers in estimator.blocks.items()
        }


class DeterministicModel(PolicyModel):
    """Deterministic actors and Q critics, presented as a `PolicyModel`.

    Its policy is a Gaussian with the exploration noise's standard deviation, and its value is Q of
    the policy's own action.
    """

    def __init__(
        self, parts: NetworkParts, groups: list[Group], critics: CriticOptions, noise_scale: float
    ) -> None:
        self.context = parts.spec.context
        self.groups = [GroupNetworks(_GroupParts(parts, each), critics) for each in groups]
        self.log_std = math.log(noise_scale)
        self.order = np.argsort(np.concatenate([each.numbers for each in groups]))
        """Reorders the groups' concatenated actions into `Action.numbers`."""

    def in_numpy(self, critic: bool) -> NumpyModel:
        return _NumpyDeterministic(self, critic)

    def describe(self) -> list[str]:
        return ["in actors and Q critics"]

    def blocks(self) -> dict[str, Layers]:
        return {
            f"{side}/group_{index}/{name}": layers
            for index, group in enumerate(self.groups)
            for (side, name), layers in group.blocks().items()
        }

    def __call__(
        self,
        prepared: NetworkInputs,
        state: tf.Tensor,
        mask: tf.Tensor | None,
        actor: bool,
        critic: bool,
    ) -> tuple[Outputs, Features]:
        actions = [each.online.act(prepared) for each in self.groups]
        means = prepared.unflattened(tf.gather(tf.concat(actions, axis=1), self.order, axis=1))
        value = nothing = means[..., :0]
        if critic:
            parts = [
                tf.reduce_sum(
                    each.online.critics[0](prepared, action) * each.weights, 1, keepdims=True
                )
                for each, action in zip(self.groups, actions, strict=True)
            ]
            value = prepared.unflattened(tf.add_n(parts))
        policy = tf.concat([means, tf.zeros_like(means) + self.log_std], -1)
        return Outputs(policy, value, nothing), Features(nothing, nothing)


class _NumpyDeterministic:
    def __init__(self, model: DeterministicModel, critic: bool) -> None:
        self._columns = [each.columns for each in model.groups]
        self._weights = [each.weights for each in model.groups]
        self._history_size = model.context.history_size
        self._order, self._log_std = model.order, model.log_std
        self._actors = [numpy_dense(each.online.actor.layers) for each in model.groups]
        self._critics = [
            numpy_dense(each.online.critics[0].layers) for each in model.groups if critic
        ]

    def __call__(
        self, inputs: list[np.ndarray], context: np.ndarray | None, state: np.ndarray
    ) -> list[np.ndarray]:
        joined = np.concatenate(inputs, axis=1)
        seen = [joined[:, columns] for columns in self._columns]
        if context is not None and self._history_size:
            history = context[:, : self._history_size]
            seen = [np.concatenate([each, history], axis=1) for each in seen]
        actions = [np.tanh(actor(own)) for actor, own in zip(self._actors, seen, strict=True)]
        value = np.zeros((len(joined), 1), joined.dtype)
        for index, critic in enumerate(self._critics):
            estimates = critic(np.concatenate([seen[index], actions[index]], axis=1))
            value[:, 0] += estimates @ self._weights[index]
        means = np.concatenate(actions, axis=1)[:, self._order]
        return [np.concatenate([means, np.full_like(means, self._log_std)], axis=1), value, state]
