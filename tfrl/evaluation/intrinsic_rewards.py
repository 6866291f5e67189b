"""Computes the intrinsic rewards of an evaluation episode in batches of steps."""

from collections.abc import Callable

import numpy as np

from tfrl.environment.spec import EnvironmentSpec
from tfrl.environment.stepping.visits import Visits
from tfrl.spaces.observations import Observation, stack_observations

Measure = Callable[[Observation, Observation], np.ndarray]
"""The rewards [N] for N decisions, from the observations before and after them."""

_MAX_STEPS, _MAX_BYTES = 128, 1 << 19


class IntrinsicRewards:
    """Pads every batch to one width, so it compiles once and results do not depend on threads."""

    def __init__(self, spec: EnvironmentSpec, measure: Measure, visits: Visits | None) -> None:
        self._measure, self._visits = measure, visits
        self._width = min(_MAX_STEPS, 1 + _MAX_BYTES // spec.observations.bytes_per_step)
        self._waiting: list[tuple[Observation, Observation]] = []
        self._rewards: list[float] = []

    def add(self, seen: Observation, reached: Observation) -> None:
        self._waiting.append((seen, reached))
        if len(self._waiting) == self._width:
            self.rewards()

    def rewards(self) -> list[float]:
        if count := len(self._waiting):
            padded = self._waiting + self._waiting[:1] * (self._width - count)
            sides = [stack_observations(each) for each in zip(*padded, strict=True)]
            rewards = self._measure(*sides)[:count]
            if self._visits:
                before, after = ({k: v[:count, None] for k, v in each.items()} for each in sides)
                is_live = np.ones((count, 1), bool)
                rewards = rewards * self._visits.mark_first(before, after, is_live, ~is_live)[:, 0]
            self._rewards += rewards.tolist()
            self._waiting = []
        return self._rewards
