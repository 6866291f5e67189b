"""Steps a Python back end with a policy. Training, validation and tests all use this loop."""

from time import perf_counter
from typing import Any, NamedTuple, Protocol

import numpy as np

from tfrl.environment.backends.base import Backend, VectorStep
from tfrl.environment.spec import EnvironmentSpec
from tfrl.environment.supervisor import Supervisor
from tfrl.spaces.actions import Action, ActionSpec
from tfrl.spaces.observations import Observation
from tfrl.spaces.turns import MEMORY, TURN, Turn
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
        self, actions: ActionSpec, backend: Backend, actor: Actor, supervisor: Supervisor
    ) -> None:
        """Resets the environments."""
        self._actions, self._backend, self._actor = actions, backend, actor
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


def open_acting_loop(
    spec: EnvironmentSpec, backend: Backend, actor: Actor, supervisor: Supervisor
) -> ActingLoop:
    if spec.roster:
        return TurnTakingLoop(spec, backend, actor, supervisor)
    return ActingLoop(spec.actions, backend, actor, supervisor)


class TurnTakingLoop(ActingLoop):
    """Keeps a recurrent state for each agent, and one past version for each episode's opponents.

    The noise may have one more column: the past version for an episode that begins with that row.
    """

    def __init__(
        self, spec: EnvironmentSpec, backend: Backend, actor: Actor, supervisor: Supervisor
    ) -> None:
        super().__init__(spec.actions, backend, actor, supervisor)
        assert spec.roster is not None
        self._roster, self._columns = spec.roster, np.arange(backend.count)
        self._memories = self.state[:, None].repeat(len(spec.roster.agents), 1)
        self._snapshots = np.zeros(backend.count)
        self._noise_size = spec.actions.logit_count + spec.actions.number_count
        self._recall()

    def step(self, noise: np.ndarray) -> Decision:
        observation = self.view.observation
        turn = observation[TURN]
        if noise.shape[1] > self._noise_size:
            self._snapshots = np.where(self._snapshots, self._snapshots, noise[:, -1])
            turn[:, Turn.SNAPSHOT], noise = self._snapshots, noise[:, :-1]
        if has_memory := self.state.size:
            observation = {name: each for name, each in observation.items() if name != MEMORY}
        decision, state = self._decide(observation, noise)
        step = decision.step
        for column, (_, taken) in (step.events or {}).items():
            if taken:
                own = self._roster.own_action(int(turn[column, Turn.POLICY]), decision.action)
                own.choices[column], own.numbers[column] = taken.choices[0], taken.numbers[0]
        for column in step.finals:
            self._snapshots[column] = 0
        self.view = step.view
        if has_memory:
            self._memories[self._columns, turn[:, Turn.AGENT].astype(int)] = state
            self._recall()
        return decision

    def _recall(self) -> None:
        """Fetches the states of the agents whose turn it is, and keeps them with the view."""
        if self.state.size:
            turn = self.view.observation[TURN]
            own = self._memories[self._columns, turn[:, Turn.AGENT].astype(int)]
            self.state = np.where(turn[:, Turn.IS_FIRST, None], 0, own)
            self.view.observation[MEMORY] = self.state
