"""Proximal policy optimisation (Schulman et al., 2017, arXiv:1707.06347)."""

from __future__ import annotations

from collections.abc import Mapping

from tfrl.algorithms import toolkit
from tfrl.algorithms.toolkit import Losses, Minibatch, Settings, UserError, tf

_LARGEST_LOG_RATIO = 10.0
_KL_MARGIN = 1.5
"""As in Spinning Up and Stable-Baselines3, so that a --target_kl from there means the same."""


class PPO(toolkit.Algorithm):
    """The clipped policy loss plus a value loss. The entropy bonus is a separate loss term."""

    flag_groups = ("ppo",)

    def loss(self, minibatch: Minibatch) -> Losses:
        correction, clip_range = minibatch.correction, minibatch.scheduled("clip_range")
        log_ratio = minibatch.log_prob - minibatch.old_log_prob
        if correction is not None:  # Old actions lie in a Gaussian's far tail, and can overflow.
            log_ratio = tf.minimum(log_ratio, _LARGEST_LOG_RATIO)
        ratio = tf.exp(log_ratio)

        if self.settings["policy_loss"] == "ppo":
            policy_loss = toolkit.ppo_policy_loss(ratio, minibatch.advantages, clip_range)
        else:
            policy_loss = toolkit.vanilla_policy_loss(minibatch.log_prob, minibatch.advantages)
        value_loss = self.value_loss(minibatch)
        loss = policy_loss
        if minibatch.trains_critic:
            loss += self.settings["value_coefficient"] * value_loss
        return {
            "loss": loss,
            "policy_loss": policy_loss,
            "value_loss": value_loss,
            "kl": (ratio - 1 - log_ratio) * (1 if correction is None else correction),
            "clip_frequency": tf.abs(ratio - 1) > clip_range,
        }

    def value_loss(self, minibatch: Minibatch) -> tf.Tensor:
        """The critic's loss [T, B], summed over the value heads."""
        values, returns = minibatch.values, minibatch.returns
        if self.settings["value_loss"] == "pvo":
            clip_range = self.settings["value_clip_range"]
            errors = toolkit.pvo_value_loss(values, minibatch.old_values, returns, clip_range)
        else:
            errors = toolkit.vanilla_value_loss(values, returns)
        return tf.reduce_sum(errors, -1)

    def schedules(self, global_step: int) -> dict[str, float]:
        left = toolkit.decay_of(self.settings, "clip", global_step)
        return {"clip_range": self.settings["clip_range"] * left}

    def stops_early(self, metrics: Mapping[str, tf.Tensor]) -> tf.Tensor | None:
        target = self.settings["target_kl"]
        return metrics["kl"] > _KL_MARGIN * target if target else None

    @classmethod
    def check_flags(cls, settings: Settings) -> None:
        if settings["action_noise"]:
            raise UserError(
                f"--action_noise would make {cls.__name__}'s likelihood ratios wrong, since its "
                "policy samples for itself. Use --initial_log_std, or --algorithm=td3."
            )
        if settings["policy_loss"] == "vanilla" and (epochs := settings["epoch_count"]) > 1:
            raise UserError(
                f"The vanilla policy loss is wrong on reused data, so --epoch_count={epochs} "
                "cannot work. Use --epoch_count=1 or --policy_loss=ppo."
            )

    @classmethod
    def has_importance_ratio(cls, settings: Settings) -> bool:
        return settings["policy_loss"] == "ppo"
