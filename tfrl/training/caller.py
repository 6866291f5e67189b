"""What a Python caller passes to a run, which flags cannot express. Its hook gets an `Update` after
each one, and the run remembers what that did to the environments. docs/python.md describes it.
"""

import copy
import math
import numbers
import threading
import types
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from tfrl.environment.control import Calls, EnvironmentCall, with_call
from tfrl.environment.opening.sources import PythonFactory
from tfrl.environment.summaries import RESERVED_NAMES
from tfrl.runs.loop_state import State, pack
from tfrl.system.errors import UserError

Listener = Callable[[int, float, dict[str, float]], None]
"""A callback that takes a checkpoint's step, validation score and validation statistics."""

Control = Callable[[EnvironmentCall], list[Any]]
"""Passes a call to every training environment, and returns their answers."""

Hook = Callable[[int, dict[str, float], Control], dict[str, float]]
"""Takes the global step, the metrics and a `Control`. Returns the metrics that it logs."""


class Update:
    """What `train`'s `on_update` hook gets after each update. It is valid during that call."""

    def __init__(
        self,
        global_step: int,
        metrics: dict[str, float],
        control: Control,
        stop: Callable[[], None],
    ) -> None:
        self.global_step: int = global_step
        self.metrics: Mapping[str, float] = types.MappingProxyType(metrics)
        """This update's figures, and the means of the latest training episodes, if any."""
        self._control: Control | None = control
        self._stop = stop
        self._logged: dict[str, float] = {}

    def log(self, name: str, value: float) -> None:
        """Adds a figure to the run's statistics. Each report holds its latest value."""
        is_taken = name in RESERVED_NAMES or name in self.metrics
        if not isinstance(name, str) or not name or is_taken or name.startswith("validation_"):
            raise UserError(f"A hook cannot log under {name!r}. Choose another name.")
        if not isinstance(value, numbers.Real | np.bool_) or not math.isfinite(value):
            raise UserError(f"A hook logs finite numbers, and {name} is {value!r:.60}.")
        self._logged[name] = float(value)

    def stop(self) -> None:
        """Saves and ends the run once the hook returns."""
        self._stop()

    def call(self, name: str, /, *arguments: Any, **keywords: Any) -> list[Any]:
        """Calls a method of each training environment, and returns their results in order."""
        return self._send(EnvironmentCall("call", name, list(arguments), keywords))

    def set_attr(self, name: str, value: Any) -> None:
        """Sets an attribute of each training environment to the same value."""
        self._send(EnvironmentCall("set", name, [value], {}))

    def get_attr(self, name: str) -> list[Any]:
        """An attribute of each training environment, in order."""
        return self._send(EnvironmentCall("get", name, [], {}))

    def _send(self, call: EnvironmentCall) -> list[Any]:
        if self._control is None:
            raise UserError("An Update reaches the environments only while its hook runs.")
        try:
            pack(call._asdict(), {})
        except TypeError as error:
            raise UserError(
                f"A resumed run could not repeat this change of {call.name}. {error} Pass numbers, "
                "text, arrays, or lists, tuples and dicts of those."
            ) from None
        return self._control(copy.deepcopy(call))

    def _close(self) -> dict[str, float]:
        self._control = None
        return self._logged


class HookRunner:
    """Calls the hook from one thread at a time. Without a hook it only carries the state on."""

    def __init__(self, hook: Hook | None, control: Control, state: State) -> None:
        self._hook, self._control = hook, control
        stored = state.get("hook", {"calls": [], "step": -1})
        self.calls: Calls = tuple(EnvironmentCall(**each) for each in stored["calls"])
        """How it has changed the environments."""
        self._step = stored["step"]
        """The last global step that the hook saw. A resumed run does not show it that one again."""
        self._lock = threading.Lock()

    def run(self, observe: Callable[[], tuple[int, dict[str, float]]]) -> dict[str, float]:
        """observe: gives the global step and the metrics. Returns what the hook logs."""
        if not self._hook:
            return {}
        with self._lock:
            step, metrics = observe()
            if step == self._step:
                return {}
            self._step = step
            return self._hook(step, metrics, self._remembering)

    def state(self) -> State:
        if self._step < 0:
            return {}
        return {"hook": {"calls": [each._asdict() for each in self.calls], "step": self._step}}

    def _remembering(self, call: EnvironmentCall) -> list[Any]:
        answers = self._control(call)
        self.calls = with_call(self.calls, call)
        return answers


class Caller(NamedTuple):
    """An environment factory, a validation callback and a hook. The command line has none."""

    factory: PythonFactory | None = None
    listener: Listener | None = None
    hook: Hook | None = None


COMMAND_LINE = Caller()
