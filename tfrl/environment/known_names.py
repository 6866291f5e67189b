"""The names of observations and actions in libraries' environments, by class.

Each has the form that `get_observation_names()` or `get_action_names()` returns.
"""

from typing import Any

import gymnasium as gym

_CAR = ["position", "velocity"]
_JOINTS = ["cos", "sin"]
_LANDER = ["x", "y", "x velocity", "y velocity", "angle", "angular velocity"]
_MINIGRID = {
    "image": ["object", "colour", "state"],
    "direction": ["right", "down", "left", "up"],
}

_NAMES: dict[tuple[str, str], tuple[Any, Any]] = {
    ("gymnasium", "CartPoleEnv"): (
        ["cart position", "cart velocity", "pole angle", "pole angular velocity"],
        ["push left", "push right"],
    ),
    ("gymnasium", "MountainCarEnv"): (_CAR, ["accelerate left", "coast", "accelerate right"]),
    ("gymnasium", "Continuous_MountainCarEnv"): (_CAR, "force"),
    ("gymnasium", "PendulumEnv"): (["cos angle", "sin angle", "angular velocity"], "torque"),
    ("gymnasium", "AcrobotEnv"): (
        [f"{part} joint {joint}" for joint in (1, 2) for part in _JOINTS]
        + ["joint 1 velocity", "joint 2 velocity"],
        ["torque -1", "no torque", "torque +1"],
    ),
    ("gymnasium", "LunarLander"): (
        [*_LANDER, "left leg down", "right leg down"],
        ["nothing", "left engine", "main engine", "right engine"],
    ),
    ("gymnasium", "FrozenLakeEnv"): ("cell", ["left", "down", "right", "up"]),
    ("gymnasium", "CliffWalkingEnv"): ("cell", ["up", "right", "down", "left"]),
    ("gymnasium", "TaxiEnv"): ("state", ["south", "north", "east", "west", "pick up", "drop off"]),
    ("gymnasium", "BlackjackEnv"): (
        ("player's sum", "dealer's card", {"usable ace": ["no", "yes"]}),
        ["stick", "hit"],
    ),
    ("minigrid", "MiniGridEnv"): (
        _MINIGRID,
        ["turn left", "turn right", "forward", "pick up", "drop", "toggle", "done"],
    ),
}


def known_names(env: gym.Env) -> tuple[Any, Any]:
    """An unwrapped environment's names of observations and of actions. None where unknown."""
    for kind in type(env).__mro__:
        if names := _NAMES.get((kind.__module__.partition(".")[0], kind.__name__)):
            if kind.__name__ == "LunarLander" and isinstance(env.action_space, gym.spaces.Box):
                return names[0], ["main engine", "side engines"]
            return names
    return None, None
