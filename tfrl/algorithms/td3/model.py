"""DDPG's and TD3's model: a deterministic actor and Q critics for each group of agents."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from tfrl.environment.groups import Group
from tfrl.networks.estimator import Estimator, make_targets, named_blocks
from tfrl.networks.layers.encoders import Layers
from tfrl.networks.model import (
    Features,
    NetworkInputs,
    NetworkParts,
    NumpyModel,
    Outputs,
    PolicyModel,
)
from tfrl.networks.numpy_layers import numpy_dense
from tfrl.system.lazy import tf


class CriticOptions(NamedTuple):
    critic_count: int
    objective_weights: tuple[float, ...]
    has_attention: bool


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

    def estimator(self, takes_action: bool, size: int, gain: float) -> Estimator:
        action_size = len(self.group.numbers) * takes_action
        return Estimator(
            self.network, action_size, size, gain, columns=self.columns, has_joint_layer=True
        )


class ActorAndCritics:
    def __init__(self, parts: _GroupParts, critic_count: int) -> None:
        self.actor = parts.estimator(False, len(parts.group.numbers), gain=0.01)
        self.critics = [
            parts.estimator(True, parts.group.objectives.shape[1], 0.1) for _ in range(critic_count)
        ]

    def act(self, prepared: NetworkInputs) -> tf.Tensor:
        return tf.tanh(self.actor(prepared))

    @property
    def estimators(self) -> list[Estimator]:
        return [self.actor, *self.critics]


class GroupNetworks:
    """A group's online and target networks, its objective weights and any attention network."""

    def __init__(self, parts: _GroupParts, critics: CriticOptions) -> None:
        self.group, self.columns = parts.group, parts.columns
        self.online = ActorAndCritics(parts, critics.critic_count)
        self.target = ActorAndCritics(parts, critics.critic_count)
        self.target_pairs = make_targets(self.target.estimators, self.online.estimators)
        count = parts.group.objectives.shape[1]
        self.weights = np.array(critics.objective_weights or [1] * count, parts.network.make.dtype)
        self.attention = parts.estimator(True, count, 0.01) if critics.has_attention else None

    def estimators(self) -> dict[tuple[str, str], Estimator]:
        """By partition and name."""
        named = {("actor", "policy"): self.online.actor, ("target", "policy"): self.target.actor}
        for side, own in (("critic", self.online), ("target", self.target)):
            named |= {(side, f"q_{index}"): each for index, each in enumerate(own.critics)}
        return named | ({("critic", "attention"): self.attention} if self.attention else {})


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
        self.target_pairs = [x for each in self.groups for x in each.target_pairs]
        self.log_std = math.log(noise_scale)
        self.order = np.argsort(np.concatenate([each.numbers for each in groups]))
        """Reorders the groups' concatenated actions into `Action.numbers`."""

    def in_numpy(self, critic: bool) -> NumpyModel:
        return _NumpyDeterministic(self, critic)

    def describe(self) -> list[str]:
        return ["in actors and Q critics"]

    def blocks(self) -> dict[str, Layers]:
        named = {
            f"{side}/group_{index}/{name}": estimator
            for index, group in enumerate(self.groups)
            for (side, name), estimator in group.estimators().items()
        }
        return named_blocks(named)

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
        self, inputs: list[np.ndarray], context: Any, state: np.ndarray, mask: np.ndarray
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
