"""Steps environments one after another, and resets each as soon as it ends."""

from typing import Any

import numpy as np

from tfrl.environment.backends.base import Finals, VectorStep, View, step_result_dtype
from tfrl.environment.control import EnvironmentCall, apply_call
from tfrl.environment.episodes import EpisodeSource
from tfrl.environment.spec import EnvironmentSpec
from tfrl.environment.stepping.runner import EnvRunner, StepResult
from tfrl.spaces.actions import Action
from tfrl.spaces.observations import stack_observations
from tfrl.system.errors import CannotOpen


class InProcessBackend:
    """A `SeededBackend` whose environments run in the calling thread."""

    runner_type = EnvRunner

    def __init__(self, spec: EnvironmentSpec, indices: range, source: EpisodeSource) -> None:
        self.count, self.source = len(indices), source
        self._spec, self._indices = spec, indices
        self._result_dtype = step_result_dtype(spec)
        self._field_count = len(self._result_dtype.names or ())
        self._no_step = np.zeros((), self._result_dtype).item()
        self._empty = np.empty((self.count, 0), bool)
        self._episode_counts = [0] * self.count
        self._is_playing = [False] * self.count
        self._runners: list[EnvRunner] = []
        try:
            for index in indices:
                self._runners.append(self._open(index))
                self._catch_up(self._runners[-1], index)
        except BaseException:
            self.close()
            raise

    def reset(self, skipped: list[int] | None = None, source: EpisodeSource | None = None) -> View:
        """Starts an episode in each environment. skipped: episodes to skip, after a restart."""
        self.source = source or self.source
        self._episode_counts = list(skipped or [0] * self.count)
        for column in range(self.count):
            self._start_episode(column)
        return self._view()

    def step(self, action: Action) -> VectorStep:
        results = []
        active: dict[int, np.ndarray] = {}
        finals: Finals = {}
        for column, decoded in enumerate(self._decode(action)):
            if not self._is_playing[column]:
                results.append(self._no_step)
                continue
            result = self._runners[column].step(decoded)
            results.append(result[: self._field_count])
            self._after_step(column, result, active, finals)
        return VectorStep(self._view(), np.array(results, self._result_dtype), active, finals)

    def control(self, call: EnvironmentCall) -> list[Any]:
        return [apply_call(runner.env, call) for runner in self._runners]

    def call_for_dict(self, hook: str, *arguments: Any) -> dict[Any, Any]:
        return dict(self._runners[0].call_for_dict(hook, *arguments))

    def close(self) -> None:
        for runner in self._runners:
            runner.close()

    def _decode(self, action: Action) -> list[Any]:
        return self._spec.actions.decode(action)

    def _after_step(
        self, column: int, result: StepResult, active: dict[int, np.ndarray], finals: Finals
    ) -> None:
        """Notes the step's active actions and any ending, and starts the next episode."""
        runner = self._runners[column]
        if runner.active is not None:
            active[column] = runner.active
        if result.is_over or runner.step_count >= self.source.step_cap:
            ending = runner.ending()
            if self.source.is_evaluation:
                ending = ending._replace(test_result=runner.call_hook("get_test_result"))
            if self._spec.keeps_final_mask and not result.terminated:
                ending = ending._replace(mask=runner.final_mask())
            finals[column] = runner.observation, ending
            self._start_episode(column)

    def _open(self, index: int) -> EnvRunner:
        first = self.source.episode(index, 0)
        seed = first.start.seed if first else 0
        try:
            return self.runner_type(
                self._spec, f"Environment {index}", self.source.renders(index), seed=seed
            )
        except CannotOpen as error:
            if not index:
                raise
            raise CannotOpen(
                f"{error} If it allows only so many instances, lower --environment_count."
            ) from error.__cause__

    def _catch_up(self, runner: EnvRunner, index: int) -> None:
        """Repeats a hook's calls. They first came after a reset, and so may need one."""
        if self.source.calls and (first := self.source.episode(index, 0)):
            runner.reset(first.start)
            for call in self.source.calls:
                apply_call(runner.env, call)

    def _start_episode(self, column: int) -> None:
        episode = self.source.episode(self._indices[column], self._episode_counts[column])
        self._episode_counts[column] += 1
        self._is_playing[column] = episode is not None
        if episode:
            self._runners[column].name = episode.name
            self._runners[column].reset(episode.start, episode.max_frames)

    def _view(self) -> View:
        runners = self._runners
        mask = np.array([each.mask for each in runners]) if self._spec.mask_size else self._empty
        snapshot = self._empty
        if self._spec.snapshot_size:
            snapshot = np.array([each.snapshot() for each in runners])
        observation = stack_observations([each.observation for each in runners])
        return View(observation, mask, self._empty, snapshot)
