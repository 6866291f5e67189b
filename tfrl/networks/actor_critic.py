"""The one network definition: inputs, one or two towers, and the policy and value heads."""

from typing import NamedTuple

import keras
import tensorflow as tf

from tfrl import seeds
from tfrl.config.schema import TrainConfig
from tfrl.environment.actions import MASKED_LOGIT
from tfrl.environment.observations import Observation
from tfrl.environment.spec import EnvironmentSpec
from tfrl.networks.encoders import LayerMaker, Layers, built
from tfrl.networks.inputs import HeadInput
from tfrl.networks.inverse import InverseModel
from tfrl.networks.moments import RunningMoments
from tfrl.networks.novelty import Novelty
from tfrl.networks.plan import plan_network
from tfrl.networks.tower import Tower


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


class ActorCritic:
    def __init__(self, config: TrainConfig, spec: EnvironmentSpec) -> None:
        network, actions = config.network, spec.actions
        self.spec = spec
        self.dtype = network.parameters_type
        self.plan = plan_network(network, spec.observations)
        make = LayerMaker(seeds.generator(config.run.seed, "weights"), self.dtype)
        self.inputs = {
            each.head.name: HeadInput(each, config.normalizers, self.dtype)
            for each in self.plan.heads
        }
        self.novelty = Novelty(config, self.plan) if config.novelty.intrinsic_reward else None
        self.towers = [
            Tower(self.plan, network, self.inputs, make, self._summary_layer(config, make))
            for _ in range(1 + self.plan.is_separate)
        ]
        self.state_size = sum(tower.state_size for tower in self.towers)
        # A small gain starts the policy near uniform.
        self.policy_head = make.dense(actions.logit_count + actions.number_count, None, gain=0.01)
        self.value_head = make.dense(len(config.value_heads), None, gain=1.0)
        built([self.policy_head], (self.towers[0].width,))
        built([self.value_head], (self.towers[0].width,))
        self.spread = None
        if actions.number_count:
            self.spread = LogSpread(actions.number_count, network.initial_log_std, self.dtype)
        self.return_moments = RunningMoments(1) if config.normalizers.normalize_rewards else None
        is_curious = config.replay.replay_priority == "curiosity"
        self.inverse = InverseModel(actions, self.inputs, make) if is_curious else None
        self.variables = self._name_variables()

    def partition(self, name: str) -> list[keras.Variable]:
        """name: one of `PARTITIONS`, or normalizer. A shared tower is the actor's."""
        return [each for path, each in self.variables.items() if path.startswith(f"{name}/")]

    @property
    def normalizers(self) -> dict[str, RunningMoments]:
        found = {f"observation_{i}": each.moments for i, each in enumerate(self.inputs.values())}
        found["return"] = self.return_moments
        if novelty := self.novelty:
            found |= {
                f"novelty_{i}": each.moments for i, each in enumerate(novelty.inputs.values())
            }
            found["intrinsic_return"] = novelty.return_moments
        return {name: moments for name, moments in found.items() if moments is not None}

    def reward_scale(self) -> tf.Tensor:
        """What extrinsic rewards are divided by."""
        return self.reward_scales()[0]

    def reward_scales(self) -> tf.Tensor:
        """[rewards]: the extrinsic reward's divisor, then the intrinsic reward's."""
        scales = [self.return_moments.spread() if self.return_moments else tf.ones((), tf.float64)]
        scales += [self.novelty.return_moments.spread()] if self.novelty else []
        return tf.cast(tf.stack(scales), self.dtype)

    def intrinsic_reward(self, observation: Observation) -> tf.Tensor:
        """[N]: the reward for reaching each of N observations."""
        assert self.novelty is not None
        return self.novelty.error(observation) / self.reward_scales()[1]

    def training_state(self) -> tf.Tensor | None:
        return self.novelty.training_state() if self.novelty and self.towers[0].summary else None

    def __call__(
        self,
        observation: Observation,
        state: tf.Tensor,
        mask: tf.Tensor | None = None,
        restarts: tf.Tensor | None = None,
        *,
        actor: bool = True,
        critic: bool = True,
        training: bool = False,
    ) -> Outputs:
        """observation [T, B, ...]; state [B, S]; mask [T, B, logits]; restarts [T, B].

        The output of a part that is switched off has zero width.
        """
        shape = tuple(next(iter(observation.values())).shape[:2])
        inputs = {name: each(observation[name]) for name, each in self.inputs.items()}
        needed = (actor, critic) if self.plan.is_separate else (True,)
        features, states = [], []
        for index, tower in enumerate(self.towers):
            if needed[index] or tower.core:  # Memory must see every step.
                own = state[:, index * tower.state_size : (index + 1) * tower.state_size]
                output, own_states = tower(inputs, own, restarts, training, self.training_state())
                features.append(tf.reshape(output, (*shape, tower.width)))
                states.append(own_states)
        nothing = tf.zeros((*shape, 0), self.dtype)
        return Outputs(
            self._policy(features[0], mask) if actor else nothing,
            _head(self.value_head, features[-1]) if critic else nothing,
            tf.concat(states, axis=-1) if self.state_size else nothing,
        )

    def _summary_layer(self, config: TrainConfig, make: LayerMaker) -> keras.Layer | None:
        if not (self.novelty and (size := config.novelty.training_state_size)):
            return None
        return built([make.dense(size, "tanh")], (self.novelty.state_size,))[0]

    def _policy(self, features: tf.Tensor, mask: tf.Tensor | None) -> tf.Tensor:
        logits, means, _ = self.spec.actions.split_policy(_head(self.policy_head, features))
        if mask is not None and self.spec.mask_size:
            logits = tf.where(mask, logits, tf.constant(MASKED_LOGIT, self.dtype))
        if self.spread is None:
            return logits
        return tf.concat([logits, means, tf.broadcast_to(self.spread.log_std, means.shape)], -1)

    def _name_variables(self) -> dict[str, keras.Variable]:
        """These names are part of the checkpoint format."""
        blocks: dict[str, Layers] = {}
        for owner, tower in zip(("actor", "critic"), self.towers, strict=False):
            blocks |= {f"{owner}/{name}": layers for name, layers in tower.blocks.items()}
        blocks["actor/head"] = [self.policy_head] + ([self.spread] if self.spread else [])
        blocks["critic/head"] = [self.value_head]
        if self.inverse:
            blocks["inverse/model"] = self.inverse.embedding.layers
        if self.novelty:
            blocks["intrinsic/predictor"] = self.novelty.predictor.layers
            blocks["intrinsic/target"] = self.novelty.target.layers
        blocks |= {f"normalizer/{name}": [each] for name, each in self.normalizers.items()}
        return {
            f"{block}/{index}": variable
            for block, layers in blocks.items()
            for index, variable in enumerate(_state_of(layers, is_users=block.endswith("/user")))
        }


def _state_of(layers: Layers, is_users: bool) -> list[keras.Variable]:
    """A user's layer may draw random numbers, and then its seed is state too."""
    return [each for layer in layers for each in (layer.variables if is_users else layer.weights)]


def _head(layer: keras.Layer, features: tf.Tensor) -> tf.Tensor:
    """As one matrix product over [T * B], which is quicker than a batched one."""
    output = layer(tf.reshape(features, (-1, features.shape[-1])))
    return tf.reshape(output, (*features.shape[:2], layer.units))
