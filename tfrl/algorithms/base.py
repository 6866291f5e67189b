"""`Algorithm`, the base class of built-in and users' learning rules."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from tfrl.algorithms.component import Component, Losses
from tfrl.algorithms.learning.minibatch import Minibatch
from tfrl.algorithms.learning.transitions import TransitionMinibatch
from tfrl.environment.stepping.exploration import PolicyNoise
from tfrl.experience.batch import ValueEstimates
from tfrl.networks.estimators.declaration import Networks
from tfrl.spaces.actions import ActionSpec, PolicyForm
from tfrl.system.lazy import tf

Settings = Mapping[str, Any]
"""A run's flags, by name."""


class Algorithm(Component):
    """A learning rule. Choose it with `--algorithm=file.py:Class`.

    tfrl collects the experience and computes returns and advantages. Most algorithms then need
    only `loss`. --algorithm_kwargs go to `__init__`. docs/extending.md is the guide.
    """

    defaults: ClassVar[Mapping[str, Any]] = {}
    """Its own defaults for any flags. A preset and the command line override them."""
    off_policy: ClassVar[bool] = False
    """If true, `update` gets minibatches of replayed transitions in place of fresh batches."""
    offline: ClassVar[bool] = False
    """If true, it learns from --demonstrations alone, and takes no steps in an environment. If it
    is off-policy too, it does take steps where --initialize_from fine-tunes it."""
    shares_gradients: ClassVar[bool] = False
    """If true, each thread applies one gradient of `loss` when it has one, as in A3C."""
    network_type: ClassVar[type[Networks] | None] = None
    """Networks of its own, in place of tfrl's actor-critic. Each policy then has an instance."""
    flag_groups: ClassVar[tuple[str, ...]] = ()
    """Others' flags that it reads too: ppo, sac, dqn, td3, iql, td3_bc, targets."""
    policy_name: ClassVar[str] = ""
    """What the start-up summary calls its policy, if not categorical or Gaussian."""
    exploration_flag: ClassVar[str] = "entropy_coefficient"
    """The flag that the report says to raise, for more exploration."""
    not_inherited: ClassVar[tuple[str, ...]] = ()
    """Its attributes whose variables --initialize_from leaves at their first values."""

    def loss(self, minibatch: Minibatch) -> Losses:
        """Returns the loss of each decision, [T, B], or a scalar.

        To log more, return a dict that holds it as "loss".
        """
        raise NotImplementedError

    def update(self, batch: Minibatch) -> dict[str, tf.Tensor]:
        """Learns from a batch, in the graph. Returns the metrics of `minimize`, and any others."""
        return self.minimize(self.loss, batch)

    def minimize(
        self,
        loss: Callable[[Any], Losses],
        batch: Minibatch,
        *,
        train: Sequence[str] | None = None,
        only_if: tf.Tensor | None = None,
    ) -> dict[str, tf.Tensor]:
        """Takes gradient steps on `loss(minibatch)` and the loss terms. Returns the mean metrics.

        On-policy, that is --epoch_count passes over the batch. Off-policy, it is one step.
        train: any of "actor", "critic" and the names of its own attributes; by default all. The
        loss terms are added if the actor is among them.
        only_if: a bool tensor. Where it is false, nothing is done.
        """
        return self._context.minimize(loss, batch, train, only_if)

    def step_count(self, side: str) -> tf.Tensor:
        """The gradient steps that "actor" or "critic" has taken, as an int64 scalar."""
        return self._context.step_count(side)

    def stops_early(self, metrics: Mapping[str, tf.Tensor]) -> tf.Tensor | None:
        """On-policy: whether a minibatch with these metrics ends the update, without its step."""
        return None

    def value_estimates(self, batch: TransitionMinibatch) -> ValueEstimates:
        """Off-policy: the values, targets and errors that the store keeps, for its priorities."""
        value, target = batch.values[0, :, 0], batch.returns[0, :, 0]
        return batch.estimates_for(value, target, target - value)

    def held_out_losses(self, batch: Minibatch) -> dict[str, tf.Tensor]:
        """The losses [T, B] of each supervised head, on held-out episodes."""
        values = batch.values if self.off_policy else batch.old_values
        return {"value_loss": tf.reduce_sum(tf.square(batch.returns - values), -1)}

    @classmethod
    def learns_offline(cls, settings: Settings) -> bool:
        """Whether this run takes no steps in an environment."""
        return cls.offline and not (cls.off_policy and settings["initialize_from"])

    @classmethod
    def check_flags(cls, settings: Settings) -> None:
        """Raises `UserError` for flags that it cannot work with."""

    @classmethod
    def unused_flags(cls, settings: Settings) -> dict[str, str]:
        """Further flags that have no effect in this run, each mapped to the flag that it needs."""
        return {}

    @classmethod
    def policy_form(cls, settings: Settings) -> PolicyForm:
        """How its policy's output becomes an action."""
        return PolicyForm()

    @classmethod
    def make_noise(
        cls,
        settings: Settings,
        actions: ActionSpec,
        generator: np.random.Generator,
        width: int,
        global_step: int,
    ) -> PolicyNoise:
        """The exploration noise of a worker with `width` environments, from this step on."""
        return PolicyNoise(actions, generator)

    @classmethod
    def noise_rows(cls, settings: Settings) -> int:
        """Off-policy: the length of `TransitionMinibatch.noise`."""
        return settings["n_step"] or 1

    @classmethod
    def has_importance_ratio(cls, settings: Settings) -> bool:
        """Whether `loss` itself corrects for the policy that acted, as PPO's ratio does."""
        return False
