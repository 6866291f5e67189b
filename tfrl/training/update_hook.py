"""Runs a Python caller's hook after each update, and remembers what it did to the environments."""

import threading
from collections.abc import Callable
from typing import Any, NamedTuple

from tfrl.environment.control import Calls, EnvironmentCall, with_call
from tfrl.runs.loop_state import State

Control = Callable[[EnvironmentCall], list[Any]]
"""Passes a call to every training environment, and returns their answers."""

Hook = Callable[[int, dict[str, float], Control], dict[str, float]]
"""Takes the global step, the metrics and a `Control`. Returns the metrics that it logs."""


class HookState(NamedTuple):
    calls: Calls = ()
    step: int = -1
    """The last global step that the hook saw. A resumed run does not show it that one again."""

    @classmethod
    def of(cls, state: State) -> "HookState":
        stored = state.get("hook", {"calls": [], "step": -1})
        return cls(tuple(EnvironmentCall(**each) for each in stored["calls"]), stored["step"])


class HookRunner:
    """Calls the hook from one thread at a time. Without a hook it only carries the state on."""

    def __init__(self, hook: Hook | None, control: Control, state: HookState) -> None:
        self.hook, self._control = hook, control
        self._calls, self._step = state
        self._lock = threading.Lock()

    @property
    def has_changed_environments(self) -> bool:
        return bool(self._calls)

    def run(self, observe: Callable[[], tuple[int, dict[str, float]]]) -> dict[str, float]:
        """observe: gives the global step and the metrics. Returns what the hook logs."""
        if not self.hook:
            return {}
        with self._lock:
            step, metrics = observe()
            if step == self._step:
                return {}
            self._step = step
            return self.hook(step, metrics, self._remembering)

    def state(self) -> State:
        if self._step < 0:
            return {}
        return {"hook": {"calls": [each._asdict() for each in self._calls], "step": self._step}}

    def _remembering(self, call: EnvironmentCall) -> list[Any]:
        answers = self._control(call)
        self._calls = with_call(self._calls, call)
        return answers
