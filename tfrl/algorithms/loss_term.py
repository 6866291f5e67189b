"""`LossTerm`, the base class of additions to an algorithm's loss, and the terms of the core."""

from __future__ import annotations

from collections.abc import Mapping

from tfrl.algorithms.component import Component, Losses
from tfrl.algorithms.config import FRESH, REPLAYED
from tfrl.algorithms.learning.minibatch import Minibatch
from tfrl.algorithms.learning.reanalysis import inverse_model_outputs
from tfrl.algorithms.ops.schedules import Schedule
from tfrl.system.lazy import tf


class LossTerm(Component):
    """One weighted addition to an algorithm's loss. Choose it with `--loss_terms=file.py:Class`.

    It is made without arguments, and needs only `loss`. docs/extending.md is the guide.
    """

    weight: float = 1.0
    """Multiplies the loss, unless --loss_weights gives another."""
    name: str = ""
    """It is logged as `{name}_loss`. By default MyTerm is my_term."""
    applies_to: tuple[str, ...] = (FRESH, REPLAYED)
    """The kinds of minibatch that it sees."""

    def loss(self, minibatch: Minibatch) -> Losses:
        """Returns the unweighted loss of each decision, [T, B], or a scalar.

        To log more, return a dict that holds it as "loss".
        """
        raise NotImplementedError

    def before_update(self) -> None:
        """Runs in the graph, once before each update's gradient steps."""


class BuiltInTerm(LossTerm):
    """A loss term with options that only tfrl's own need. Without a `name`, it is not logged."""

    partitions: Mapping[str, float | None] = {}
    """Parts of the network that it alone trains, each with its own learning rate if it has one."""
    is_in_logged_loss = True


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
