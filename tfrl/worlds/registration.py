"""Registers the built-in worlds with Gymnasium, and the graph twins with tfrl."""

import gymnasium as gym

from tfrl.config.environment import FORAGING, MAZE, REACH, ROOMS, TABLE
from tfrl.environment.backends.twins import TWINS
from tfrl.worlds import foraging_rules, maze_rules

_WORLDS = {
    MAZE: ("maze:KeyDoorMaze", maze_rules.STEP_LIMIT),
    FORAGING: ("foraging:Foraging", foraging_rules.STEP_LIMIT),
    REACH: ("reach:PointReach", 50),
    ROOMS: ("rooms:Rooms", 200),
    "CartPoleHiddenVelocity-v1": ("hidden_velocity:CartPoleHiddenVelocity", 500),
    TABLE: ("csv_classification:CsvClassification", None),
}
_TWINS = {
    MAZE: "tabular_graph:MazeWorld",
    ROOMS: "tabular_graph:RoomsWorld",
    FORAGING: "foraging_graph:ForagingWorld",
    "CartPole-v1": "classic_control:CartPole",
    "Pendulum-v1": "classic_control:Pendulum",
    "Acrobot-v1": "classic_control:Acrobot",
    "MountainCar-v0": "classic_control:MountainCar",
    "MountainCarContinuous-v0": "classic_control:MountainCarContinuous",
}


def register_worlds() -> None:
    """Each module is imported only when its world is made."""
    for name, (entry, step_limit) in _WORLDS.items():
        gym.register(name, f"{__package__}.{entry}", max_episode_steps=step_limit)
    TWINS.update({name: f"{__package__}.{entry}" for name, entry in _TWINS.items()})
