"""`Algorithm`, the base class of built-in and users' learning rules."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from tfrl.algorithms.component import Component, Losses
from tfrl.algorithms.config import LearningConfig
from tfrl.algorithms.learning.minibatch import Minibatch, TransitionMinibatch
from tfrl.algorithms.learning.reanalysis import estimates_of, inverse_model_outputs
from tfrl.algorithms.loss_term import EntropyBonus, InverseLoss, LossTerm, ReplayConstraint
from tfrl.config.learning import ReturnConfig
from tfrl.environment.spec import EnvironmentSpec
from tfrl.environment.stepping.exploration import PolicyNoise
from tfrl.experience.batch import ValueEstimates
from tfrl.networks.actor_critic import ActorCritic
from tfrl.networks.model import NetworkParts, PolicyModel
from tfrl.spaces.actions import ActionSpec, PolicyForm
from tfrl.system.lazy import tf


class Algorithm(Component):
    """A learning rule. Choose it with `--algorithm=file.py:Class`.

    tfrl collects the experience and computes returns and advantages. Most algorithms then need
    only `loss`. --algorithm_kwargs go to `__init__`. docs/extending.md is the guide.
    """

    defaults: ClassVar[Mapping[str, Any]] = {}
    """Its own defaults for any flags. A preset and the command line override them."""
    off_policy: ClassVar[bool] = False
    """If true, `update` gets minibatches of replayed transitions in place of fresh batches."""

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

    # The rest is not public, and may change between releases.

    config_type: ClassVar[type | None] = None
    """The dataclass of its own flags, whose values are `config.own`, and the `own` of its hooks."""
    has_target_networks: ClassVar[bool] = False
    """If true, it reads the flags of `config.targets`."""
    only_clones: ClassVar[bool] = False
    """If true, it learns from --demonstrations alone, and takes no steps in an environment."""
    is_asynchronous: ClassVar[bool] = False
    shares_gradients: ClassVar[bool] = False
    """If true, asynchronous threads apply one gradient of `loss`, not a whole update's change."""
    continuous_policy: ClassVar[str] = "Gaussian"
    discrete_policy: ClassVar[str] = "categorical"
    exploration_flag: ClassVar[str] = "entropy_coefficient"
    """The flag that the report says to raise, for more exploration."""
    not_inherited: ClassVar[tuple[str, ...]] = ()
    """Its attributes whose variables --initialize_from leaves at their first values."""

    @classmethod
    def check_flags(cls, config: LearningConfig) -> None:
        """Refuses flags that it cannot work with."""
        if config.run.asynchronous:
            config.refuse_if_off_policy("asynchronous", "its threads only collect")
        if config.network.network_has_internal_state:
            reason = "it replays single steps. Try --frame_stack"
            config.refuse_if_off_policy("network_has_internal_state", reason)
        if config.returns.episode_return:
            config.refuse_if_off_policy("episode_return", "a Q critic bootstraps. Try --n_step")

    @classmethod
    def check_environment(cls, config: LearningConfig, spec: EnvironmentSpec) -> None:
        """Refuses spaces that it cannot work with."""

    @classmethod
    def policy_form(cls, own: Any) -> PolicyForm:
        return PolicyForm()

    @classmethod
    def noise_rows(cls, returns: ReturnConfig) -> int:
        """Off-policy: the length of `TransitionMinibatch.noise`."""
        return returns.n_step or 1

    @classmethod
    def has_importance_ratio(cls, own: Any) -> bool:
        """Whether `loss` itself corrects for the policy that acted, as PPO's ratio does."""
        return False

    @classmethod
    def unused_flags(cls, config: LearningConfig) -> dict[str, str]:
        """Further flags that have no effect in this run, each mapped to the flag that it needs."""
        return {}

    @classmethod
    def make_model(cls, own: Any, parts: NetworkParts) -> PolicyModel:
        return ActorCritic(parts)

    @classmethod
    def make_noise(
        cls,
        config: LearningConfig,
        actions: ActionSpec,
        generator: np.random.Generator,
        width: int,
        global_step: int,
    ) -> PolicyNoise:
        """The exploration noise of a worker with `width` environments."""
        return PolicyNoise(actions, generator)

    @classmethod
    def built_in_terms(cls, config: LearningConfig) -> list[LossTerm]:
        terms: list[LossTerm] = [] if cls.off_policy else [EntropyBonus()]
        if config.replay.constraining_replay and not cls.off_policy:
            terms.append(ReplayConstraint())
        if config.replay.replay_priority == "curiosity":
            terms.append(InverseLoss())
        return terms

    def stops_early(self, metrics: Mapping[str, tf.Tensor]) -> tf.Tensor | None:
        """On-policy: whether a minibatch with these metrics ends the update, without its step."""
        return None

    def value_estimates(self, batch: TransitionMinibatch) -> ValueEstimates:
        """Off-policy: the values, targets and priorities [1, B] that the store keeps."""
        samples = batch.samples._replace(value=batch.values, returns=batch.returns, correction=())
        network, reward = batch.network, batch.stored.reward[:1]
        source = self._context.config.replay.replay_priority
        return estimates_of(samples, reward, network, source, network.reward_scale())

    def held_out_losses(self, batch: Minibatch) -> dict[str, tf.Tensor]:
        """The losses [T, B] of each supervised head, on held-out episodes."""
        values = batch.values if self.off_policy else batch.old_values
        losses = {"value_loss": tf.reduce_sum(tf.square(batch.returns - values), -1)}
        if batch.network.inverse:
            losses["inverse_loss"] = inverse_model_outputs(batch.samples, batch.network)[0]
        return losses
