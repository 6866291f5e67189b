"""What the algorithms with Q critics and target networks share: DDPG, TD3, SAC and DQN."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from tfrl.algorithms.base import Algorithm
from tfrl.algorithms.component import Losses
from tfrl.algorithms.config import LearningConfig
from tfrl.algorithms.learning.minibatch import Minibatch, TransitionMinibatch
from tfrl.algorithms.learning.reanalysis import inverse_model_outputs
from tfrl.algorithms.ops.schedules import Schedule
from tfrl.environment.spec import EnvironmentSpec
from tfrl.environment.stepping.exploration import AdditiveNoise, NoiseSettings, PolicyNoise
from tfrl.experience.batch import ValueEstimates
from tfrl.experience.replay.priorities import measured_size
from tfrl.spaces.actions import ActionSpec, CategoricalHead
from tfrl.system.errors import UserError
from tfrl.system.lazy import tf

CriticLosses = tuple[dict[str, Any], ValueEstimates]
"""The critics' losses by name, and their estimates for the store. All are [1, B]."""


class QLearner(Algorithm):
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
    has_target_networks = True

    def build(self) -> None:
        self._model: Any = self._context.network.model
        self._own: Any = self._context.config.own

    def held_out_losses(self, batch: Minibatch) -> dict[str, tf.Tensor]:
        assert isinstance(batch, TransitionMinibatch)
        losses = self._critic_losses(batch, training=False)[0]
        if batch.network.inverse:
            losses["inverse_loss"] = inverse_model_outputs(batch.samples, batch.network)[0]
        return losses

    def value_estimates(self, batch: TransitionMinibatch) -> ValueEstimates:
        return self._critic_losses(batch, training=False)[1]

    def schedules(self, global_step: int) -> dict[str, float]:
        own, budget = self._context.config.targets, self._context.config.budget
        schedule = Schedule(own.tau_schedule, own.tau_decay_steps, own.tau_decay_rate)
        return {"tau": own.tau * schedule.step_size_left(global_step, budget)}

    def _critic_losses(self, minibatch: TransitionMinibatch, training: bool) -> CriticLosses:
        raise NotImplementedError

    def _step_critics(
        self, batch: TransitionMinibatch, train: Sequence[str] | None
    ) -> dict[str, tf.Tensor]:
        """One gradient step on `_critic_losses`. It leaves their estimates in the batch."""

        def critic_loss(minibatch: TransitionMinibatch) -> Losses:
            losses, batch.estimates = self._critic_losses(minibatch, training=True)
            return losses | {"loss": tf.add_n(list(losses.values()))}

        return self.minimize(critic_loss, batch, train=train)

    def _estimates(
        self, minibatch: TransitionMinibatch, value: tf.Tensor, target: tf.Tensor, error: tf.Tensor
    ) -> ValueEstimates:
        """The store's estimates, from Q, its target and the absolute TD error, each [B]."""
        network, source = minibatch.network, self._context.config.replay.replay_priority
        scale, reward = network.reward_scale(), minibatch.stored.reward[:1]
        curiosity = (
            inverse_model_outputs(minibatch.samples, network)[1] if network.inverse else None
        )
        size = measured_size(source, reward / scale, error[None], curiosity)
        return ValueEstimates(value[None] * scale, target[None] * scale, size)

    def _update_targets(self, batch: Minibatch) -> None:
        """Moves the target networks towards the online ones by tau, if that is due."""
        tau, interval = batch.scheduled("tau"), self._context.config.targets.target_update_interval

        def update() -> None:
            for target, online in batch.network.model.target_pairs:
                target.assign((1 - tau) * target + tau * online)

        if interval > 1:
            tf.cond(self._context.step_count("critic") % interval == 0, update, lambda: None)
        else:
            update()


class QActorCritic(QLearner):
    """A `QLearner` whose actor follows the critics' gradient along the action."""

    def _actor_loss(self, minibatch: TransitionMinibatch) -> Losses:
        raise NotImplementedError

    def _step_actor(
        self, batch: TransitionMinibatch, train: Sequence[str], critic: dict[str, tf.Tensor]
    ) -> dict[str, tf.Tensor]:
        """Steps the actor and the target networks, each if it is due.

        Returns the critics' metrics with the actor's, but for "loss": each has a named one.
        """
        delay = self._context.config.targets.policy_delay
        is_due = self._context.step_count("critic") % delay == 0 if delay > 1 else None
        actor = self.minimize(self._actor_loss, batch, train=train, only_if=is_due)
        self._update_targets(batch)
        skipped = tf.maximum(critic["skipped_steps"], actor["skipped_steps"])
        metrics = actor | critic | {"skipped_steps": skipped}
        del metrics["loss"]
        return metrics

    @classmethod
    def check_environment(cls, config: LearningConfig, spec: EnvironmentSpec) -> None:
        for head in spec.actions.heads:
            if isinstance(head, CategoricalHead):
                others = "ppo" if spec.actions.number_count else "ppo or dqn"
                raise UserError(
                    f"{config.name} follows the critic's gradient along the action, and "
                    f"'{head.name}' is discrete. Use --algorithm={others}."
                )
            if not head.is_bounded:
                raise UserError(
                    f"{config.name} needs bounds on the action '{head.name}'. "
                    "Give its Box finite bounds."
                )

    @classmethod
    def noise_settings(cls, own: Any) -> NoiseSettings:
        return NoiseSettings()

    @classmethod
    def make_noise(
        cls,
        config: LearningConfig,
        actions: ActionSpec,
        generator: np.random.Generator,
        width: int,
        global_step: int,
    ) -> PolicyNoise:
        """Additive noise, after as many random actions as it still takes to fill the store."""
        left = config.replay.replay_start - global_step // config.environment.action_repeat
        warm_up = -(-left // config.run.environment_count)
        return AdditiveNoise(actions, generator, cls.noise_settings(config.own), width, warm_up)
