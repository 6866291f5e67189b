"""Behaviour cloning (Pomerleau, 1991): supervised learning of demonstrated actions."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, ClassVar

from tfrl.algorithms.toolkit import Algorithm, Losses, Minibatch, Settings, tf

_VALUE_COEFFICIENT = 0.05
"""Small, so that a tower which actor and critic share serves the actor first."""
_UNUSED = (
    *("batch_size", "big_batch_size", "epoch_count", "gae_lambda", "entropy_coefficient"),
    *("critic_warmup_steps", "cloning_coefficient", "cloning_decay_steps"),
)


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
    offline = True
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
        loss = batch.policy.imitation_loss(batch.actions, self.settings["label_smoothing"])
        if not batch.actions.choices.shape[-1]:
            return {"cloning_loss": loss}
        agrees = tf.cast(batch.policy.prefers(batch.actions), loss.dtype)
        return {"cloning_loss": loss, "cloning_accuracy": agrees}

    @classmethod
    def unused_flags(cls, settings: Settings) -> dict[str, str]:
        return dict.fromkeys(_UNUSED, "algorithm=ppo")
