"""The collector that produces rollouts from Python environments."""

from typing import Any, Protocol, cast

import numpy as np

from tfrl.environment.backends.base import Backend, SeededBackend
from tfrl.environment.backends.choice import open_backend
from tfrl.environment.control import EnvironmentCall
from tfrl.environment.episodes import EpisodeSource
from tfrl.environment.spec import EnvironmentSpec
from tfrl.environment.stepping.acting import Actor
from tfrl.environment.stepping.exploration import PolicyNoise
from tfrl.environment.stepping.parts import open_acting_loop
from tfrl.environment.stepping.rollout import Rollout
from tfrl.environment.supervisor import Supervisor
from tfrl.spaces.actions import Action
from tfrl.spaces.context import CONTEXT
from tfrl.spaces.observations import stack_observations


class Collector(Protocol):
    """Produces one rollout for each call of `collect`."""

    def collect(self) -> Rollout: ...

    def state(self) -> dict[str, Any]: ...

    def restore(self, state: dict[str, Any]) -> bool:
        """Restores a saved state, and returns whether its running episodes continue."""

    def release(self) -> bool:
        """Closes its environments until the next rollout. Returns whether episodes were lost."""

    def control(self, call: EnvironmentCall) -> list[Any]:
        """Each environment's answer to a hook's call."""


class RolloutSource(Protocol):
    """Environments with a policy that acts in them, in this process or in others."""

    def play(self, noise: np.ndarray) -> Rollout:
        """One rollout with the agent's current weights. noise [T, B, ...]."""

    def release(self) -> bool:
        """As `Collector.release`."""

    def control(self, call: EnvironmentCall) -> list[Any]: ...


class PythonCollector:
    """A `Collector` for Python environments. Its episodes restart on resuming.

    It draws the noise for all of them, so that a rollout does not depend on where they step.
    """

    def __init__(
        self, source: RolloutSource, shape: tuple[int, int], noise: PolicyNoise, dtype: str
    ) -> None:
        self._source, self._shape, self._noise, self._dtype = source, shape, noise, dtype
        self.release, self.control = source.release, source.control

    def collect(self) -> Rollout:
        rollout = self._source.play(self._noise.draw(self._shape, self._dtype))
        self._noise.count(rollout.result["is_over"])
        return rollout

    def state(self) -> dict[str, Any]:
        return self._noise.state()

    def restore(self, state: dict[str, Any]) -> bool:
        self._noise.restore(state)
        return False


class LocalRollouts:
    """A `RolloutSource` that steps a back end from the calling thread."""

    def __init__(
        self,
        spec: EnvironmentSpec,
        backend_name: str,
        indices: range,
        source: EpisodeSource,
        actor: Actor,
        supervisor: Supervisor,
    ) -> None:
        self._spec, self._kind, self._indices = spec, backend_name, indices
        self._source, self._actor, self._supervisor = source, actor, supervisor
        self._backend: Backend | None = None
        self._decisions = 0
        self._open()

    def play(self, noise: np.ndarray) -> Rollout:
        self._open()
        self._decisions += len(noise)
        self._actor.refresh()
        spec, loop, shape = self._spec, self._loop, noise.shape[:2]
        first, initial_state = loop.view, loop.state
        loop.acting_seconds = 0.0
        # A step only keeps what it made. Everything is put in place afterwards, for all at once.
        _, _, actions, steps = zip(*[loop.step(row) for row in noise], strict=True)
        views, results, active_flags, finals, events = zip(*steps, strict=True)
        observations, masks, world_states, snapshots = zip(first, *views, strict=True)

        seen, states = stack_observations(observations), np.array(world_states, np.float64)
        final = {name: values[1:].copy() for name, values in seen.items()}
        active, endings = np.ones((*shape, spec.actions.component_count), bool), {}
        for time, (flags, ended) in enumerate(zip(active_flags, finals, strict=True)):
            for column in flags:
                active[time, column] = flags[column]
            for column in ended:
                last, endings[time, column] = ended[column]
                for name, value in last.items():
                    final[name][time, column] = value
        all_masks = np.array(masks)
        final_mask = all_masks[1:, :, : spec.mask_size if spec.keeps_final_mask else 0].copy()
        for place, ending in endings.items():
            if ending.mask is not None:
                final_mask[place] = ending.mask
        seen = {name: values[:-1] for name, values in seen.items()}
        if spec.context.has_members:
            final[CONTEXT] = spec.context.with_previous_member(final[CONTEXT], seen[CONTEXT], np)
        choices, numbers = zip(*actions, strict=True)
        result = bytearray().join([each.tobytes() for each in results])  # NumPy's way is slower.
        return Rollout(
            observation=seen,
            final_observation=final,
            mask=all_masks[:-1],
            final_mask=final_mask,
            action=Action(np.array(choices, np.int32), np.array(numbers, noise.dtype)),
            active=active,
            result=np.frombuffer(result, results[0].dtype).reshape(shape),
            initial_state=initial_state,
            world_state=states[:-1],
            final_world_state=states[1:],
            following_observation=loop.view.observation,
            snapshot=np.array(snapshots[:-1], np.uint8),
            endings=endings,
            acting_seconds=loop.acting_seconds,
            events={(t, c): x for t, row in enumerate(events) if row for c, x in row.items()},
        )

    def release(self) -> bool:
        backend, self._backend = self._backend, None
        if backend:
            backend.close()
        return backend is not None

    def control(self, call: EnvironmentCall) -> list[Any]:
        self._open()
        answers = cast(SeededBackend, self._backend).control(call)
        self._source = self._source.with_call(call)
        return answers

    def _open(self) -> None:
        if self._backend is not None:
            return
        source, supervisor = self._source.skipping(self._decisions), self._supervisor
        self._backend = open_backend(self._spec, self._kind, self._indices, source, supervisor)
        try:
            self._loop = open_acting_loop(self._spec, self._backend, self._actor, supervisor)
        except BaseException:
            self.release()
            raise
