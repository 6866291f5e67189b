"""Looks at the objects that all instances of an environment can reach, where play leaves doubt."""

import contextlib
import inspect
import random
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np


def shared_objects(first: Any, second: Any) -> dict[str, Any]:
    """By name: the globals of the environment's module, its classes' attributes, and the objects
    that both instances hold.
    """
    found: dict[str, Any] = {}
    for holder in _holders(first):
        found |= vars(holder)
    theirs = vars(second)
    return found | {k: v for k, v in vars(first).items() if k in theirs and v is theirs[k]}


def _holders(env: Any) -> list[Any]:
    return [*filter(None, [inspect.getmodule(type(env))]), *reversed(type(env).__mro__)]


@contextlib.contextmanager
def rewound_generators(env: Any, objects: dict[str, Any]) -> Iterator[None]:
    """Undoes the draws, seeding and replacement of the random generators among the shared objects,
    which tfrl cannot make private.
    """
    held = [(holder, name, each) for holder in _holders(env) for name, each in vars(holder).items()]
    bound = [(holder, name, each) for holder, name, each in held if _state_access(each)]
    generators = [*objects.values(), *(each for _, _, each in bound)]
    states = [(write, read()) for read, write in filter(None, map(_state_access, generators))]
    try:
        yield
    finally:
        for write, state in states:
            write(state)
        for holder, name, each in bound:
            setattr(holder, name, each)


def _state_access(each: Any) -> tuple[Callable[[], Any], Callable[[Any], Any]] | None:
    """The functions that read and write a generator's state. None for any other object."""
    if isinstance(each, np.random.Generator):
        bits = each.bit_generator
        return lambda: bits.state, lambda state: setattr(bits, "state", state)
    if isinstance(each, np.random.RandomState):
        return lambda: each.get_state(legacy=False), each.set_state
    if type(each) is random.Random:
        return each.getstate, each.setstate
    if inspect.ismodule(each) and each.__name__ == "torch":
        return each.get_rng_state, each.set_rng_state
    return None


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
