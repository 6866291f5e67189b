"""Reinforcement learning on compiled TensorFlow graphs.

The names in `__all__` are the public Python API; every other module is internal.
Importing tfrl registers its worlds with Gymnasium, and switches off other libraries' telemetry.
It does not import TensorFlow.
"""

import importlib
from typing import TYPE_CHECKING, Any

import gymnasium as gym

from tfrl.config.environment import FORAGING, MAZE, REACH, ROOMS, TABLE
from tfrl.environment.graph_world import GraphWorld
from tfrl.environment.worlds import foraging_rules, maze_rules
from tfrl.system.errors import EnvironmentFailure, UserError
from tfrl.system.telemetry import switch_off_telemetry
from tfrl.system.version import __version__ as __version__

if TYPE_CHECKING:
    from tfrl.algorithms.base import Algorithm
    from tfrl.algorithms.loss_term import LossTerm
    from tfrl.api import (
        TestResult,
        TrainResult,
        Validation,
        export,
        load_policy,
        save_preset,
        test,
        train,
    )
    from tfrl.exporting.policy import Policy
    from tfrl.opponents import AgainstOpponent
    from tfrl.stats.loggers.base import Logger
    from tfrl.update import Update

_MODULES = {
    "AgainstOpponent": "tfrl.opponents",
    "Algorithm": "tfrl.algorithms.base",
    "Logger": "tfrl.stats.loggers.base",
    "LossTerm": "tfrl.algorithms.loss_term",
    "Update": "tfrl.update",
}

__all__ = [
    "AgainstOpponent",
    "Algorithm",
    "EnvironmentFailure",
    "GraphWorld",
    "Logger",
    "LossTerm",
    "Policy",
    "TestResult",
    "TrainResult",
    "Update",
    "UserError",
    "Validation",
    "export",
    "load_policy",
    "save_preset",
    "test",
    "train",
]


def __getattr__(name: str) -> Any:
    """Most names load on first use, so that `--help` and child processes start quickly."""
    if name not in __all__:
        raise AttributeError(f"module 'tfrl' has no attribute '{name}'")
    return getattr(importlib.import_module(_MODULES.get(name, "tfrl.api")), name)


def __dir__() -> list[str]:
    return __all__


switch_off_telemetry()
gym.register(
    MAZE, "tfrl.environment.worlds.maze:KeyDoorMaze", max_episode_steps=maze_rules.STEP_LIMIT
)
gym.register(
    FORAGING,
    "tfrl.environment.worlds.foraging:Foraging",
    max_episode_steps=foraging_rules.STEP_LIMIT,
)
gym.register(REACH, "tfrl.environment.worlds.reach:PointReach", max_episode_steps=50)
gym.register(ROOMS, "tfrl.environment.worlds.rooms:Rooms", max_episode_steps=200)
gym.register(
    "CartPoleHiddenVelocity-v1",
    "tfrl.environment.worlds.hidden_velocity:CartPoleHiddenVelocity",
    max_episode_steps=500,
)
gym.register(TABLE, "tfrl.environment.worlds.csv_classification:CsvClassification")
