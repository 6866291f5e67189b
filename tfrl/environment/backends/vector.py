"""What every Python back end offers."""

from typing import NamedTuple, Protocol

import numpy as np

from tfrl.environment.actions import Action
from tfrl.environment.episodes import Ending
from tfrl.environment.observations import Observation


class View(NamedTuple):
    """What B environments show for the next decision."""

    observation: Observation
    mask: np.ndarray
    world_state: np.ndarray
    snapshot: np.ndarray


class VectorStep(NamedTuple):
    view: View
    outcome: np.ndarray
    """[B], of `outcome_dtype`. A column that only reset took 0 steps."""
    active: dict[int, np.ndarray]
    """By column, where the environment named its active actions."""
    finals: dict[int, tuple[Observation, Ending]]
    """By column, where an episode is over: its true last observation."""


class VectorEnvironment(Protocol):
    count: int

    def reset(self) -> View: ...

    def step(self, action: Action) -> VectorStep: ...

    def close(self) -> None: ...
