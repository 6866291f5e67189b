"""The off-policy learner's networks: a deterministic actor and Q critics for each group."""

import dataclasses
import math

import keras
import numpy as np
import tensorflow as tf

from tfrl.config.schema import TrainConfig
from tfrl.environment.groups import Group, plan_groups
from tfrl.environment.spec import EnvironmentSpec
from tfrl.networks.encoders import LayerMaker, Layers, apply, built
from tfrl.networks.inputs import HeadInput
from tfrl.networks.member import Outputs
from tfrl.networks.plan import NetworkPlan
from tfrl.networks.tower import Given, Tower

_MEETING_WIDTH = 256


class Estimator:
    """From what a group sees, and perhaps its action, to outputs [N, size].

    Vectors are joined ahead of the first layer, since goals and actions matter only beside the
    state. With images or a user's layer, the action joins the tower's encoded features.
    """

    def __init__(self, parts: "_Parts", takes_action: bool, size: int, gain: float) -> None:
        plan, make, self._columns = parts.plan, parts.make, parts.columns
        extra = parts.spec.context.history_size + len(parts.group.numbers) * takes_action
        self._tower = None
        if plan.is_dense:
            dense = [make.dense(width, plan.activation) for width in plan.hidden_sizes]
            built(dense, (len(self._columns) + extra,))
            self.blocks, width = {"encoder_0": dense[:1], "hidden": dense[1:]}, dense[-1].units
        else:
            if len(plan.hidden_sizes) <= (not plan.user_layer):
                plan = dataclasses.replace(plan, hidden_sizes=(*plan.hidden_sizes, _MEETING_WIDTH))
            self._tower = Tower(plan, parts.config.network, parts.inputs, make, None, extra)
            self.blocks, width = self._tower.blocks, self._tower.width
        self.blocks["head"] = built([make.dense(size, None, gain)], (width,))
        self.layers: Layers = [layer for layers in self.blocks.values() for layer in layers]

    def __call__(self, given: Given, action: tf.Tensor | None = None) -> tf.Tensor:
        """action [N, the group's numbers]"""
        extras = [each for each in (given.history, action) if each is not None]
        if self._tower:
            joined = tf.concat(extras, axis=1) if extras else None
            features = self._tower(given._replace(history=joined), None)[1]
            return apply(self.blocks["head"], features)
        seen = tf.concat(list(given.inputs.values()), axis=1)
        if len(self._columns) < seen.shape[1]:
            seen = tf.gather(seen, self._columns, axis=1)
        return apply(self.layers, tf.concat([seen, *extras], axis=1))


@dataclasses.dataclass
class _Parts:
    config: TrainConfig
    spec: EnvironmentSpec
    plan: NetworkPlan
    inputs: dict[str, HeadInput]
    make: LayerMaker
    group: Group

    @property
    def columns(self) -> np.ndarray:
        """Of all heads' features in a row, those that the group sees."""
        seen = [
            self.group.entries[name][each.entries]
            if each.plan.head.kind == "category"
            else self.group.entries[name]
            for name, each in self.inputs.items()
        ]
        return np.flatnonzero(np.concatenate(seen))


class ActorAndCritics:
    def __init__(self, parts: _Parts) -> None:
        self.actor = Estimator(parts, False, len(parts.group.numbers), gain=0.01)
        count = 1 + parts.config.off_policy.twin_critics
        self.critics = [
            Estimator(parts, True, parts.group.credit.shape[1], 0.1) for _ in range(count)
        ]

    def act(self, given: Given) -> tf.Tensor:
        return tf.tanh(self.actor(given))

    @property
    def variables(self) -> list[keras.Variable]:
        estimators = self.actor, *self.critics
        return [each for one in estimators for layer in one.layers for each in layer.weights]


class GroupNetworks:
    def __init__(self, parts: _Parts) -> None:
        config, self.group, self.columns = parts.config.off_policy, parts.group, parts.columns
        self.online, self.target = ActorAndCritics(parts), ActorAndCritics(parts)
        for target, online in zip(self.target.variables, self.online.variables, strict=True):
            target.assign(online)
            target.trainable = False
        count = parts.group.credit.shape[1]
        self.weights = np.array(config.objective_weights or [1] * count, parts.make.dtype)
        self.attention = Estimator(parts, True, count, 0.01) if config.objective_attention else None

    def blocks(self) -> dict[tuple[str, str], Layers]:
        """By partition and name."""
        named = {("actor", "policy"): self.online.actor, ("target", "policy"): self.target.actor}
        for side, own in (("critic", self.online), ("target", self.target)):
            named |= {(side, f"q_{index}"): each for index, each in enumerate(own.critics)}
        named |= {("critic", "attention"): self.attention} if self.attention else {}
        return {
            (side, f"{name}/{block}"): layers
            for (side, name), estimator in named.items()
            for block, layers in estimator.blocks.items()
        }


class DeterministicModel:
    """Looks like a `Member` to whoever acts, tests, draws or exports: its policy is a Gaussian of
    the exploration noise's spread, and its value is Q of the policy's own action.
    """

    def __init__(
        self,
        config: TrainConfig,
        spec: EnvironmentSpec,
        plan: NetworkPlan,
        inputs: dict[str, HeadInput],
        make: LayerMaker,
    ) -> None:
        groups = plan_groups(config.off_policy, spec)
        self.groups = [
            GroupNetworks(_Parts(config, spec, plan, inputs, make, each)) for each in groups
        ]
        self.log_std = math.log(config.off_policy.action_noise_scale)
        self.order = np.argsort(np.concatenate([each.numbers for each in groups]))
        """From the groups' actions in a row to `Action.numbers`."""

    def blocks(self) -> dict[str, Layers]:
        return {
            f"{side}/group_{index}/{name}": layers
            for index, group in enumerate(self.groups)
            for (side, name), layers in group.blocks().items()
        }

    def __call__(self, given: Given, critic: bool) -> Outputs:
        actions = [each.online.act(given) for each in self.groups]
        means = given.unflattened(tf.gather(tf.concat(actions, axis=1), self.order, axis=1))
        value = nothing = means[..., :0]
        if critic:
            parts = [
                tf.reduce_sum(
                    each.online.critics[0](given, action) * each.weights, 1, keepdims=True
                )
                for each, action in zip(self.groups, actions, strict=True)
            ]
            value = given.unflattened(tf.add_n(parts))
        return Outputs(tf.concat([means, tf.zeros_like(means) + self.log_std], -1), value, nothing)
