"""Proximal policy optimisation (Schulman et al., 2017, arXiv:1707.06347)."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from tfrl.algorithms.base import Algorithm
from tfrl.algorithms.component import Losses
from tfrl.algorithms.config import LearningConfig
from tfrl.algorithms.learning.minibatch import Minibatch
from tfrl.algorithms.ops import losses
from tfrl.algorithms.ops.schedules import Schedule
from tfrl.config.fields import NOT_NEGATIVE, POSITIVE, setting
from tfrl.config.learning import decay_rate_setting, decay_steps_setting, schedule_setting
from tfrl.system.errors import UserError
from tfrl.system.lazy import tf

_LARGEST_LOG_RATIO = 10.0
_KL_MARGIN = 1.5
"""As in Spinning Up and Stable-Baselines3, so that a --target_kl from there means the same."""


@dataclass(frozen=True)
class PPOConfig:
    """PPO, A2C and A3C."""

    policy_loss: str = setting("ppo", "The actor's loss.", choices=("ppo", "vanilla"))
    clip_range: float = setting(0.2, "How far PPO lets a probability ratio leave 1.", POSITIVE)
    target_kl: float = setting(
        0.0,
        "An update stops at a minibatch whose KL is over 1.5 times this; 0 is off.",
        NOT_NEGATIVE,
    )
    value_loss: str = setting(
        "vanilla", "The critic's loss; pvo clips around the old value.", choices=("vanilla", "pvo")
    )
    value_clip_range: float = setting(0.2, "How far pvo lets a value move.", POSITIVE)
    value_coefficient: float = setting(0.5, "Weight of the critic's loss.", NOT_NEGATIVE)
    clip_schedule: str = schedule_setting("the clip range")
    clip_decay_steps: int | None = decay_steps_setting()
    clip_decay_rate: float | None = decay_rate_setting()


class PPO(Algorithm):
    """The clipped policy loss plus a value loss. The entropy bonus is a separate loss term."""

    config_type = PPOConfig

    def loss(self, minibatch: Minibatch) -> Losses:
        own, correction = self._context.config.own, minibatch.samples.correction
        clip_range = minibatch.scheduled("clip_range")
        log_ratio = minibatch.log_prob - minibatch.old_log_prob
        if correction:  # In a Gaussian's far tail, where old actions lie, a ratio can overflow.
            log_ratio = tf.minimum(log_ratio, _LARGEST_LOG_RATIO)
        ratio = tf.exp(log_ratio)

        if own.policy_loss == "ppo":
            policy_loss = losses.ppo_policy_loss(ratio, minibatch.advantages, clip_range)
        else:
            policy_loss = losses.vanilla_policy_loss(minibatch.log_prob, minibatch.advantages)
        value_loss = self._value_loss(minibatch)
        loss = policy_loss
        if minibatch.trains_critic:
            loss += own.value_coefficient * value_loss
        return {
            "loss": loss,
            "policy_loss": policy_loss,
            "value_loss": value_loss,
            "kl": (ratio - 1 - log_ratio) * (correction.ratio if correction else 1),
            "clip_frequency": tf.abs(ratio - 1) > clip_range,
        }

    def schedules(self, global_step: int) -> dict[str, float]:
        own, budget = self._context.config.own, self._context.config.budget
        schedule = Schedule(own.clip_schedule, own.clip_decay_steps, own.clip_decay_rate)
        return {"clip_range": own.clip_range * schedule.step_size_left(global_step, budget)}

    def stops_early(self, metrics: Mapping[str, tf.Tensor]) -> tf.Tensor | None:
        target = self._context.config.own.target_kl
        return metrics["kl"] > _KL_MARGIN * target if target else None

    @classmethod
    def check_flags(cls, config: LearningConfig) -> None:
        if config.settings["action_noise"]:
            raise UserError(
                f"--action_noise would make {config.name}'s likelihood ratios wrong, since its "
                "policy samples for itself. Use --initial_log_std, or --algorithm=td3."
            )
        if config.own.policy_loss == "vanilla" and config.batches.epoch_count > 1:
            raise UserError(
                f"The vanilla policy loss is wrong on reused data, so --epoch_count="
                f"{config.batches.epoch_count} cannot work. "
                "Use --epoch_count=1 or --policy_loss=ppo."
            )

    @classmethod
    def has_importance_ratio(cls, own: PPOConfig) -> bool:
        return own.policy_loss == "ppo"

    def _value_loss(self, minibatch: Minibatch) -> tf.Tensor:
        """The critic's loss [T, B], summed over the value heads."""
        own, values, returns = self._context.config.own, minibatch.values, minibatch.returns
        if own.value_loss == "pvo":
            errors = losses.pvo_value_loss(
                values, minibatch.old_values, returns, own.value_clip_range
            )
        else:
            errors = losses.vanilla_value_loss(values, returns)
        return tf.reduce_sum(errors, -1)
