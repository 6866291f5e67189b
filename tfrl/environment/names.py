"""Finds what an environment calls itself, its observations and its actions."""

import copy
import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium as gym

from tfrl.environment.opening.raw_reward import layers_of
from tfrl.environment.spec import EnvironmentSpec
from tfrl.spaces.names import HeadNames, has_same_entries, read_names
from tfrl.spaces.nesting import leaves
from tfrl.system.errors import one_line
from tfrl.system.messages import log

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
"""By library and class, as `get_observation_names()` and `get_action_names()` would give them."""


def with_names(spec: EnvironmentSpec, env: gym.Env) -> EnvironmentSpec:
    """The spec with the environment's names. Names that do not fit only warn."""
    observations, actions = copy.copy(spec.observations), copy.copy(spec.actions)
    seen, done = _known_names(env.unwrapped)
    screen = observations.names.get("observation")
    if screen and hasattr(env.unwrapped, "ale") and observations.largest_image:
        observations.names = observations.names | {"observation": screen._replace(title="screen")}
    observations.names = observations.names | _names(env, "observation", observations.heads, seen)
    actions.names = actions.names | _names(env, "action", actions.heads, spec.action_names or done)
    return dataclasses.replace(
        spec, observations=observations, actions=actions, title=_title(spec.config.env_type, env)
    )


def _known_names(env: gym.Env) -> tuple[Any, Any]:
    """An unwrapped environment's names of observations and of actions. None where unknown."""
    for kind in type(env).__mro__:
        if names := _NAMES.get((kind.__module__.partition(".")[0], kind.__name__)):
            if kind.__name__ == "LunarLander" and isinstance(env.action_space, gym.spaces.Box):
                return names[0], ["main engine", "side engines"]
            return names
    return None, None


def _title(env_type: str, env: gym.Env) -> str:
    """The id or the class. A function's name, such as `make`, says nothing."""
    name, inner = env_type.rpartition(":")[2], env.unwrapped
    if name in gym.registry or name[:1].isupper():
        return name
    return inner.spec.id if inner.spec else type(inner).__name__


def _names(env: gym.Env, side: str, heads: Sequence[Any], known: Any) -> dict[str, HeadNames]:
    hook = f"get_{side}_names"
    owner = next((each for each in layers_of(env) if hasattr(each, hook)), None)
    space = f"{side}_space"
    own, outer = (dict(leaves(getattr(each, space))) for each in (owner or env.unwrapped, env))
    found = {}
    try:
        given = getattr(owner, hook)() if owner else known
        for head in heads:
            # A wrapper that reshapes a head outdates its names.
            is_intact = head.path in own and has_same_entries(own[head.path], outer[head.path])
            if is_intact and (names := _part(given, head.path)) is not None:
                layout = getattr(head, "layout", "")
                channels = head.shape[layout.index("c")] if "c" in layout else 0
                named = outer[head.path]
                if entities := getattr(head, "entities", None):  # The names are of its features.
                    named = gym.spaces.Box(0, 1, (entities.nodes.width,))
                found[head.name] = read_names(names, head.name, named, channels)
    except Exception as error:
        if owner:  # A user's subclass of a known environment may have other spaces.
            log.warning(f"{hook}() is left out. {one_line(error)}")
        return {}
    return found


def _part(given: Any, path: tuple[Any, ...]) -> Any:
    """None for a key that has been left out."""
    for key in path:
        if given is None or (isinstance(given, Mapping) and key not in given):
            return None
        given = given[key]
    return given
