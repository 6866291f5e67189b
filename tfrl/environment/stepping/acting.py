"""Steps a Python back end with a policy. Training, validation and tests all use this loop."""

from time import perf_counter
from typing import Any, NamedTuple, Protocol

import numpy as np

from tfrl.environment.backends.base import Backend, VectorStep
from tfrl.environment.spec import EnvironmentSpec
from tfrl.environment.supervisor import Supervisor
from tfrl.spaces.actions import Action
from tfrl.spaces.observations import Observation
from tfrl.system.errors import Interrupted


class Actor(Protocol):
    """A policy that Python code calls once for each decision."""

    def initial_state(self, width: int) -> np.ndarray:
        """The first recurrent state: zeros [B, S] of the parameters' type."""

    def refresh(self) -> None:
        """Loads the agent's current weights."""

    def __call__(
        self, observation: Observation, mask: np.ndarray, state: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray | None, np.ndarray]:
        """Returns policy [B, P], value [B, R] if it runs the critic, and next state [B, S]."""


class FixedRows:
    """An `Actor` that puts its environments in given rows of a batch of fixed width.

    A matrix product may round differently in another row, or at another width.
    """

    def __init__(self, actor: Actor, spec: EnvironmentSpec, width: int, rows: Any) -> None:
        """rows: a slice, or indices that the caller may change in place."""
        self.actor, self._rows = actor, rows
        self.initial_state = actor.initial_state
        self._observation = spec.blank_observation(width)
        self._mask = np.ones((width, spec.mask_size), bool)
        self._state = actor.initial_state(width)

    def refresh(self) -> None:
        """Does nothing: it is given an actor with the weights to use."""

    def __call__(
        self, observation: Observation, mask: np.ndarray, state: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray | None, np.ndarray]:
        rows = self._rows
        for name, values in observation.items():
            self._observation[name][rows] = values
        if mask.size:
            self._mask[rows] = mask
        if state.size:
            self._state[rows] = state
        policy, value, following = self.actor(self._observation, self._mask, self._state)
        value = None if value is None else value[rows]
        return policy[rows], value, following[rows] if state.size else state


class Decision(NamedTuple):
    """One decision in each of B environments, and its result."""

    policy: np.ndarray
    value: np.ndarray | None
    action: Action
    step: VectorStep


class ActingLoop:
    """Alternates policy and environments, and keeps the recurrent state between decisions."""

    def __init__(
        self, spec: EnvironmentSpec, backend: Backend, actor: Actor, supervisor: Supervisor
    ) -> None:
        """Resets the environments."""
        self._actions, self._backend, self._actor = spec.actions, backend, actor
        self._supervisor = supervisor
        self.view = backend.reset()
        self.state = actor.initial_state(backend.count)
        """The recurrent state. Like `view`, it is the input of the next decision."""
        self.acting_seconds = 0.0

    def step(self, noise: np.ndarray) -> Decision:
        """Makes one decision in each environment. noise [B, logits + numbers]; zeros are greedy."""
        decision, state = self._decide(self.view.observation, noise)
        step = decision.step
        if state.size:
            restarts = (
                step.result["terminated"] | step.result["truncated"] | (step.result["steps"] == 0)
            )
            restarts[list(step.finals)] = True
            state = np.where(restarts[:, None], 0, state)
        self.view, self.state = step.view, state
        return decision

    def _decide(self, observation: Observation, noise: np.ndarray) -> tuple[Decision, np.ndarray]:
        """Acts and steps. Also returns the recurrent state after the decision."""
        if self._supervisor.is_stopping:  # A slow simulator may take minutes for a rollout.
            raise Interrupted
        start = perf_counter()
        policy, value, state = self._actor(observation, self.view.mask, self.state)
        action = self._actions.sample(policy, noise)
        self.acting_seconds += perf_counter() - start
        return Decision(policy, value, action, self._backend.step(action)), state
