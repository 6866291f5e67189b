"""Soft actor-critic (Haarnoja et al., 2018, arXiv:1801.01290 and arXiv:1812.05905).

The critics may be normalised by layer (RLPD: Ball et al., 2023, arXiv:2302.02948), by batch and
without target networks (CrossQ: Bhatt et al., 2024, arXiv:1902.05605), or onto a hypersphere with
a distribution of returns (SimbaV2: Lee et al., 2025, arXiv:2502.15280).
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, ClassVar

from tfrl.algorithms import toolkit
from tfrl.algorithms.built_in.q_learner import CriticLosses, QActorCritic, require_bounded_numbers
from tfrl.algorithms.toolkit import Losses, Settings, TransitionMinibatch, UserError, View, tf

LOWEST_LOG_STD, HIGHEST_LOG_STD = -10.0, 2.0
LARGEST_Q = float(toolkit.SUPPORT[-1])


class SoftActorCritic(toolkit.Networks):
    """A squashed Gaussian actor, twin Q critics, and their targets."""

    description = "an actor and twin Q critics"

    def __init__(self, make: toolkit.NetworkMaker) -> None:
        require_bounded_numbers(make)
        self.size = size = make.actions.number_count
        if (make.settings["target_entropy"] or 0) >= (largest := size * math.log(2)):
            raise UserError(
                f"--target_entropy must be below {largest:.3f}, the entropy of uniformly random "
                "actions. Otherwise the temperature rises without end."
            )
        kind, has_excess = make.settings["critic_normalization"], make.settings["unbounded_q"]
        options = {"action_size": size, "normalization": kind, "has_excess": has_excess}
        self.actor = make.estimator("actor/policy", 2 * size, gain=0.01)
        self.critics = [make.estimator(f"critic/q_{index}", 1, **options) for index in range(2)]
        self.targets = [] if kind == "batch" else [make.target(each) for each in self.critics]

    def gaussian(self, view: View) -> tuple[Any, Any]:
        """The means and the log standard deviations before the tanh, [N, numbers].

        The bounds on the log standard deviation are smooth, so that its gradient never ends.
        """
        output, width = self.actor(view), HIGHEST_LOG_STD - LOWEST_LOG_STD
        centre = math.atanh(-2 * LOWEST_LOG_STD / width - 1)  # An output of 0 gives 0.
        share = (view.ops.tanh(output[:, self.size :] * (2 / width) + centre) + 1) / 2
        return output[:, : self.size], LOWEST_LOG_STD + width * share

    def sample(self, view: View, noise: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Actions [N, numbers] and their log-probabilities [N], for standard normal noise."""
        return toolkit.squashed_sample(*self.gaussian(view), noise)

    def policy(self, view: View) -> Any:
        return view.ops.concat(self.gaussian(view), 1)

    def value(self, view: View, policy: Any) -> Any:
        """Q of the greedy action."""
        return self.critics[0](view, view.ops.tanh(policy[:, : self.size]))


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
    network_type = SoftActorCritic
    flag_groups = ("sac", "targets")
    policy_name = "squashed Gaussian"
    exploration_flag = "target_entropy"
    not_inherited = ("log_temperature",)

    def build(self) -> None:
        start = math.log(self.settings["initial_temperature"])
        self.log_temperature = toolkit.keras.Variable(start, dtype=self.settings["parameters_type"])

    def update(self, batch: Any) -> dict[str, tf.Tensor]:
        """Steps the critics, then the actor with the temperature, then the target networks."""
        metrics = self.step_critics(batch, train=["critic"])
        metrics = self.step_actor(batch, ["actor", "log_temperature"], metrics)
        critic = batch.networks.critics[0]
        if critic.normalization == "hyperspherical" and not critic.has_excess:
            edge = 0.95 * LARGEST_Q * batch.reward_scale
            metrics["clipped_target_share"] = tf.abs(batch.estimates.target) > edge
        return metrics

    def critic_losses(self, batch: TransitionMinibatch) -> CriticLosses:
        """Both critics regress on r + gamma (min Q'(s', a') - alpha log pi(a' | s'))."""
        networks, taken, (reward, discount, later) = batch.networks, batch.taken, batch.n_step
        action, log_prob = map(tf.stop_gradient, networks.sample(later, batch.noise[0]))
        bonus = -tf.exp(self.log_temperature) * log_prob
        if networks.critics[0].normalization == "hyperspherical":
            return self.distributional_losses(batch, action, bonus)
        if networks.targets:
            q_values = tf.concat([each(batch.view, taken.numbers) for each in networks.critics], 1)
            next_q = tf.concat([each(later, action) for each in networks.targets], 1)
        else:  # CrossQ: in one pass, both halves are normalised by the same moments.
            both, actions = batch.joint_view, tf.concat([taken.numbers, action], 0)
            outputs = [each(both, actions, batch.is_training) for each in networks.critics]
            q_values, next_q = tf.split(tf.concat(outputs, 1), 2)

        target = tf.stop_gradient(reward + discount * (tf.reduce_min(next_q, 1) + bonus))
        errors = q_values - target[:, None]
        estimates = batch.estimates_for(q_values[:, 0], target, tf.reduce_mean(tf.abs(errors), 1))
        return {"value_loss": tf.reduce_sum(tf.square(errors), 1)[None]}, estimates

    def distributional_losses(
        self, batch: TransitionMinibatch, action: tf.Tensor, bonus: tf.Tensor
    ) -> CriticLosses:
        """The same target as a distribution, from the target critic whose mean is lower.

        What the support cuts off goes into the target of the critics' excess, so Q stays a mean.
        action [B, numbers] and its entropy bonus [B] are the policy's, after the n steps.
        """
        networks, (reward, discount, later) = batch.networks, batch.n_step
        support = tf.constant(toolkit.SUPPORT, reward.dtype)

        def mean(probabilities: tf.Tensor) -> tf.Tensor:
            return tf.reduce_sum(probabilities * support, -1)

        def outputs(critics: list[Any], view: View, numbers: tf.Tensor) -> tuple[tf.Tensor, ...]:
            """The logits [2, B, atoms], and the excess and Q, both [2, B]."""
            both = zip(*(each.distribution(view, numbers) for each in critics), strict=True)
            logits, excess = map(tf.stack, both)
            return logits, excess[..., 0], mean(tf.nn.softmax(logits)) + excess[..., 0]

        logits, _, next_q = outputs(networks.targets, later, action)
        lower = tf.nn.softmax(tf.where((next_q[0] < next_q[1])[:, None], logits[0], logits[1]))
        atoms = reward[:, None] + discount[:, None] * (support + bonus[:, None])
        distribution = tf.stop_gradient(toolkit.projected(lower, atoms, LARGEST_Q))

        logits, excess, q_values = outputs(networks.critics, batch.view, batch.taken.numbers)
        loss = -tf.reduce_sum(distribution * tf.nn.log_softmax(logits), [0, 2])
        target = mean(distribution)
        if networks.critics[0].has_excess:
            target = tf.stop_gradient(reward + discount * (tf.reduce_min(next_q, 0) + bonus))
            loss += tf.reduce_sum(tf.square(excess - (target - mean(distribution))), 0)
        error = tf.reduce_mean(tf.abs(q_values - target), 0)
        return {"value_loss": loss[None]}, batch.estimates_for(q_values[0], target, error)

    def actor_loss(self, batch: TransitionMinibatch) -> Losses:
        """The actor minimises alpha log pi - min Q. Alpha rises while the entropy is too low."""
        networks, now, wanted = batch.networks, batch.view, self.settings["target_entropy"]
        action, log_prob = networks.sample(now, batch.noise[1])
        min_q = tf.minimum(*(critic(now, action)[:, 0] for critic in networks.critics))
        temperature = tf.stop_gradient(tf.exp(self.log_temperature))
        # As a scalar, it escapes replay's importance weights, which are for the critics alone.
        policy_loss = batch.mean(temperature * log_prob - min_q)
        entropy = tf.stop_gradient(batch.mean(-log_prob))
        surplus = entropy - (-networks.size if wanted is None else wanted)
        has_rows = tf.minimum(tf.reduce_sum(batch.weights), 1)
        return {
            "loss": policy_loss + self.log_temperature * (surplus * has_rows),
            "policy_loss": policy_loss,
            "entropy": entropy,
            "entropy_coefficient": temperature,
        }

    @classmethod
    def check_flags(cls, settings: Settings) -> None:
        is_hyperspherical = settings["critic_normalization"] == "hyperspherical"
        if is_hyperspherical and not settings["normalize_rewards"]:
            raise UserError(
                "Hyperspherical critics have a support of fixed size. Add --normalize_rewards, or "
                "use --critic_normalization=none."
            )
        if "entropy" in settings["loss_terms"]:
            raise UserError(
                "SAC has an entropy bonus of its own. Drop --loss_terms=entropy, and raise "
                "--target_entropy."
            )

    @classmethod
    def unused_flags(cls, settings: Settings) -> dict[str, str]:
        unused = {"gae_lambda": "algorithm=ppo"}
        if settings["critic_normalization"] == "batch":
            target_flags = "tau", "tau_schedule", "target_update_interval"
            unused |= dict.fromkeys(target_flags, "critic_normalization=none")
        return unused

    @classmethod
    def policy_form(cls, settings: Settings) -> toolkit.PolicyForm:
        return toolkit.PolicyForm(is_squashed=True)

    @classmethod
    def noise_rows(cls, settings: Settings) -> int:
        """One for the next action in the target, and one for the actor's own."""
        return 2
