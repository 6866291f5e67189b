"""A quicker in-process back end, for environments whose decisions are single, plain steps.

Most steps give an observation and a reward, and nothing else happens. Those are written straight
into the batch. Any other step goes to `EnvRunner`, so the results are the same.
"""

from typing import Any

import numpy as np

from tfrl.environment.backends.base import Finals, OrdinaryResults, VectorStep, View
from tfrl.environment.backends.in_process import InProcessBackend
from tfrl.environment.episodes import EpisodeSource
from tfrl.environment.spec import EnvironmentSpec
from tfrl.environment.stepping.runner import KEYS_OF_NOTE, EnvRunner, StepResult
from tfrl.spaces.actions import Action
from tfrl.spaces.observations import MASK_KEY, Observation
from tfrl.system.watchdog import watched

_REWARD_TYPES = frozenset((float, int, np.float64, np.float32, np.int64))


def is_plain(spec: EnvironmentSpec) -> bool:
    has_extras = spec.context.size or spec.component_count or spec.snapshot_size
    return spec.config.repeats == (1,) and spec.config.frame_stack == 1 and not has_extras


class PlainRunner(EnvRunner):
    """An `EnvRunner` with a short way through ordinary steps."""

    def attach(self, row: Observation) -> None:
        """row: its place in each head of the batch."""
        self._row, self._first_row = row, next(iter(row.values()))
        head, *others = self.spec.observations.heads
        is_array = not others and not head.path
        self._shape = head.frame_shape if is_array else None
        self._dtypes = {head.dtype, np.dtype(float) if head.dtype.kind == "f" else head.dtype}
        self._keys = (
            KEYS_OF_NOTE | {"active_actions"} | ({MASK_KEY} if self.expects_no_mask else set())
        )
        self._has_mask = self.spec.mask_source is not None
        self._last_plain_step = 0.0

    def begin(self, step_cap: float) -> None:
        """Call it after each reset."""
        self._last_plain_step = 0 if self.capture or self._counts_lives else step_cap - 1

    @watched()
    def plain_step(self, action: Any) -> float | StepResult:
        """The reward of an ordinary step, whose observation is then in the batch. Any other step
        gives its full result.
        """
        if self.step_count >= self._last_plain_step:
            return self.step(action)
        self.step_count += 1
        try:
            given = self._step(action)
            if len(given) == 5:
                observation, reward, terminated, truncated, info = given
                is_quiet = type(info) is dict and (not info or self._keys.isdisjoint(info))
                if is_quiet and not (terminated or truncated) and type(reward) in _REWARD_TYPES:
                    if (
                        type(observation) is np.ndarray
                        and observation.shape == self._shape
                        and observation.dtype in self._dtypes
                    ):
                        self._first_row[...] = observation
                    else:
                        self.write(self.spec.observations.read(observation))
                    if info:
                        self._info_sums.add(info)
                    if self._has_mask:
                        self.raw_observation, self.info = observation, info
                        self.read_mask()
                    space = self._space
                    if space.owner.action_space is not space.seen or self.step_count % 16 == 2:
                        space.check()
                    return float(reward)
        except (Exception, SystemExit) as error:
            self._fail_step(error)
        self.step_count -= 1
        return self.step(action, given)

    def write(self, observation: Observation) -> None:
        for name, row in self._row.items():
            row[...] = observation[name]


class PlainBackend(InProcessBackend):
    runner_type = PlainRunner
    _runners: list[PlainRunner]  # type: ignore[assignment]

    def __init__(self, spec: EnvironmentSpec, indices: range, source: EpisodeSource) -> None:
        super().__init__(spec, indices, source)
        self._batch = spec.observations.zeros(self.count)
        self._ordinary = OrdinaryResults(spec, self.count)
        for column, runner in enumerate(self._runners):
            runner.attach({name: values[column, ...] for name, values in self._batch.items()})

    def step(self, action: Action) -> VectorStep:
        actions = self._spec.actions.decode(action)
        rewards: list[Any] = [
            runner.plain_step(decoded) if is_playing else None
            for runner, decoded, is_playing in zip(
                self._runners, actions, self._is_playing, strict=True
            )
        ]
        others = {column: each for column, each in enumerate(rewards) if type(each) is not float}
        for column in others:
            rewards[column] = 0.0
        results = self._ordinary(rewards)
        active: dict[int, np.ndarray] = {}
        finals: Finals = {}
        for column, result in others.items():
            results[column] = result[: self._field_count] if result else self._no_step
            if result:
                self._runners[column].write(self._runners[column].observation)
                self._after_step(column, result, active, finals)
        return VectorStep(self._view(), results, active, finals)

    def _start_episode(self, column: int) -> None:
        super()._start_episode(column)
        if self._is_playing[column]:
            runner = self._runners[column]
            runner.begin(self.source.step_cap)
            runner.write(runner.observation)

    def _view(self) -> View:
        mask = empty = self._empty
        if self._spec.mask_source:
            mask = np.array([each.mask for each in self._runners])
        return View({name: each.copy() for name, each in self._batch.items()}, mask, empty, empty)
