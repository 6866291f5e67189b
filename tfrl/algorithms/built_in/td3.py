"""Deep deterministic policy gradient (Lillicrap et al., 2015, arXiv:1509.02971), and TD3.

TD3 (Fujimoto et al., 2018, arXiv:1802.09477) is DDPG with twin critics, delayed actor steps and
noise on the target action.
"""

from __future__ import annotations

import collections
import functools
import math
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from tfrl.algorithms import toolkit
from tfrl.algorithms.built_in.q_learner import CriticLosses, QActorCritic, require_bounded_numbers
from tfrl.algorithms.toolkit import Losses, Settings, TransitionMinibatch, UserError, View, tf


class GroupNetworks:
    """One group of agents' actor and critics, their targets, and any attention network."""

    def __init__(self, make: toolkit.NetworkMaker, name: str, group: Any, kind: str) -> None:
        """kind: the critics' normalisation."""
        settings, size, count = make.settings, len(group.numbers), group.objectives.shape[1]
        self.numbers, self.objectives = group.numbers, group.objectives.astype(make.dtype)
        self.weights = np.array(settings["objective_weights"] or [1] * count, make.dtype)
        if len(self.weights) != count:
            raise UserError(
                f"--objective_weights needs a weight for each objective, and there are {count}."
            )
        if settings["objective_attention"] and count == 1:
            raise UserError("--objective_attention needs an environment whose reward is a vector.")
        declare = functools.partial(make.estimator, group=group, has_joint_layer=True)
        self.actor = declare(f"actor/{name}/policy", size, gain=0.01)
        self.critics = [
            declare(f"critic/{name}/q_{index}", count, action_size=size, normalization=kind)
            for index in range(1 + settings["twin_critics"])
        ]
        self.target_actor, *self.target_critics = map(make.target, [self.actor, *self.critics])
        self.attention = None
        if settings["objective_attention"]:
            self.attention = declare(f"critic/{name}/attention", count, action_size=size, gain=0.01)


class DeterministicNetworks(toolkit.Networks):
    """Deterministic actors, as a Gaussian policy with the exploration noise's deviation."""

    description = "actors and Q critics"
    critic_normalization = "none"

    def __init__(self, make: toolkit.NetworkMaker) -> None:
        require_bounded_numbers(make)
        groups, kind = make.groups(make.settings["agent_groups"]), self.critic_normalization
        self.groups = [GroupNetworks(make, f"group_{i}", x, kind) for i, x in enumerate(groups)]
        self.order = np.argsort(np.concatenate([each.numbers for each in groups]))
        """Reorders the groups' concatenated actions into the environment's."""
        self.log_std = math.log(make.settings["action_noise_scale"])

    def policy(self, view: View) -> Any:
        ops = view.ops
        means = ops.tanh(ops.concat([each.actor(view) for each in self.groups], 1))
        means = ops.gather(means, self.order, axis=1) if self.groups[1:] else means
        return ops.concat([means, ops.zeros_like(means) + self.log_std], 1)

    def value(self, view: View, policy: Any) -> Any:
        """Q of the policy's own action, summed over groups and weighted objectives."""
        parts = [
            each.critics[0](view, view.ops.gather(policy, each.numbers, axis=1)) * each.weights
            for each in self.groups
        ]
        return view.ops.reduce_sum(view.ops.concat(parts, 1), axis=1, keepdims=True)


class DDPG(QActorCritic):
    """A deterministic actor that follows the gradient of a Q critic, with target networks."""

    defaults: ClassVar[Mapping[str, Any]] = {**QActorCritic.defaults, "learning_rate": 1e-3}
    network_type = DeterministicNetworks
    flag_groups: ClassVar[tuple[str, ...]] = ("td3", "targets")
    policy_name = "deterministic"
    exploration_flag = "action_noise_scale"

    def update(self, batch: Any) -> dict[str, tf.Tensor]:
        """Steps the critics, then the actors and the target networks if they are due."""
        return self.step_actor(batch, ["actor"], self.step_critics(batch, train=["critic"]))

    def critic_losses(self, batch: TransitionMinibatch) -> CriticLosses:
        """The critics' losses, and estimates summed over groups and objectives."""
        taken = tf.clip_by_value(batch.taken.numbers, -1, 1)  # As the environment saw it.
        value = target = error = zeros = tf.zeros_like(batch.weights[0])
        losses: dict[str, tf.Tensor] = collections.defaultdict(lambda: zeros)
        for group in batch.networks.groups:
            q_target, action = self.q_target(batch, group), tf.gather(taken, group.numbers, axis=1)
            q_values = [critic(batch.view, action) for critic in group.critics]
            losses["value_loss"] += tf.reduce_sum(tf.square(tf.stack(q_values) - q_target), [0, 2])
            if group.attention:
                logits = group.attention(batch.view, action)
                losses["attention_loss"] += toolkit.attention_loss(logits, q_target - q_values[0])
            value += tf.reduce_sum(q_values[0] * group.weights, 1)
            target += tf.reduce_sum(q_target * group.weights, 1)
            error += tf.reduce_sum(tf.abs((q_target - q_values[0]) * group.weights), 1)
        reward_size = tf.reduce_sum(tf.abs(batch.reward_components[0]), 1)
        estimates = batch.estimates_for(value, target, error, reward_size)
        return {name: each[None] for name, each in losses.items()}, estimates

    def q_target(self, batch: TransitionMinibatch, group: GroupNetworks) -> tf.Tensor:
        """The group's return targets, [B, objectives]."""
        settings, later = self.settings, batch.next.view
        rewards = tf.reduce_sum(batch.reward_components[..., None] * group.objectives, -2)
        action = tf.tanh(group.target_actor(later))
        if std := settings["target_noise"]:
            noise = tf.reshape(tf.gather(batch.noise, group.numbers, axis=2), action.shape)
            action = toolkit.smoothed(action, noise, std, settings["target_noise_clip"])
        min_q = tf.reduce_min([critic(later, action) for critic in group.target_critics], 0)
        trace_decay = settings["gae_lambda"] if settings["credit"] == "lambda" else 1.0
        return batch.return_targets(rewards, tf.reshape(min_q, rewards.shape), trace_decay)

    def actor_loss(self, batch: TransitionMinibatch) -> Losses:
        """The actors' loss: minus the weighted sum of each group's first critic's Q values."""
        now, groups = batch.view, batch.networks.groups
        losses = [-self.weighted_q(each, now, tf.tanh(each.actor(now))) for each in groups]
        # A scalar gets no importance weights, which only correct the critic's regression.
        loss = batch.mean(tf.add_n(losses))
        return {"loss": loss, "policy_loss": loss}

    def weighted_q(self, group: GroupNetworks, view: View, action: tf.Tensor) -> tf.Tensor:
        """[B]: the first critic's Q of action [B, numbers], summed over weighted objectives."""
        weights = group.weights
        if group.attention:
            weights = weights * toolkit.attention_weights(group.attention(view, action))
        return tf.reduce_sum(group.critics[0](view, action) * weights, 1)

    @classmethod
    def check_flags(cls, settings: Settings) -> None:
        if settings["credit"] == "lambda" and (settings["n_step"] or 1) == 1:
            raise UserError("--credit=lambda needs --n_step=2 or more.")

    @classmethod
    def unused_flags(cls, settings: Settings) -> dict[str, str]:
        return {} if settings["credit"] == "lambda" else {"gae_lambda": "credit=lambda"}

    @classmethod
    def noise_settings(cls, settings: Settings) -> toolkit.NoiseSettings:
        is_correlated = settings["action_noise"] == "ornstein_uhlenbeck"
        reversion = settings["action_noise_reversion"] if is_correlated else None
        return toolkit.NoiseSettings(settings["action_noise_decay"], reversion)


class TD3(DDPG):
    """DDPG with TD3's defaults."""

    defaults: ClassVar[Mapping[str, Any]] = {
        **DDPG.defaults,
        "twin_critics": True,
        "policy_delay": 2,
        "target_update_interval": 2,
        "target_noise": 0.2,
    }
