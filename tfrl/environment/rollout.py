"""A thread's raw steps, and how Python environments produce them."""

from time import perf_counter
from typing import Any, NamedTuple, Protocol

import numpy as np

from tfrl.environment.actions import Action
from tfrl.environment.backends.vector import VectorEnvironment
from tfrl.environment.context import CONTEXT
from tfrl.environment.episodes import Ending
from tfrl.environment.exploration import PolicyNoise
from tfrl.environment.observations import Observation
from tfrl.environment.player import outcome_dtype
from tfrl.environment.spec import EnvironmentSpec
from tfrl.environment.supervision import Supervision
from tfrl.errors import Interrupted
from tfrl.experience.batch import Scores


class Rollout(NamedTuple):
    """T decisions of B environments. Fields mean what they do in `ExperienceBatch`."""

    observation: Observation
    final_observation: Observation
    mask: np.ndarray
    action: Action
    active: np.ndarray
    outcome: np.ndarray
    """[T, B], of `outcome_dtype`."""
    initial_state: np.ndarray
    world_state: np.ndarray
    final_world_state: np.ndarray
    """[T, B, S], before and after each decision; S is 0 where the back end gives no states."""
    following_observation: Observation
    """[B, ...]: what the next rollout starts with."""
    snapshot: np.ndarray
    """Uint8 [T, B, bytes], before each decision."""
    endings: dict[tuple[int, int], Ending]
    """By time and column, in order of time."""
    acting_seconds: float = 0.0
    """0 on a graph world, where acting is compiled into the environment's loop."""
    scores: Scores | None = None
    """From a graph world, which spares a call by scoring its own rollout."""


class Collector(Protocol):
    def collect(self) -> Rollout: ...

    def state(self) -> dict[str, Any]: ...

    def restore(self, state: dict[str, Any]) -> bool:
        """Returns whether the saved episodes go on."""


class Actor(Protocol):
    """A policy that Python code calls once for each decision."""

    def initial_state(self, width: int) -> np.ndarray:
        """Zeros [B, S] of the parameters' type."""

    def refresh(self) -> None:
        """Takes up the agent's current weights."""

    def __call__(
        self, observation: Observation, mask: np.ndarray, state: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray | None, np.ndarray]:
        """Policy [B, P], value [B, R] if this actor runs the critic, and next state [B, S]."""


class PythonCollector:
    def __init__(
        self,
        spec: EnvironmentSpec,
        environments: VectorEnvironment,
        actor: Actor,
        length: int,
        noise: PolicyNoise,
        supervision: Supervision,
    ) -> None:
        self._supervision = supervision
        self._spec = spec
        self._environments = environments
        self._actor = actor
        self._shape = (length, environments.count)
        self._noise = noise
        self._state = actor.initial_state(environments.count)
        self._view = environments.reset()

    def collect(self) -> Rollout:
        actions, view, state = self._spec.actions, self._view, self._state
        noise = self._noise.draw(self._shape, state.dtype)
        rollout = self._empty_rollout()
        self._actor.refresh()
        context, acting_seconds = self._spec.context, 0.0
        cuts_episodes = self._spec.config.terminal_on_life_loss or context.has_members
        for time in range(self._shape[0]):
            if self._supervision.is_stopping:  # A rollout of a slow simulator may take minutes.
                raise Interrupted
            for name, values in view.observation.items():
                rollout.observation[name][time] = values
            rollout.mask[time] = view.mask
            rollout.world_state[time] = view.world_state
            if view.snapshot.size:
                rollout.snapshot[time] = view.snapshot
            start = perf_counter()
            policy, _, state = self._actor(view.observation, view.mask, state)
            action = actions.sample(policy, noise[time])
            acting_seconds += perf_counter() - start
            rollout.action.choices[time], rollout.action.numbers[time] = action
            view, outcome, active, finals = self._environments.step(action)
            rollout.outcome[time] = outcome
            rollout.final_world_state[time] = view.world_state
            for column, flags in active.items():
                rollout.active[time, column] = flags
            if time == self._shape[0] - 1 or cuts_episodes:
                for name, values in view.observation.items():
                    rollout.final_observation[name][time] = values
            for column, (final_observation, ending) in finals.items():
                for name, value in final_observation.items():
                    rollout.final_observation[name][time, column] = value
                rollout.endings[time, column] = ending
            if state.size:
                restarts = outcome["terminated"] | outcome["truncated"] | (outcome["steps"] == 0)
                state = np.where(restarts[:, None], 0, state)
        self._view, self._state = view, state
        self._noise.count(rollout.outcome["is_over"])
        if context.has_members:
            final, seen = rollout.final_observation, rollout.observation
            final[CONTEXT] = context.owned(final[CONTEXT], seen[CONTEXT], np)
        return rollout._replace(
            following_observation=view.observation, acting_seconds=acting_seconds
        )

    def state(self) -> dict[str, Any]:
        return self._noise.state()

    def restore(self, state: dict[str, Any]) -> bool:
        self._noise.restore(state)
        return False

    def _empty_rollout(self) -> Rollout:
        spec, shape = self._spec, self._shape
        states = (*shape, self._view.world_state.shape[-1])
        return Rollout(
            observation=spec.blank_observation(*shape),
            final_observation=spec.blank_observation(*shape),
            mask=np.empty((*shape, spec.mask_size), bool),
            action=Action(
                np.empty((*shape, spec.actions.choice_count), np.int32),
                np.empty((*shape, spec.actions.number_count), self._state.dtype),
            ),
            active=np.ones((*shape, spec.actions.component_count), bool),
            outcome=np.empty(shape, outcome_dtype(spec)),
            initial_state=self._state,
            world_state=np.empty(states),
            final_world_state=np.empty(states),
            following_observation={},
            snapshot=np.empty((*shape, spec.snapshot_size), np.uint8),
            endings={},
        )
