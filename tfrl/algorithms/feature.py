"""`Feature`, the internal interface through which an optional part joins the agent."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np

from tfrl.algorithms.config import LearningConfig
from tfrl.algorithms.loss_term import LossTerm
from tfrl.config.environment import EnvironmentConfig
from tfrl.environment.manager import Episode
from tfrl.environment.spec import EnvironmentSpec
from tfrl.experience.batch import ExperienceBatch, Sequences
from tfrl.experience.demonstration import Demonstration
from tfrl.experience.replay.store import ReplayStore
from tfrl.networks.layers.encoders import LayerMaker
from tfrl.networks.model import IntrinsicReward, NetworkParts, PolicyModel
from tfrl.networks.network import Network
from tfrl.networks.plan import NetworkPlan

Metrics = dict[str, float]


class HookContext(NamedTuple):
    """What an update hook or a sampler can use of its worker group."""

    config: LearningConfig
    network: Network
    compile: Callable[[str, Callable[..., Any]], Callable[..., Any]]
    store: ReplayStore | None
    generator: Callable[[str], np.random.Generator]
    """A named stream of random numbers, for this thread and this update."""
    demonstrations: Sequence[Demonstration]
    global_network: Network
    lock: AbstractContextManager[Any]
    """To be held while the global network is written."""
    global_step: Callable[[], int]


class UpdateHook:
    """Runs outside the graph, around the update of each fresh batch."""

    def on_episodes(self, episodes: Sequence[Episode]) -> None:
        """Is told of the episodes that have ended in the latest rollouts."""

    def before(self) -> None:
        """Runs before the update."""

    def metrics(self, batch: ExperienceBatch) -> Metrics:
        """What to log after the update."""
        return {}


class Sampler:
    """Gives a loss term data of its own, in each update on the algorithm's `main_source`."""

    def draw(self, gradient_steps: int) -> dict[str, Any]:
        """Arrays [L, N, ...] for `Minibatch.extras`. Each gradient step gets a share of the N."""
        raise NotImplementedError

    def after(self, metrics: Metrics) -> Metrics:
        return metrics


def with_extras(
    samplers: Sequence[Sampler], gradient_steps: int, update: Callable[[dict[str, Any]], Metrics]
) -> Metrics:
    """Runs an update on what the samplers draw for it."""
    metrics = update({k: v for each in samplers for k, v in each.draw(gradient_steps).items()})
    for each in samplers:
        metrics = each.after(metrics)
    return metrics


class Relabeler(Protocol):
    """Changes replayed transitions before an off-policy algorithm learns from them."""

    def relabel(
        self,
        drawn: Sequences,
        chances: np.ndarray,
        store: ReplayStore,
        generator: np.random.Generator,
    ) -> None:
        """Changes N sequences in place. chances [N]: uniform draws that select among them."""

    def close(self) -> None: ...


@dataclass(frozen=True)
class Feature:
    """An optional part of the agent, such as novelty, as hooks listed in the order of a run.

    Only `check_flags` and `remarks` are called while it is off.
    """

    own: Any
    """Its section of the flags."""
    switch: ClassVar[str | None] = None
    """The flag in that section which switches it on. None if it is always on."""

    @property
    def is_on(self) -> bool:
        return self.switch is None or bool(getattr(self.own, self.switch))

    def environment(self, config: EnvironmentConfig) -> EnvironmentConfig:
        return config

    def configure(self, config: LearningConfig) -> dict[str, Any]:
        """Changes to the derived fields of the config, such as `has_store`."""
        return {}

    def check_flags(self, config: LearningConfig) -> None:
        """Refuses flags that it cannot work with."""

    def check_environment(self, config: LearningConfig, spec: EnvironmentSpec) -> None:
        """Refuses spaces that it cannot work with."""

    def check_training(self, spec: EnvironmentSpec) -> None:
        """Makes the checks that only a training run needs. They may open an environment."""

    def remarks(self, spec: EnvironmentSpec) -> list[str]:
        """For `tfrl check`: what would go wrong if it were switched on."""
        return []

    def weight_count(self, input_size: int, tower_count: int) -> int:
        """For the memory check: at least how many weights it adds."""
        return 0

    def decisions_per_step(self) -> int:
        """For the memory check: how many stored decisions it adds to a gradient step."""
        return 0

    def intrinsic_reward(self, config: LearningConfig, plan: NetworkPlan) -> IntrinsicReward | None:
        return None

    def make_model(self, parts: NetworkParts) -> PolicyModel | None:
        """A model that replaces the algorithm's, or None."""
        return None

    def extend_network(self, config: LearningConfig, network: Network, make: LayerMaker) -> None:
        """Adds layers or heatmaps of its own."""

    def loss_terms(self, terms: list[LossTerm], config: LearningConfig) -> list[LossTerm]:
        return terms

    def update_hook(self, context: HookContext) -> UpdateHook | None:
        return None

    def sampler(self, context: HookContext) -> Sampler | None:
        return None

    def relabeler(self, spec: EnvironmentSpec) -> Relabeler | None:
        return None
