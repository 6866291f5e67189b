"""A quicker runner, for environments whose decisions are single, plain steps.

Most steps give an observation and a reward, and nothing else happens. Those are written straight
into the batch. Any other step goes to `EnvRunner`, so the results are the same.
"""

from typing import Any

import numpy as np

from tfrl.environment.spec import EnvironmentSpec
from tfrl.environment.stepping.runner import KEYS_OF_NOTE, EnvRunner, StepResult
from tfrl.spaces.observations import MASK_KEY, Observation
from tfrl.system.watchdog import watched

_REWARD_TYPES = frozenset((float, int, np.float64, np.float32, np.int64))


def is_plain(spec: EnvironmentSpec) -> bool:
    has_extras = spec.context.size or spec.component_count or spec.snapshot_size
    return spec.config.repeats == (1,) and spec.config.frame_stack == 1 and not has_extras


class PlainRunner(EnvRunner):
    """An `EnvRunner` with a short way through ordinary steps."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        head, *others = self.spec.observations.heads
        is_array = not others and not head.path
        self._shape = head.frame_shape if is_array else None
        self._dtypes = {head.dtype, np.dtype(float) if head.dtype.kind == "f" else head.dtype}
        self._keys = (
            KEYS_OF_NOTE | {"active_actions"} | ({MASK_KEY} if self.expects_no_mask else set())
        )
        self._has_mask = self.spec.mask_size > 0

    def attach(self, row: Observation, step_cap: float) -> None:
        """Call it after each reset. row: its place in each head of the batch."""
        self._row, self._first_row = row, next(iter(row.values()))
        self._last_plain_step = 0 if self.capture or self._counts_lives else step_cap - 1
        self._write(self.observation)

    @watched()
    def quick_step(self, action: Any) -> float | StepResult:
        """Also writes the observation into the batch."""
        if self.step_count >= self._last_plain_step:
            return self._full_step(action, None)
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
                        self._write(self.spec.observations.read(observation))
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
        return self._full_step(action, given)

    def _full_step(self, action: Any, given: Any) -> StepResult:
        result = self.step(action, given)
        self._write(self.observation)
        return result

    def _write(self, observation: Observation) -> None:
        for name, row in self._row.items():
            row[...] = observation[name]
