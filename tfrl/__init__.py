"""Reinforcement learning on compiled TensorFlow graphs.

The names in `__all__` are the public Python API; every other module is internal.
Importing tfrl registers its worlds with Gymnasium, and does not import TensorFlow.
"""

import gymnasium as gym

from tfrl.config.schema import MAZE
from tfrl.environment.graph_world import GraphWorld
from tfrl.environment.worlds.maze_rules import STEP_LIMIT
from tfrl.opponents import AgainstOpponent

__version__ = "0.1.0"
__all__ = ["AgainstOpponent", "GraphWorld"]

gym.register(MAZE, "tfrl.environment.worlds.maze:KeyDoorMaze", max_episode_steps=STEP_LIMIT)
gym.register(
    "CartPoleHiddenVelocity-v1",
    "tfrl.environment.worlds.hidden_velocity:CartPoleHiddenVelocity",
    max_episode_steps=500,
)
gym.register("CsvClassification-v0", "tfrl.environment.worlds.csv_classification:CsvClassification")
