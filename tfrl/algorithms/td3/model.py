"""DDPG's and TD3's model: a deterministic actor and Q critics for each group of agents."""

from __future__ import annotations

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from tfrl.environment.groups import Group
from tfrl.networks.estimator import Estimator, QModel, make_targets
from tfrl.networks.model import (
    NetworkInputs,
    NetworkParts,
    NumpyModel,
    Outputs,
)
from tfrl.networks.numpy_policy import numpy_dense
from tfrl.system.lazy import tf


class ActorAndCritics(NamedTuple):
    actor: Estimator
    critics: list[Estimator]

    def act(self, prepared: NetworkInputs) -> tf.Tensor:
        return tf.tanh(self.actor(prepared))


class GroupNetworks:
    """A group's online and target networks, its objective weights and any attention network."""

    def __init__(
        self,
        parts: NetworkParts,
        group: Group,
        critic_count: int,
        objective_weights: tuple[float, ...],
        has_attention: bool,
    ) -> None:
        self.group, self.columns = group, _columns_seen(group, parts)
        numbers, objectives = len(group.numbers), group.objectives.shape[1]
        make = functools.partial(Estimator, parts, columns=self.columns, has_joint_layer=True)
        online = [make(0, numbers, 0.01)]
        online += [make(numbers, objectives, 0.1) for _ in range(critic_count)]
        target = [make(0, numbers, 0.01)]
        target += [make(numbers, objectives, 0.1) for _ in range(critic_count)]
        self.online = ActorAndCritics(online[0], online[1:])
        self.target = ActorAndCritics(target[0], target[1:])
        self.target_pairs = make_targets(target, online)
        self.weights = np.array(objective_weights or [1] * objectives, parts.make.dtype)
        self.attention = make(numbers, objectives, 0.01) if has_attention else None

    def estimators(self) -> dict[tuple[str, str], Estimator]:
        """By partition and name."""
        named = {("actor", "policy"): self.online.actor, ("target", "policy"): self.target.actor}
        for side, own in (("critic", self.online), ("target", self.target)):
            named |= {(side, f"q_{index}"): each for index, each in enumerate(own.critics)}
        return named | ({("critic", "attention"): self.attention} if self.attention else {})


def _columns_seen(group: Group, parts: NetworkParts) -> np.ndarray:
    """The indices of the features that the group sees, among all heads' concatenated ones."""
    seen = []
    for name, head in parts.inputs.items():
        is_seen = group.entries[name]
        seen.append(is_seen[head.entries] if head.plan.head.kind == "category" else is_seen)
    return np.flatnonzero(np.concatenate(seen))


class DeterministicModel(QModel):
    """Deterministic actors and Q critics, presented as a `PolicyModel`.

    Its policy is a Gaussian with the exploration noise's standard deviation, and its value is Q of
    the policy's own action.
    """

    def __init__(self, groups: list[GroupNetworks], history_size: int, noise_scale: float) -> None:
        self.groups, self.history_size = groups, history_size
        self.target_pairs = [pair for each in groups for pair in each.target_pairs]
        self.log_std = math.log(noise_scale)
        self.order = np.argsort(np.concatenate([each.group.numbers for each in groups]))
        """Reorders the groups' concatenated actions into `Action.numbers`."""
        self.estimators = {
            f"{side}/group_{index}/{name}": estimator
            for index, group in enumerate(groups)
            for (side, name), estimator in group.estimators().items()
        }

    def in_numpy(self, critic: bool) -> NumpyModel:
        return _NumpyDeterministic(self, critic)

    def describe(self) -> list[str]:
        return ["in actors and Q critics"]

    def outputs(self, prepared: NetworkInputs, critic: bool) -> Outputs:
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
        return Outputs(policy, value, nothing)


class _NumpyDeterministic:
    def __init__(self, model: DeterministicModel, critic: bool) -> None:
        self._columns = [each.columns for each in model.groups]
        self._weights = [each.weights for each in model.groups]
        self._history_size = model.history_size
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
