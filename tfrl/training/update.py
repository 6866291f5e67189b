"""`Update`, through which a hook watches and steers a run. docs/python.md describes it."""

import copy
import math
import numbers
import types
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tfrl.environment.control import EnvironmentCall
from tfrl.environment.summaries import RESERVED_NAMES
from tfrl.runs.loop_state import pack
from tfrl.system.errors import UserError


class Update:
    """What `train`'s `on_update` hook gets after each update. It is valid during that call."""

    def __init__(
        self,
        global_step: int,
        metrics: dict[str, float],
        control: Callable[[EnvironmentCall], list[Any]],
        stop: Callable[[], None],
    ) -> None:
        self.global_step: int = global_step
        self.metrics: Mapping[str, float] = types.MappingProxyType(metrics)
        """This update's figures, and the means of the latest training episodes, if any."""
        self._control: Callable[[EnvironmentCall], list[Any]] | None = control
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
