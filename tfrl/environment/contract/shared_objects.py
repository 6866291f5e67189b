"""Looks at the objects that all instances of an environment can reach, where play leaves doubt."""

import inspect
import random
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np

_GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)
_LIBRARIES_WITH_GENERATORS = ("torch", "tensorflow")


def shared_objects(first: gym.Env, second: gym.Env) -> dict[str, Any]:
    """By name: the globals of the environment's module, its class's attributes, and the objects
    that both instances hold.
    """
    kind, theirs = type(first.unwrapped), vars(second.unwrapped)
    found = dict(getattr(inspect.getmodule(kind), "__dict__", {})) | dict(vars(kind))
    found |= {k: v for k, v in vars(first.unwrapped).items() if k in theirs and v is theirs[k]}
    return found


def has_generator(objects: dict[str, Any]) -> bool:
    """Whether one of them is a random generator that tfrl cannot make private."""
    return any(
        isinstance(each, _GENERATORS)
        or (inspect.ismodule(each) and each.__name__ in _LIBRARIES_WITH_GENERATORS)
        for each in objects.values()
    )


def changed_simulator(objects: dict[str, Any], play: Callable[[], np.ndarray]) -> str:
    """The name of an object whose numbers `play` changes, and which either has a step() or reset(),
    or shows in the last observation, which `play` returns. Empty if there is none.
    """
    before = {
        name: numbers
        for name, each in objects.items()
        if not (callable(each) or inspect.ismodule(each)) and (numbers := _numbers(each))
    }
    seen = play() if before else None
    for name, old in before.items():
        new, kind = _numbers(objects[name]), type(objects[name])
        changed = [v for k, v in new.items() if k in old and not np.array_equal(v, old[k], True)]
        is_shown = any(v.any() and np.isin(v, np.float32(seen)).all() for v in changed)
        if changed and (is_shown or hasattr(kind, "step") or hasattr(kind, "reset")):
            return name
    return ""


def _numbers(holder: Any) -> dict[str, np.ndarray]:
    """Its floats and arrays of them. Whole numbers are left out, since a counter does no harm."""
    held = getattr(holder, "__dict__", {}).items()
    return {
        name: np.array(value, np.float32)
        for name, value in held
        if isinstance(value, float | np.floating | np.ndarray)
        and np.asarray(value).dtype.kind == "f"
    }
