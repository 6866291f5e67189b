"""Behaviour cloning (Pomerleau, 1991): supervised learning of demonstrated actions."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, ClassVar

from tfrl.algorithms.base import Algorithm
from tfrl.algorithms.component import Losses
from tfrl.algorithms.config import LearningConfig
from tfrl.algorithms.learning.minibatch import Minibatch
from tfrl.algorithms.loss_term import LossTerm
from tfrl.networks.distribution import ActionDistribution, by_choice
from tfrl.spaces.actions import MASKED_LOGIT, Action, ActionSpec
from tfrl.system.errors import UserError
from tfrl.system.lazy import tf

_VALUE_COEFFICIENT = 0.05
"""Small, so that a tower which actor and critic share serves the actor first."""
_FOR_ROLLOUTS = (
    *("asynchronous", "overlap", "replay_mean", "intrinsic_reward", "auxiliary_tasks"),
    "episode_return",
)
_UNUSED = (
    *("batch_size", "big_batch_size", "epoch_count", "gae_lambda", "entropy_coefficient"),
    *("critic_warmup_steps", "cloning_coefficient", "cloning_decay_steps"),
)


def cloning_loss(
    actions: ActionSpec,
    policy: ActionDistribution,
    shown: Action,
    active: tf.Tensor,
    smoothing: float,
) -> tf.Tensor:
    """-log pi(a) [...] of the demonstrated actions, up to a constant. active [..., components].

    A Gaussian's deviation gets no gradient, since a deterministic teacher would drive it to 0.
    smoothing: the share of each choice's target that is spread over its legal options.
    """
    error = (policy.means - shown.numbers) * tf.exp(-tf.stop_gradient(policy.log_stds))
    parts = [tf.square(error) / 2]
    if actions.choice_count:
        logits = by_choice(actions, policy.logits)
        is_legal = tf.cast(logits > MASKED_LOGIT / 2, logits.dtype)
        evenly = is_legal / tf.maximum(tf.reduce_sum(is_legal, -1, keepdims=True), 1)
        taken = tf.one_hot(shown.choices, logits.shape[-1], dtype=logits.dtype) * is_legal
        target = (1 - smoothing) * taken + smoothing * evenly
        parts.insert(0, -tf.reduce_sum(target * tf.nn.log_softmax(logits), -1))
    losses = tf.concat(parts, -1)
    return tf.reduce_sum(losses * tf.cast(active, losses.dtype), -1)


class BehaviorCloning(Algorithm):
    """Fits the actor to the demonstrated actions, and the critic to their returns.

    Its minibatches are demonstrations, and its global step counts gradient steps.
    """

    defaults: ClassVar[Mapping[str, Any]] = {
        "max_timestep": 50_000,
        "minibatch_size": 256,
        "learning_rate": 2e-3,
        "max_gradient_norm": 5.0,
        "initial_log_std": -1.0,
    }
    only_clones = True
    exploration_flag = "demonstration_count"

    def loss(self, minibatch: Minibatch) -> Losses:
        losses = self.held_out_losses(minibatch)
        errors = minibatch.values[..., 0] - minibatch.returns[..., 0]
        # Demonstrations without rewards have NaN as their returns.
        value_loss = tf.square(
            tf.where(tf.math.is_nan(minibatch.returns[..., 0]), tf.zeros_like(errors), errors)
        )
        total = losses["cloning_loss"] + _VALUE_COEFFICIENT * value_loss
        return losses | {"loss": total, "value_loss": value_loss}

    def held_out_losses(self, batch: Minibatch) -> dict[str, tf.Tensor]:
        actions, policy, samples = batch.network.spec.actions, batch.policy, batch.samples
        smoothing = self._context.config.demonstrations.label_smoothing
        loss = cloning_loss(actions, policy, samples.action, samples.active, smoothing)
        if not actions.choice_count:
            return {"cloning_loss": loss}
        likeliest = tf.argmax(by_choice(actions, policy.logits), -1, tf.int32)
        is_unused = ~samples.active[..., : actions.choice_count]
        agrees = tf.reduce_all(tf.equal(likeliest, samples.action.choices) | is_unused, -1)
        return {"cloning_loss": loss, "cloning_accuracy": tf.cast(agrees, loss.dtype)}

    @classmethod
    def built_in_terms(cls, config: LearningConfig) -> list[LossTerm]:
        return []

    @classmethod
    def check_flags(cls, config: LearningConfig) -> None:
        if not config.demonstrations.demonstrations:
            raise UserError("BC clones --demonstrations. Give a rule, a dataset or a CSV file.")
        for flag in _FOR_ROLLOUTS:
            if config.settings[flag]:
                raise UserError(f"BC does not work with --{flag}: it collects no steps. Try PPO.")

    @classmethod
    def unused_flags(cls, config: LearningConfig) -> dict[str, str]:
        return dict.fromkeys(_UNUSED, "algorithm=ppo")
