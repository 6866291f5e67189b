"""Calls by which a hook reads and changes the training environments."""

import copy
from typing import Any, Literal, NamedTuple

import gymnasium as gym

from tfrl.environment.opening.raw_reward import parts_of, wrappers_of
from tfrl.system.errors import EnvironmentFailure, EnvironmentHung, UserError, one_line, suggestion
from tfrl.system.watchdog import watched


class EnvironmentCall(NamedTuple):
    """A method to call, or an attribute to set or get. Checkpoints hold these fields."""

    kind: Literal["call", "set", "get"]
    name: str
    arguments: list[Any]
    keywords: dict[str, Any]


Calls = tuple[EnvironmentCall, ...]
"""Those that have changed the environments, in order. Each new environment is given them."""


def with_call(calls: Calls, call: EnvironmentCall) -> Calls:
    """Adds a call. A new value replaces the old one, unless a method has since seen that."""
    if call.kind == "get":
        return calls
    index = len(calls) - 1
    while call.kind == "set" and index >= 0 and calls[index].kind == "set":
        if calls[index].name == call.name:
            return (*calls[:index], *calls[index + 1 :], call)
        index -= 1
    return (*calls, call)


@watched()
def apply_call(target: Any, call: EnvironmentCall) -> Any:
    """target: an environment with its wrappers, or a graph world."""
    owner = _owner(target, call.name)
    arguments, keywords = copy.deepcopy((call.arguments, call.keywords))
    try:
        if call.kind == "call":
            return copy.deepcopy(getattr(owner, call.name)(*arguments, **keywords))
        found = getattr(owner, call.name)
        is_variable = hasattr(found, "assign") and hasattr(found, "numpy")  # TensorFlow's.
        if call.kind == "get":
            return found.numpy() if is_variable else copy.deepcopy(found)
        if is_variable:
            found.assign(*arguments)
        else:
            setattr(owner, call.name, *arguments)
    except (UserError, EnvironmentHung):
        raise
    except (Exception, SystemExit) as error:
        failed = f"{call.name}()" if call.kind == "call" else f"attribute {call.name}"
        raise EnvironmentFailure(f"The environment's {failed} failed. {one_line(error)}") from error
    return None


def _owner(target: Any, name: str) -> Any:
    """The outermost layer with this attribute. A new one would do nothing, so it is refused."""
    layers = [*wrappers_of(target), *parts_of(target)] if isinstance(target, gym.Env) else [target]
    for layer in layers:
        if hasattr(layer, name):
            return layer
    names = [each for layer in layers for each in dir(layer) if not each.startswith("__")]
    raise UserError(f"The environment has no '{name}'.{suggestion(name, names)}")
