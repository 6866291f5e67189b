"""Steps environments one after another, and resets each as soon as it ends."""

from typing import Any

import numpy as np

from tfrl.environment.backends.base import (
    Finals,
    OrdinaryResults,
    VectorStep,
    View,
    step_result_dtype,
)
from tfrl.environment.control import EnvironmentCall, apply_call
from tfrl.environment.episodes import Ending, EpisodeSource
from tfrl.environment.spec import EnvironmentSpec
from tfrl.environment.stepping.plain import PlainRunner
from tfrl.environment.stepping.runner import EnvRunner, StepResult
from tfrl.spaces.actions import Action
from tfrl.spaces.observations import stack_observations
from tfrl.system.errors import CannotOpen


class InProcessBackend:
    """A `SeededBackend` whose environments run in the calling thread."""

    def __init__(
        self, spec: EnvironmentSpec, indices: range, source: EpisodeSource, kind: type[EnvRunner]
    ) -> None:
        self.count, self.source = len(indices), source
        self._spec, self._indices, self._kind = spec, indices, kind
        self._decode = (
            self._decode_turns if spec.lineup.has_several_policies else spec.actions.decode
        )
        self._batch = spec.observations.zeros(self.count) if kind is PlainRunner else {}
        """The observations that plain runners write, each into its own row."""
        self._rows = [{k: v[i, ...] for k, v in self._batch.items()} for i in range(self.count)]
        self._ordinary = OrdinaryResults(spec, self.count)
        self._dtype = step_result_dtype(spec)
        self._no_step = np.zeros((), self._dtype).item()
        self._empty = np.empty((self.count, 0), bool)
        self._episode_counts = [0] * self.count
        self._is_playing = [False] * self.count
        self.runners: list[EnvRunner] = []
        self.given: list[Any] | None = None
        """Actions as the environments take them, which a rule has chosen in the policy's place."""
        try:
            for index in indices:
                self._add_runner(index)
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
        outcomes: list[Any] = [
            runner.quick_step(decoded) if is_playing else None
            for runner, decoded, is_playing in zip(
                self.runners, self.given or self._decode(action), self._is_playing, strict=True
            )
        ]
        others = {column: each for column, each in enumerate(outcomes) if type(each) is not float}
        results, active, events = self._records(outcomes, others), {}, {}
        finals: Finals = {}
        for column, result in others.items():
            if result is None:
                continue
            runner = self.runners[column]
            if runner.active is not None:
                active[column] = runner.active
            if runner.events:
                events[column] = runner.events
            if result.is_over or runner.step_count >= self.source.step_cap:
                finals[column] = runner.observation, self._ending(runner, result)
                self._start_episode(column)
        return VectorStep(self._view(), results, active, finals, events)

    def control(self, call: EnvironmentCall) -> list[Any]:
        return [apply_call(runner.env, call) for runner in self.runners]

    def call_for_dict(self, hook: str, *arguments: Any) -> dict[Any, Any]:
        return dict(self.runners[0].call_for_dict(hook, *arguments))

    def close(self) -> None:
        for runner in self.runners:
            runner.close()

    def _records(self, outcomes: list[Any], others: dict[int, Any]) -> np.ndarray:
        """others: the outcomes that are not a reward alone. An idle environment's is None."""
        idle, size = self._no_step, len(self._no_step)
        if len(others) == self.count:
            return np.array([each[:size] if each else idle for each in outcomes], self._dtype)
        for column in others:
            outcomes[column] = 0.0
        records = self._ordinary(outcomes)
        for column, each in others.items():
            records[column] = each[:size] if each else idle
        return records

    def _decode_turns(self, action: Action) -> list[Any]:
        return self._spec.lineup.decode(action, [each.agent for each in self.runners])

    def _ending(self, runner: EnvRunner, result: StepResult) -> Ending:
        ending = runner.ending()
        if self.source.is_evaluation:
            ending = ending._replace(test_result=runner.call_hook("get_test_result"))
        if self._spec.keeps_final_mask and not result.terminated:
            ending = ending._replace(mask=runner.final_mask())
        return ending

    def _add_runner(self, index: int) -> None:
        first = self.source.episode(index, 0)
        seed = first.start.seed if first else 0
        try:
            runner = self._kind(
                self._spec, f"Environment {index}", self.source.renders(index), seed=seed
            )
        except CannotOpen as error:
            if not index:
                raise
            raise CannotOpen(
                f"{error} If it allows only so many instances, lower --environment_count."
            ) from error.__cause__
        self.runners.append(runner)
        # A hook's calls are repeated. They first came after a reset, and so may need one.
        if self.source.calls and first:
            runner.reset(first.start)
            for call in self.source.calls:
                apply_call(runner.env, call)

    def _start_episode(self, column: int) -> None:
        episode = self.source.episode(self._indices[column], self._episode_counts[column])
        self._episode_counts[column] += 1
        self._is_playing[column] = episode is not None
        if episode:
            runner = self.runners[column]
            runner.name = episode.name
            runner.reset(episode.start, episode.max_frames)
            if isinstance(runner, PlainRunner):
                runner.attach(self._rows[column], self.source.step_cap)

    def _view(self) -> View:
        runners = self.runners
        mask = np.array([each.mask for each in runners]) if self._spec.mask_size else self._empty
        snapshot = self._empty
        if self._spec.snapshot_size:
            snapshot = np.array([each.snapshot() for each in runners])
        written = {name: each.copy() for name, each in self._batch.items()}
        observation = written or stack_observations([each.observation for each in runners])
        return View(observation, mask, self._empty, snapshot)
