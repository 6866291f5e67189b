"""The interface of the Python back ends, and the arrays that their steps give."""

from typing import Any, NamedTuple, Protocol

import numpy as np

from tfrl.environment.control import EnvironmentCall
from tfrl.environment.episodes import Ending, EpisodeSource
from tfrl.environment.spec import EnvironmentSpec
from tfrl.environment.stepping.runner import StepResult
from tfrl.spaces.actions import Action
from tfrl.spaces.observations import Observation

Finals = dict[int, tuple[Observation, Ending]]


class View(NamedTuple):
    """The observations, masks and states of B environments, before their next decision."""

    observation: Observation
    mask: np.ndarray
    world_state: np.ndarray
    snapshot: np.ndarray


class Departure(NamedTuple):
    """An agent has left the episode."""

    agent: int
    reward: float
    """All that it has received since its last decision."""
    observation: Observation | None
    """Its last one, if it was truncated. None if it terminated."""
    mask: np.ndarray | None = None
    """That observation's, if the spec keeps final masks."""
    raw: Any = None
    """That observation as the environment gave it, if it did."""


class TurnEvents(NamedTuple):
    """What a turn may bring about, besides the next agent's observation."""

    departures: list[Departure]
    action: Action | None
    """[1, ...], in the mover's own space: what a fixed opponent did in the policy's place."""
    flagged: list[int]
    """The agents whose latest decision has led to a good step."""


class VectorStep(NamedTuple):
    """The result of stepping B environments. A column is one environment's index among them."""

    view: View
    result: np.ndarray
    """[B], of `step_result_dtype`. A column that only reset, or is idle, took 0 steps."""
    active: dict[int, np.ndarray]
    """The active-action flags by column, where the environment gave them."""
    finals: Finals
    """The true last observation and the ending by column, where an episode is over or capped."""
    events: dict[int, TurnEvents] | None = None
    """By column, where several agents take turns."""


class Backend(Protocol):
    """Steps `count` environments together, and resets each when its episode ends."""

    count: int

    def reset(self) -> View: ...

    def step(self, action: Action) -> VectorStep: ...

    def close(self) -> None: ...


class SeededBackend(Backend, Protocol):
    """A back end that seeds each episode from an `EpisodeSource`, as evaluations need."""

    source: EpisodeSource
    """May be replaced before a `reset`."""

    def control(self, call: EnvironmentCall) -> list[Any]:
        """Each environment's answer to the call."""

    def call_for_dict(self, hook: str, *arguments: Any) -> dict[Any, Any]:
        """Calls a hook of its first environment, and returns its dict; empty without the hook."""


def step_result_dtype(spec: EnvironmentSpec) -> np.dtype:
    """`StepResult` as a NumPy record. Empty components are left out: NumPy copies them slowly."""
    repeats, flags = spec.config.repeats[-1], [bool] * 4
    kinds = [np.float64, (np.float64, (repeats,)), np.int32, *flags]
    kinds.append((np.float64, (repeats, spec.paid_count)))
    fields = list(zip(StepResult._fields, kinds, strict=True))
    return np.dtype(fields if spec.paid_count else fields[:-1])


def step_components(result: np.ndarray) -> np.ndarray:
    """The components [..., repeats, C] of results [...]. C is 0 for a scalar reward."""
    if "step_components" in (result.dtype.names or ()):
        return result["step_components"]
    return np.empty((*result["step_rewards"].shape, 0))


class OrdinaryResults:
    """Makes the results [B] of single steps in which nothing but a reward happened."""

    def __init__(self, spec: EnvironmentSpec, count: int) -> None:
        blank = np.zeros(count, step_result_dtype(spec))
        blank["steps"] = 1
        self._blank, self._dtype = blank.tobytes(), blank.dtype
        self._layout = (2, count), np.float64
        self._strides = blank.dtype["raw_reward"].itemsize, blank.itemsize

    def __call__(self, rewards: Any) -> np.ndarray:
        # Through the bytes, since NumPy copies records field by field.
        memory = bytearray(self._blank)
        np.ndarray(*self._layout, memory, 0, self._strides)[...] = rewards  # Both reward fields.
        return np.frombuffer(memory, self._dtype)
