"""One policy with its critic: one or two towers, and their heads. An ensemble has several."""

from collections.abc import Callable
from typing import NamedTuple

import keras
import tensorflow as tf

from tfrl.config.schema import TrainConfig
from tfrl.environment.actions import MASKED_LOGIT
from tfrl.environment.spec import EnvironmentSpec
from tfrl.networks.encoders import LayerMaker, Layers, built
from tfrl.networks.tower import Given, Tower


class Outputs(NamedTuple):
    policy: tf.Tensor
    """[T, B, P], laid out as `ActionSpec` says, with illegal options masked."""
    value: tf.Tensor
    """[T, B, R]"""
    states: tf.Tensor
    """[T, B, S]: after each step."""


class LogSpread(keras.layers.Layer):
    """The log standard deviations of continuous actions, the same in every state."""

    def __init__(self, size: int, start: float, dtype: str) -> None:
        super().__init__(dtype=dtype)
        self.log_std = self.add_weight((size,), keras.initializers.Constant(start))


class Member:
    def __init__(
        self, config: TrainConfig, spec: EnvironmentSpec, towers: list[Tower], make: LayerMaker
    ) -> None:
        actions, self._spec, self.towers = spec.actions, spec, towers
        # A small gain starts the policy near uniform.
        self.policy_head = make.dense(actions.logit_count + actions.number_count, None, gain=0.01)
        self.value_head = make.dense(len(config.value_heads), None, gain=1.0)
        built([self.policy_head], (towers[0].width,))
        built([self.value_head], (towers[0].width,))
        self.spread = None
        if actions.number_count:
            self.spread = LogSpread(
                actions.number_count, config.network.initial_log_std, make.dtype
            )

    def blocks(self, owner: Callable[[str, Layers], str]) -> dict[str, Layers]:
        """By their names in checkpoints. `owner` names the partition of a side's block."""
        sides = zip(("actor", "critic"), self.towers, strict=False)
        blocks = [(side, *block) for side, tower in sides for block in tower.blocks.items()]
        blocks.append(("actor", "head", [self.policy_head, *[self.spread] * bool(self.spread)]))
        blocks.append(("critic", "head", [self.value_head]))
        return {f"{owner(side, layers)}/{name}": layers for side, name, layers in blocks if layers}

    def __call__(
        self, given: Given, state: tf.Tensor, mask: tf.Tensor | None, actor: bool, critic: bool
    ) -> tuple[Outputs, tuple[tf.Tensor, tf.Tensor]]:
        """With the first tower's encoded inputs and features, [T, B, ...]."""
        needed = (actor, critic) if len(self.towers) > 1 else (True,)
        ran = [
            tower(given, state[:, index * tower.state_size : (index + 1) * tower.state_size])
            for index, tower in enumerate(self.towers)
            if needed[index] or tower.core  # Memory must see every step.
        ]
        encoded, features, states = zip(*ran, strict=True)
        nothing = tf.zeros((*given.shape, 0), features[0].dtype)
        outputs = Outputs(
            self._policy(given.unflattened(self.policy_head(features[0])), mask)
            if actor
            else nothing,
            given.unflattened(self.value_head(features[-1])) if critic else nothing,
            tf.concat(states, axis=-1) if self.towers[0].core else nothing,
        )
        return outputs, (given.unflattened(encoded[0]), given.unflattened(features[0]))

    def _policy(self, output: tf.Tensor, mask: tf.Tensor | None) -> tf.Tensor:
        logits, means, _ = self._spec.actions.split_policy(output)
        if mask is not None and self._spec.mask_size:
            logits = tf.where(mask, logits, tf.constant(MASKED_LOGIT, logits.dtype))
        if self.spread is None:
            return logits
        return tf.concat([logits, means, tf.broadcast_to(self.spread.log_std, means.shape)], -1)
