"""Rollouts, and the collector that produces them from a Python back end."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np

from tfrl.environment.acting import ActingLoop, Actor
from tfrl.environment.backends.base import Backend
from tfrl.environment.episodes import Ending
from tfrl.environment.exploration import PolicyNoise
from tfrl.environment.runner import step_result_dtype
from tfrl.environment.spec import EnvironmentSpec
from tfrl.environment.supervisor import Supervisor
from tfrl.experience.batch import Scores
from tfrl.spaces.actions import Action
from tfrl.spaces.context import CONTEXT
from tfrl.spaces.observations import Observation


class Rollout(NamedTuple):
    """T decisions of B environments. Fields mean what they do in `ExperienceBatch`."""

    observation: Observation
    final_observation: Observation
    mask: np.ndarray
    action: Action
    active: np.ndarray
    result: np.ndarray
    """[T, B], of `step_result_dtype`."""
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
    """Set by the graph back end, which saves a call by scoring its own rollout."""


class Collector(Protocol):
    """Produces one rollout for each call of `collect`."""

    def collect(self) -> Rollout: ...

    def state(self) -> dict[str, Any]: ...

    def restore(self, state: dict[str, Any]) -> bool:
        """Restores a saved state, and returns whether its running episodes continue."""

    def release(self) -> bool:
        """Closes its environments until the next rollout. Returns whether episodes were lost."""


class PythonCollector:
    """A `Collector` for a Python back end. Its episodes restart on resuming."""

    def __init__(
        self,
        spec: EnvironmentSpec,
        open_backend: Callable[[int], Backend],
        actor: Actor,
        length: int,
        noise: PolicyNoise,
        supervisor: Supervisor,
    ) -> None:
        """open_backend: takes how many episodes of each environment to skip."""
        self._spec, self._open_backend, self._actor = spec, open_backend, actor
        self._noise, self._supervisor = noise, supervisor
        self._backend: Backend | None = None
        self._decisions = 0
        self._shape = (length, self._open())

    def collect(self) -> Rollout:
        if self._backend is None:
            self._open()
        self._decisions += self._shape[0]
        loop, view, context = self._loop, self._loop.view, self._spec.context
        noise = self._noise.draw(self._shape, loop.state.dtype)
        rollout = self._empty_rollout()
        self._actor.refresh()
        loop.acting_seconds = 0.0
        cuts_episodes = self._spec.config.terminal_on_life_loss or context.has_members
        for time in range(self._shape[0]):
            for name, values in view.observation.items():
                rollout.observation[name][time] = values
            rollout.mask[time] = view.mask
            rollout.world_state[time] = view.world_state
            if view.snapshot.size:
                rollout.snapshot[time] = view.snapshot

            _, _, action, (view, result, active, finals) = loop.step(noise[time])

            rollout.action.choices[time], rollout.action.numbers[time] = action
            rollout.result[time] = result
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
        self._noise.count(rollout.result["is_over"])
        if context.has_members:
            final, seen = rollout.final_observation, rollout.observation
            final[CONTEXT] = context.with_previous_member(final[CONTEXT], seen[CONTEXT], np)
        return rollout._replace(
            following_observation=view.observation, acting_seconds=loop.acting_seconds
        )

    def state(self) -> dict[str, Any]:
        return self._noise.state()

    def restore(self, state: dict[str, Any]) -> bool:
        self._noise.restore(state)
        return False

    def release(self) -> bool:
        backend, self._backend = self._backend, None
        if backend:
            backend.close()
        return backend is not None

    def _open(self) -> int:
        """Opens and resets the environments, and returns their number."""
        self._backend = backend = self._open_backend(self._decisions)
        try:
            self._loop = ActingLoop(self._spec.actions, backend, self._actor, self._supervisor)
        except BaseException:
            self.release()
            raise
        return backend.count

    def _empty_rollout(self) -> Rollout:
        spec, shape = self._spec, self._shape
        states = (*shape, self._loop.view.world_state.shape[-1])
        return Rollout(
            observation=spec.blank_observation(*shape),
            final_observation=spec.blank_observation(*shape),
            mask=np.empty((*shape, spec.mask_size), bool),
            action=Action(
                np.empty((*shape, spec.actions.choice_count), np.int32),
                np.empty((*shape, spec.actions.number_count), self._loop.state.dtype),
            ),
            active=np.ones((*shape, spec.actions.component_count), bool),
            result=np.empty(shape, step_result_dtype(spec)),
            initial_state=self._loop.state,
            world_state=np.empty(states),
            final_world_state=np.empty(states),
            following_observation={},
            snapshot=np.empty((*shape, spec.snapshot_size), np.uint8),
            endings={},
        )
