"""Soft actor-critic (Haarnoja et al., 2018, arXiv:1801.01290 and arXiv:1812.05905).

The critics may be normalised by layer (RLPD: Ball et al., 2023, arXiv:2302.02948), by batch and
without target networks (CrossQ: Bhatt et al., 2024, arXiv:1902.05605), or onto a hypersphere with
a distribution of returns (SimbaV2: Lee et al., 2025, arXiv:2502.15280).
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from tfrl.algorithms.component import Losses
from tfrl.algorithms.config import LearningConfig
from tfrl.algorithms.learning.minibatch import Minibatch, TransitionMinibatch
from tfrl.algorithms.ops.losses import weighted_mean
from tfrl.algorithms.ops.q_losses import projected
from tfrl.algorithms.q_learner import CriticLosses, QActorCritic
from tfrl.algorithms.sac.model import LARGEST_Q, SoftActorCritic
from tfrl.config.fields import POSITIVE, Trait, setting
from tfrl.config.learning import ReturnConfig
from tfrl.environment.spec import EnvironmentSpec
from tfrl.networks.distribution import squashed_sample
from tfrl.networks.model import NetworkInputs, NetworkParts, PolicyModel
from tfrl.networks.plan import plan_network
from tfrl.spaces.actions import PolicyForm
from tfrl.system.errors import UserError
from tfrl.system.lazy import keras, tf

_EDGE_OF_SUPPORT = 0.95 * LARGEST_Q


@dataclass(frozen=True)
class SACConfig:
    """SAC."""

    initial_temperature: float = setting(
        0.01,
        "The entropy bonus's weight at the start; it is then learned.",
        POSITIVE,
        traits=Trait.FIXED,
    )
    target_entropy: float | None = setting(
        None, "The entropy that the temperature aims for; auto is minus the action's size."
    )
    critic_normalization: str = setting(
        "none",
        "batch is CrossQ, which has no target networks; hyperspherical is SimbaV2.",
        choices=("none", "layer", "batch", "hyperspherical"),
        traits=Trait.SHAPES_NETWORK,
    )
    unbounded_q: bool = setting(
        True,
        "Hyperspherical critics also learn the part of Q beyond their distribution's support.",
        traits=Trait.SHAPES_NETWORK,
        needs="critic_normalization=hyperspherical",
    )


class SAC(QActorCritic):
    """A stochastic actor that maximises Q plus its entropy, weighted by a learned temperature."""

    defaults: ClassVar[Mapping[str, Any]] = {
        **QActorCritic.defaults,
        "hidden_sizes": (128, 128),
        "minibatch_size": 128,
        "learning_rate": 1e-3,
        "normalize_rewards": True,
        "n_step": 3,
        "tau": 0.01,
        "policy_delay": 2,
    }
    config_type = SACConfig
    continuous_policy = "squashed Gaussian"
    exploration_flag = "target_entropy"
    not_inherited = ("log_temperature",)
    _model: SoftActorCritic
    _own: SACConfig

    def build(self) -> None:
        super().build()
        network, own = self._context.network, self._own
        size = network.spec.actions.number_count
        self._target_entropy = -size if own.target_entropy is None else own.target_entropy
        self._is_hyperspherical = own.critic_normalization == "hyperspherical"
        start = math.log(own.initial_temperature)
        self.log_temperature = keras.Variable(start, dtype=network.dtype)

    def update(self, batch: Minibatch) -> dict[str, tf.Tensor]:
        """Steps the critics, then the actor with the temperature, then the target networks."""
        assert isinstance(batch, TransitionMinibatch)
        metrics = self._step_critics(batch, train=["critic"])
        if self._is_hyperspherical:
            for critic in self._model.critics:
                critic.normalize_weights()
        metrics = self._step_actor(batch, ["actor", "log_temperature"], metrics)
        if self._is_hyperspherical and not self._own.unbounded_q and batch.estimates:
            edge = _EDGE_OF_SUPPORT * batch.network.reward_scale()
            metrics["clipped_target_share"] = tf.abs(batch.estimates.target) > edge
        return metrics

    def _critic_losses(self, minibatch: TransitionMinibatch, training: bool) -> CriticLosses:
        """Both critics regress on r + gamma (min Q'(s', a') - alpha log pi(a' | s'))."""
        model, network, transition = self._model, minibatch.network, minibatch.n_step
        observation, taken = minibatch.samples.observation, minibatch.actions.numbers[0]
        later = network.prepare(transition.observation)
        action, log_prob = map(
            tf.stop_gradient, squashed_sample(*model.gaussian(later), minibatch.noise[0])
        )
        bonus = -tf.exp(self.log_temperature) * log_prob
        if self._is_hyperspherical:
            return self._distributional_losses(minibatch, later, action, bonus)
        if model.targets:
            now = network.prepare(observation, training)
            q_values = tf.concat([critic(now, taken) for critic in model.critics], 1)
            next_q = tf.concat([critic(later, action) for critic in model.targets], 1)
        else:  # CrossQ: in one pass, both halves are normalised by the same moments.
            joined = {
                k: tf.concat([v, transition.observation[k]], 0) for k, v in observation.items()
            }
            both, actions = network.prepare(joined, training), tf.concat([taken, action], 0)
            outputs = [critic(both, actions, batch_moments=training) for critic in model.critics]
            q_values, next_q = tf.split(tf.concat(outputs, 1), 2)

        soft_value = tf.reduce_min(next_q, 1) + bonus
        target = tf.stop_gradient(transition.reward + transition.discount * soft_value)
        errors = q_values - target[:, None]
        first, error = q_values[:, 0], tf.reduce_mean(tf.abs(errors), 1)
        estimates = self._estimates(minibatch, first, target, error)
        return {"value_loss": tf.reduce_sum(tf.square(errors), 1)[None]}, estimates

    def _distributional_losses(
        self,
        minibatch: TransitionMinibatch,
        later: NetworkInputs,
        action: tf.Tensor,
        bonus: tf.Tensor,
    ) -> CriticLosses:
        """The same target as a distribution, from the target critic whose mean is lower.

        What the support cuts off goes into the target of the critics' excess, so Q stays a mean.
        action [B, numbers] and its entropy bonus [B] are the policy's, at `later`.
        """
        model, transition, support = self._model, minibatch.n_step, self._model.critics[0].support

        def mean(probabilities: tf.Tensor) -> tf.Tensor:
            return tf.reduce_sum(probabilities * support, -1)

        def outputs(
            critics: list[Any], seen: NetworkInputs, numbers: tf.Tensor
        ) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
            """The logits [2, B, atoms], and the excess and Q, both [2, B]."""
            both = zip(*(each.outputs(seen, numbers) for each in critics), strict=True)
            logits, excess = map(tf.stack, both)
            return logits, excess[..., 0], mean(tf.nn.softmax(logits)) + excess[..., 0]

        logits, _, next_q = outputs(model.targets, later, action)
        lower = tf.nn.softmax(tf.where((next_q[0] < next_q[1])[:, None], logits[0], logits[1]))
        atoms = transition.reward[:, None] + transition.discount[:, None] * (
            support + bonus[:, None]
        )
        distribution = tf.stop_gradient(projected(lower, atoms, LARGEST_Q))

        now = minibatch.network.prepare(minibatch.samples.observation)
        logits, excess, q_values = outputs(model.critics, now, minibatch.actions.numbers[0])
        loss = -tf.reduce_sum(distribution * tf.nn.log_softmax(logits), [0, 2])
        target = mean(distribution)
        if self._own.unbounded_q:
            soft_value = tf.reduce_min(next_q, 0) + bonus
            target = tf.stop_gradient(transition.reward + transition.discount * soft_value)
            loss += tf.reduce_sum(tf.square(excess - (target - mean(distribution))), 0)
        error = tf.reduce_mean(tf.abs(q_values - target), 0)
        return {"value_loss": loss[None]}, self._estimates(minibatch, q_values[0], target, error)

    def _actor_loss(self, minibatch: TransitionMinibatch) -> Losses:
        """The actor minimises alpha log pi - min Q. Alpha rises while the entropy is too low."""
        model, weights = self._model, minibatch.weights[0]
        now = minibatch.network.prepare(minibatch.samples.observation, training=True)
        action, log_prob = squashed_sample(*model.gaussian(now), minibatch.noise[1])
        min_q = tf.minimum(*(critic(now, action)[:, 0] for critic in model.critics))
        temperature = tf.stop_gradient(tf.exp(self.log_temperature))
        # As a scalar, it escapes replay's importance weights, which are for the critics alone.
        policy_loss = weighted_mean(temperature * log_prob - min_q, weights)
        entropy = tf.stop_gradient(weighted_mean(-log_prob, weights))
        temperature_loss = self.log_temperature * (entropy - self._target_entropy)
        return {
            "loss": policy_loss + temperature_loss,
            "policy_loss": policy_loss,
            "entropy": entropy,
            "entropy_coefficient": temperature,
        }

    @classmethod
    def check_flags(cls, config: LearningConfig) -> None:
        super().check_flags(config)
        is_hyperspherical = config.own.critic_normalization == "hyperspherical"
        if is_hyperspherical and not config.normalizers.normalize_rewards:
            raise UserError(
                "Hyperspherical critics have a support of fixed size. Add --normalize_rewards, or "
                "use --critic_normalization=none."
            )
        if "entropy" in config.settings["loss_terms"]:
            raise UserError(
                f"{config.name} has an entropy bonus of its own. Drop --loss_terms=entropy, and "
                "raise --target_entropy."
            )

    @classmethod
    def check_environment(cls, config: LearningConfig, spec: EnvironmentSpec) -> None:
        super().check_environment(config, spec)
        largest = spec.actions.number_count * math.log(2)
        if (config.own.target_entropy or 0) >= largest:
            raise UserError(
                f"--target_entropy must be below {largest:.3f}, the entropy of uniformly random "
                "actions. Otherwise the temperature rises without end."
            )
        is_dense = plan_network(config.network, spec.observations).is_dense
        if config.own.critic_normalization == "hyperspherical" and not is_dense:
            raise UserError(
                "Hyperspherical critics need vector inputs. Use --network_configuration=mlp, or "
                "--critic_normalization=none."
            )

    @classmethod
    def unused_flags(cls, config: LearningConfig) -> dict[str, str]:
        unused = {"gae_lambda": "algorithm=ppo"}
        if config.own.critic_normalization == "batch":
            target_flags = "tau", "tau_schedule", "target_update_interval"
            unused |= dict.fromkeys(target_flags, "critic_normalization=none")
        return unused

    @classmethod
    def policy_form(cls, own: SACConfig) -> PolicyForm:
        return PolicyForm(is_squashed=True)

    @classmethod
    def noise_rows(cls, returns: ReturnConfig) -> int:
        """One for the next action in the target, and one for the actor's own."""
        return 2

    @classmethod
    def make_model(cls, own: SACConfig, parts: NetworkParts) -> PolicyModel:
        return SoftActorCritic(parts, own.critic_normalization, own.unbounded_q)
