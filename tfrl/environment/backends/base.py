"""The interface of the Python back ends."""

from typing import Any, NamedTuple, Protocol

import numpy as np

from tfrl.environment.control import EnvironmentCall
from tfrl.environment.episodes import Ending, EpisodeSource
from tfrl.environment.multi_agent.events import TurnEvents
from tfrl.spaces.actions import Action
from tfrl.spaces.observations import Observation

Finals = dict[int, tuple[Observation, Ending]]


class View(NamedTuple):
    """The observations, masks and states of B environments, before their next decision."""

    observation: Observation
    mask: np.ndarray
    world_state: np.ndarray
    snapshot: np.ndarray


class VectorStep(NamedTuple):
    """The result of stepping B environments. A column is one environment's index among them."""

    view: View
    result: np.ndarray
    """[B], of `step_result_dtype`. A column that only reset, or is idle, took 0 steps."""
    active: dict[int, np.ndarray]
    """The active-action flags by column, where the environment gave them."""
    finals: Finals
    """The true last observation and the ending by column, where an episode is over or capped."""
    events: dict[int, TurnEvents] | None = None
    """By column, where several agents take turns."""


class Backend(Protocol):
    """Steps `count` environments together, and resets each when its episode ends."""

    count: int

    def reset(self) -> View: ...

    def step(self, action: Action) -> VectorStep: ...

    def close(self) -> None: ...


class SeededBackend(Backend, Protocol):
    """A back end that seeds each episode from an `EpisodeSource`, as evaluations need."""

    source: EpisodeSource
    """May be replaced before a `reset`."""

    def control(self, call: EnvironmentCall) -> list[Any]:
        """Each environment's answer to the call."""

    def call_for_dict(self, hook: str, *arguments: Any) -> dict[Any, Any]:
        """Calls a hook of its first environment, and returns its dict; empty without the hook."""
