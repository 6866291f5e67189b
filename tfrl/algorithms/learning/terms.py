"""The loss terms of the core: the entropy bonus, and those of replay."""

from __future__ import annotations

from tfrl.algorithms.component import Losses
from tfrl.algorithms.learning.minibatch import Minibatch
from tfrl.algorithms.learning.reanalysis import inverse_model_outputs
from tfrl.algorithms.loss_term import REPLAYED, BuiltInTerm
from tfrl.algorithms.ops.schedules import Schedule
from tfrl.system.lazy import tf


class EntropyBonus(BuiltInTerm):
    """Rewards the policy's entropy, by a scheduled coefficient."""

    def schedules(self, global_step: int) -> dict[str, float]:
        config, budget = self._context.config.entropy, self._context.config.budget
        schedule = Schedule(
            config.entropy_schedule, config.entropy_decay_steps, config.entropy_decay_rate
        )
        start = self._starting_coefficient() if config.entropy_regularization else 0.0
        return {"entropy_coefficient": start * schedule.fraction_left(global_step, budget)}

    def loss(self, minibatch: Minibatch) -> Losses:
        entropy = minibatch.policy.entropy()
        return {"loss": -(self._coefficient(minibatch) * entropy), "entropy": entropy}

    def _starting_coefficient(self) -> float:
        return self._context.config.entropy.entropy_coefficient

    def _coefficient(self, minibatch: Minibatch) -> tf.Tensor:
        return minibatch.scheduled("entropy_coefficient")


class ReplayConstraint(BuiltInTerm):
    """Pulls the policy towards the replayed actions."""

    name = "constraint"
    applies_to = (REPLAYED,)

    def loss(self, minibatch: Minibatch) -> Losses:
        return minibatch.policy.distance(minibatch.actions)


class InverseLoss(BuiltInTerm):
    """Trains the inverse model behind --replay_priority=curiosity."""

    name = "inverse"
    applies_to = (REPLAYED,)

    def __init__(self) -> None:
        self.partitions = {"inverse": None}

    def loss(self, minibatch: Minibatch) -> Losses:
        return inverse_model_outputs(minibatch.samples, minibatch.network)[0]
