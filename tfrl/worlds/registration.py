"""Registers the built-in worlds with Gymnasium, and the graph twins with tfrl."""

import gymnasium as gym

from tfrl.config.environment import FORAGING, MAZE, REACH, ROOMS, TABLE
from tfrl.environment.graph_world import TWINS

_WORLDS = {
    MAZE: ("maze:KeyDoorMaze", 100),
    FORAGING: ("foraging:Foraging", 1000),
    REACH: ("reach:PointReach", 50),
    ROOMS: ("rooms:Rooms", 200),
    "CartPoleHiddenVelocity-v1": ("hidden_velocity:CartPoleHiddenVelocity", 500),
    TABLE: ("csv_classification:CsvClassification", None),
}
_TWINS = {
    MAZE: "MazeWorld",
    ROOMS: "RoomsWorld",
    FORAGING: "ForagingWorld",
    "CartPole-v1": "CartPole",
    "Pendulum-v1": "Pendulum",
    "Acrobot-v1": "Acrobot",
    "MountainCar-v0": "MountainCar",
    "MountainCarContinuous-v0": "MountainCarContinuous",
}


def register_worlds() -> None:
    """Each module is imported only when its world is made."""
    for name, (entry, step_limit) in _WORLDS.items():
        gym.register(name, f"{__package__}.{entry}", max_episode_steps=step_limit)
    TWINS.update({name: f"{__package__}.twins:{twin}" for name, twin in _TWINS.items()})
