"""Deep deterministic policy gradient (Lillicrap et al., 2015, arXiv:1509.02971), and TD3.

TD3 (Fujimoto et al., 2018, arXiv:1802.09477) is DDPG with twin critics, delayed actor steps and
noise on the target action.
"""

from __future__ import annotations

import collections
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from optree import tree_map

from tfrl.algorithms.component import Losses
from tfrl.algorithms.config import LearningConfig
from tfrl.algorithms.learning.minibatch import Minibatch, TransitionMinibatch
from tfrl.algorithms.learning.reanalysis import inverse_model_outputs
from tfrl.algorithms.loss_term import LossTerm
from tfrl.algorithms.ops import q_losses
from tfrl.algorithms.ops.losses import weighted_mean
from tfrl.algorithms.q_learner import CriticLosses, QActorCritic
from tfrl.algorithms.td3.model import DeterministicModel, GroupNetworks
from tfrl.config.fields import FRACTION, NOT_NEGATIVE, Bounds, Trait, setting
from tfrl.environment.groups import plan_groups
from tfrl.environment.spec import EnvironmentSpec
from tfrl.environment.stepping.exploration import NoiseSettings
from tfrl.experience.batch import ValueEstimates
from tfrl.experience.replay.priorities import measured_size
from tfrl.networks.model import NetworkInputs, NetworkParts, PolicyModel
from tfrl.networks.plan import plan_network
from tfrl.system.errors import UserError
from tfrl.system.lazy import tf


@dataclass(frozen=True)
class TD3Config:
    """DDPG and TD3."""

    action_noise: str | None = setting(
        None,
        "The exploration noise added to actions; auto is Gaussian.",
        choices=("gaussian", "ornstein_uhlenbeck"),
    )
    action_noise_scale: float = setting(
        0.2, "That noise's standard deviation, for actions from -1 to 1.", Bounds(1e-6, 10)
    )
    action_noise_decay: float = setting(
        1.0, "The fraction of the noise left after each episode of an environment.", FRACTION
    )
    action_noise_reversion: float = setting(
        0.15,
        "How far Ornstein-Uhlenbeck noise returns to 0 in a decision.",
        Bounds(0, 1, True),
        needs="action_noise=ornstein_uhlenbeck",
    )
    credit: str = setting(
        "n_step",
        "The return target over --n_step decisions; lambda mixes in shorter ones by --gae_lambda.",
        choices=("n_step", "lambda"),
    )
    twin_critics: bool = setting(
        False, "Two critics, of which the lower sets the target.", traits=Trait.SHAPES_NETWORK
    )
    target_noise: float = setting(
        0.0, "The standard deviation of the noise on target actions.", NOT_NEGATIVE
    )
    target_noise_clip: float = setting(
        0.5, "Clips the noise on target actions.", NOT_NEGATIVE, needs="target_noise"
    )
    objective_weights: tuple[float, ...] = setting(
        (), "For a reward vector, how much the actor values each component; empty is 1 for all."
    )
    objective_attention: bool = setting(
        False,
        "Experimental: weight objectives by where the critic expects to err.",
        traits=Trait.SHAPES_NETWORK,
    )
    agent_groups: tuple[int, ...] = setting(
        (),
        "A group's number for each agent of the environment; empty is one group of all.",
        NOT_NEGATIVE,
        traits=Trait.SHAPES_NETWORK,
    )


class DDPG(QActorCritic):
    """A deterministic actor that follows the gradient of a Q critic, with target networks."""

    defaults: ClassVar[Mapping[str, Any]] = {**QActorCritic.defaults, "learning_rate": 1e-3}
    config_type = TD3Config
    continuous_policy = "deterministic"
    exploration_flag = "action_noise_scale"
    _model: DeterministicModel
    _own: TD3Config

    def update(self, batch: Minibatch) -> dict[str, tf.Tensor]:
        """Steps the critics, then the actors and the target networks if they are due."""
        assert isinstance(batch, TransitionMinibatch)
        metrics = self._step_critics(batch, train=["critic", "inverse"])
        return self._step_actor(batch, ["actor"], metrics)

    def _critic_losses(self, minibatch: TransitionMinibatch, training: bool) -> CriticLosses:
        """The critics' losses, and estimates summed over groups and objectives. All are [1, B]."""
        network, samples, stored = minibatch.network, minibatch.samples, minibatch.stored
        now = network.prepare(samples.observation, training)
        later = network.prepare(stored.trajectory.final_observation)
        taken = tf.clip_by_value(samples.action.numbers[0], -1, 1)  # As the environment saw it.
        is_scalar = isinstance(stored.components, tuple)
        components = stored.reward[..., None] if is_scalar else stored.components
        scale, zeros = network.reward_scale(), tf.zeros_like(stored.reward[0])
        losses: dict[str, tf.Tensor] = collections.defaultdict(lambda: zeros)
        value = target = error = curiosity = zeros
        for each in self._model.groups:
            objectives = each.group.objectives.astype(network.dtype)
            reward = tf.reduce_sum(components[..., None] * objectives, -2)
            q_target = tf.stop_gradient(self._return_target(each, reward / scale, later, minibatch))
            action = tf.gather(taken, each.group.numbers, axis=1)
            q_values = [critic(now, action) for critic in each.online.critics]
            losses["value_loss"] += tf.reduce_sum(tf.square(tf.stack(q_values) - q_target), [0, 2])
            if each.attention:
                logits = each.attention(now, action)
                losses["attention_loss"] += q_losses.attention_loss(logits, q_target - q_values[0])
            value += tf.reduce_sum(q_values[0] * each.weights, 1) * scale
            target += tf.reduce_sum(q_target * each.weights, 1) * scale
            error += tf.reduce_sum(tf.abs((q_target - q_values[0]) * each.weights), 1)
        if network.inverse:
            losses["inverse_loss"], curiosity = (
                x[0] for x in inverse_model_outputs(samples, network)
            )
        source = self._context.config.replay.replay_priority
        reward_size = tf.reduce_sum(tf.abs(components[0]), 1) / scale
        size = measured_size(source, reward_size, error, curiosity)
        return tree_map(lambda x: x[None], (dict(losses), ValueEstimates(value, target, size)))

    def _return_target(
        self,
        group: GroupNetworks,
        reward: tf.Tensor,
        later: NetworkInputs,
        minibatch: TransitionMinibatch,
    ) -> tf.Tensor:
        """The Q target [B, objectives], from reward [N, B, objectives] and what followed it."""
        own, returns, action = self._own, self._context.config.returns, group.target.act(later)
        if own.target_noise:
            noise = tf.gather(minibatch.noise, group.group.numbers, axis=2)
            noise = tf.reshape(noise, action.shape)
            action = q_losses.smoothed(action, noise, own.target_noise, own.target_noise_clip)
        min_q = tf.reduce_min([critic(later, action) for critic in group.target.critics], 0)
        trace_decay = returns.gae_lambda if own.credit == "lambda" else 1.0
        next_value, trajectory = later.unflattened(min_q), minibatch.stored.trajectory
        return q_losses.return_target(reward, next_value, trajectory, returns.gamma, trace_decay)

    def _actor_loss(self, minibatch: Minibatch) -> Losses:
        """The actors' loss: minus the weighted sum of each group's first critic's Q values."""
        now, losses = minibatch.network.prepare(minibatch.samples.observation, training=True), []
        for each in self._model.groups:
            action, weights = each.online.act(now), each.weights
            if each.attention:
                weights = weights * q_losses.attention_weights(each.attention(now, action))
            losses.append(-tf.reduce_sum(each.online.critics[0](now, action) * weights, 1))
        # A scalar gets no importance weights, which only correct the critic's regression.
        loss = weighted_mean(tf.add_n(losses), minibatch.weights[0])
        return {"loss": loss, "policy_loss": loss}

    @classmethod
    def check_flags(cls, config: LearningConfig) -> None:
        super().check_flags(config)
        if config.own.credit == "lambda" and (config.returns.n_step or 1) == 1:
            raise UserError("--credit=lambda needs --n_step=2 or more.")

    @classmethod
    def check_environment(cls, config: LearningConfig, spec: EnvironmentSpec) -> None:
        own = config.own
        super().check_environment(config, spec)
        groups = plan_groups(own.agent_groups, spec)
        objectives = groups[0].objectives.shape[1]
        if own.objective_weights and len(own.objective_weights) != objectives:
            raise UserError(
                "--objective_weights needs a weight for each objective, "
                f"and there are {objectives}."
            )
        if own.objective_attention and objectives == 1:
            raise UserError("--objective_attention needs an environment whose reward is a vector.")
        if len(groups) > 1 and not plan_network(config.network, spec.observations).is_dense:
            raise UserError("--agent_groups needs vector inputs. Use --network_configuration=mlp.")

    @classmethod
    def unused_flags(cls, config: LearningConfig) -> dict[str, str]:
        return {} if config.own.credit == "lambda" else {"gae_lambda": "credit=lambda"}

    @classmethod
    def make_model(cls, own: TD3Config, parts: NetworkParts) -> PolicyModel:
        critic_count = 2 if own.twin_critics else 1
        groups = [
            GroupNetworks(parts, each, critic_count, own.objective_weights, own.objective_attention)
            for each in plan_groups(own.agent_groups, parts.spec)
        ]
        return DeterministicModel(groups, parts.spec.context.history_size, own.action_noise_scale)

    @classmethod
    def noise_settings(cls, own: TD3Config) -> NoiseSettings:
        reversion = own.action_noise_reversion if own.action_noise == "ornstein_uhlenbeck" else None
        return NoiseSettings(own.action_noise_decay, reversion)

    @classmethod
    def built_in_terms(cls, config: LearningConfig) -> list[LossTerm]:
        """No terms: the inverse model learns with the critics, under their gradient clip."""
        return []


class TD3(DDPG):
    """DDPG with TD3's defaults."""

    defaults: ClassVar[Mapping[str, Any]] = {
        **DDPG.defaults,
        "twin_critics": True,
        "policy_delay": 2,
        "target_update_interval": 2,
        "target_noise": 0.2,
    }
