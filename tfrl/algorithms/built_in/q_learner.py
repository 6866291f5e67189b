"""What the algorithms with Q critics and target networks share."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from tfrl.algorithms import toolkit
from tfrl.algorithms.toolkit import Losses, Settings, TransitionMinibatch, UserError, tf

CriticLosses = tuple[dict[str, Any], Any]
"""The critics' losses [1, B] by name, and the minibatch's `estimates_for` their Q-values."""


class QLearner(toolkit.Algorithm):
    """An off-policy algorithm whose critics regress on targets from target networks."""

    defaults: ClassVar[Mapping[str, Any]] = {
        "max_timestep": 100_000,
        "environment_count": 1,
        "batch_size": 32,
        "use_GAE": False,
        "activation": "relu",
        "normalize_rewards": False,
        "replay_start": 1000,
        "replay_buffer_size": 1_000_000,
        "replay_new_priority": "largest",
    }
    off_policy = True

    def critic_losses(self, batch: TransitionMinibatch) -> CriticLosses:
        raise NotImplementedError

    def held_out_losses(self, batch: Any) -> dict[str, tf.Tensor]:
        return self.critic_losses(batch)[0]

    def value_estimates(self, batch: TransitionMinibatch) -> Any:
        return self.critic_losses(batch)[1]

    def schedules(self, global_step: int) -> dict[str, float]:
        return {"tau": self.settings["tau"] * toolkit.decay_of(self.settings, "tau", global_step)}

    def step_critics(
        self, batch: TransitionMinibatch, train: Sequence[str] | None
    ) -> dict[str, tf.Tensor]:
        """One gradient step on `critic_losses`. It leaves their estimates in the batch."""

        def critic_loss(minibatch: TransitionMinibatch) -> Losses:
            losses, batch.estimates = self.critic_losses(minibatch)
            return losses | {"loss": tf.add_n(list(losses.values()))}

        return self.minimize(critic_loss, batch, train=train)

    def step_targets(self, batch: TransitionMinibatch) -> None:
        """Moves the target networks towards the online ones by tau, if that is due."""
        tau, interval = batch.scheduled("tau"), self.settings["target_update_interval"]
        if interval > 1:
            is_due = self.step_count("critic") % interval == 0
            tf.cond(is_due, lambda: batch.update_targets(tau), lambda: None)
        else:
            batch.update_targets(tau)


LOG_DEFAULTS: Mapping[str, Any] = {
    **QLearner.defaults,
    "hidden_sizes": (128, 128),
    "activation": "silu",
    "batch_size": 100,
    "minibatch_count": 100,
    "minibatch_size": 256,
    "learning_rate": 1e-3,
    "learning_rate_schedule": "linear",
    "max_gradient_norm": 0.0,
    "normalize_rewards": True,
    "n_step": 3,
    "tau": 0.02,
}
"""Of the algorithms that learn from a log."""


class QActorCritic(QLearner):
    """A `QLearner` whose actor follows the critics' gradient along the action."""

    def actor_loss(self, batch: TransitionMinibatch) -> Losses:
        raise NotImplementedError

    def step_actor(
        self, batch: TransitionMinibatch, train: Sequence[str], critic: dict[str, tf.Tensor]
    ) -> dict[str, tf.Tensor]:
        """Steps the actor and the target networks, each if it is due.

        Returns the critics' metrics with the actor's, but for "loss": each has a named one.
        """
        delay = self.settings["policy_delay"]
        is_due = self.step_count("critic") % delay == 0 if delay > 1 else None
        actor = self.minimize(self.actor_loss, batch, train=train, only_if=is_due)
        self.step_targets(batch)
        skipped = tf.maximum(critic["skipped_steps"], actor["skipped_steps"])
        metrics = actor | critic | {"skipped_steps": skipped}
        del metrics["loss"]
        return metrics

    @classmethod
    def noise_settings(cls, settings: Settings) -> toolkit.NoiseSettings:
        return toolkit.NoiseSettings()

    @classmethod
    def make_noise(
        cls,
        settings: Settings,
        actions: toolkit.ActionSpec,
        generator: np.random.Generator,
        width: int,
        global_step: int,
    ) -> toolkit.PolicyNoise:
        """Additive noise, after as many random actions as it still takes to fill the store."""
        left = settings["replay_start"] - global_step // settings["action_repeat"]
        warm_up, own = -(-left // settings["environment_count"]), cls.noise_settings(settings)
        return toolkit.AdditiveNoise(actions, generator, own, width, warm_up)


def require_bounded_numbers(make: toolkit.NetworkMaker) -> None:
    """Refuses actions along which an actor cannot follow a critic's gradient."""
    for head in make.actions.heads:
        if isinstance(head, toolkit.CategoricalHead):
            others = "ppo" if make.actions.number_count else "ppo or dqn"
            others = "iql" if make.settings["algorithm"] == "td3_bc" else others
            raise UserError(
                f"{make.name} follows the critic's gradient along the action, and "
                f"'{head.name}' is discrete. Use --algorithm={others}."
            )
        if not head.is_bounded:
            raise UserError(
                f"{make.name} needs bounds on the action '{head.name}'. Give its Box finite bounds."
            )
