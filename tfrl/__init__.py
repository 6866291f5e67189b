"""Reinforcement learning on compiled TensorFlow graphs.

The names in `__all__` are the public Python API; every other module is internal.
Importing tfrl registers its worlds with Gymnasium, and does not import TensorFlow.
"""

import importlib
from typing import TYPE_CHECKING, Any

import gymnasium as gym

from tfrl.config.schema import FORAGING, MAZE, REACH, ROOMS
from tfrl.environment.graph_world import GraphWorld
from tfrl.environment.worlds import foraging_rules, maze_rules
from tfrl.errors import EnvironmentFailure, UserError
from tfrl.opponents import AgainstOpponent

if TYPE_CHECKING:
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
    from tfrl.runtime.policy import Policy

__version__ = "0.1.0"
__all__ = [
    "AgainstOpponent",
    "EnvironmentFailure",
    "GraphWorld",
    "Policy",
    "TestResult",
    "TrainResult",
    "UserError",
    "Validation",
    "export",
    "load_policy",
    "save_preset",
    "test",
    "train",
]


def __getattr__(name: str) -> Any:
    """The functions load on first use, so that `--help` and child processes start quickly."""
    if name not in __all__:
        raise AttributeError(f"module 'tfrl' has no attribute '{name}'")
    return getattr(importlib.import_module("tfrl.api"), name)


def __dir__() -> list[str]:
    return __all__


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
gym.register("CsvClassification-v0", "tfrl.environment.worlds.csv_classification:CsvClassification")
