"""Instances that record a seeded episode of random actions, here or in another process."""

import hashlib
import itertools
import resource
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import psutil

from tfrl.environment.probe import play_randomly
from tfrl.environment.spec import EnvironmentSpec
from tfrl.environment.stepping.parts import open_runner
from tfrl.environment.stepping.runner import StepResult
from tfrl.system.processes.parent import ChildProcess
from tfrl.system.watchdog import SECONDS_TO_START, watched

_BUSY_SECONDS = 0.02
_LONG_ENOUGH = 4
"""In steps. Shorter episodes are played several times over."""


class Recording(NamedTuple):
    """L steps of random play, in float64, as the environment returned them."""

    observation: dict[str, np.ndarray]
    """[L, entries] by head."""
    outcome: np.ndarray
    """[L, 3]: the raw reward, the reward after any wrappers, and whether the episode ended."""

    @property
    def table(self) -> np.ndarray:
        return np.hstack([*self.observation.values(), self.outcome])

    @property
    def fingerprint(self) -> str:
        """A hash of what happened, without the last digits, in which machines may differ."""
        with np.errstate(over="ignore"):
            rounded = self.table.round(12).astype(np.float32) + np.float32(0)  # No negative zero.
        return hashlib.sha256(rounded.tobytes()).hexdigest()[:16]


class Player:
    """An instance that plays the surveyed episode, or other episodes beside that one."""

    def __init__(self, spec: EnvironmentSpec, steps: int, seed: int) -> None:
        self.spec, self.steps = spec, steps
        self.runner = open_runner(spec, spec.config.env_type, seed=seed)
        self.drawn_from: frozenset[str] = frozenset()
        self.reaches_out = True
        """Whether every recording has written to something outside, or often waited for it."""
        self.seconds: list[float] = []
        """How long each step and reset took."""
        self._elsewhere: Iterator[Any] = iter(())

    def record(self, neighbour: Callable[[bool], None] | None = None) -> Recording:
        """Plays an episode, or several short ones.

        neighbour: another player's `move`, which follows each reset and step.
        """
        runner, heads = self.runner, self.spec.observations.heads
        seen: dict[str, list[np.ndarray]] = {head.name: [] for head in heads}
        outcomes, before = [], _writes_and_waits()
        for count, result in enumerate(self._episodes(first=1), 1):
            for head in heads:
                given = runner.raw_head(head)
                given = head.entities.digest(head.convert(given)) if head.entities else given
                seen[head.name].append(np.array(given, np.float64).ravel())
            is_over = bool(result and result.is_over)
            rewards = (result.raw_reward, sum(result.step_rewards)) if result else (0, 0)
            outcomes.append((*rewards, is_over))
            is_enough = runner.step_count >= _LONG_ENOUGH or count > 4 * _LONG_ENOUGH
            is_last = count > self.steps or (is_over and is_enough)
            if runner.generators and (is_over or is_last):
                self.drawn_from |= runner.generators.drawn_from()
            if is_last:
                break
            if neighbour:
                neighbour(count == 1)
        if before is not None and (after := _writes_and_waits()) is not None:
            writes, waits = after - before  # A wait or two may be for another thread.
            self.reaches_out &= bool(writes or waits > max(2, len(outcomes) / 2))
        return Recording({k: np.array(v) for k, v in seen.items()}, np.array(outcomes, float))

    def move(self, starts_over: bool) -> None:
        if starts_over:
            self._elsewhere = self._episodes(first=1000)
            next(self._elsewhere)
        next(self._elsewhere)

    def play_on(self) -> None:
        """Makes many moves without a pause."""
        deadline = time.monotonic() + _BUSY_SECONDS
        while time.monotonic() < deadline:
            next(self._elsewhere)

    def close(self) -> None:
        self.runner.close()

    def _episodes(self, first: int) -> Iterator[StepResult | None]:
        for number in itertools.count(first):
            start = time.perf_counter()
            for result in play_randomly(self.runner, number, self.steps):
                self.seconds.append(time.perf_counter() - start)
                yield result
                start = time.perf_counter()


class RemotePlayer:
    """A `Player` in a process of its own."""

    def __init__(self, spec: EnvironmentSpec, steps: int, seed: int) -> None:
        self._child = ChildProcess(Player, spec, steps, seed)

    def record(self) -> Recording:
        return self._call("record")

    def move(self, starts_over: bool) -> None:
        self._call("move", starts_over)

    def play_on(self) -> None:
        self._call("play_on")

    def close(self) -> None:
        self._child.close()

    @watched(SECONDS_TO_START)
    def _call(self, method: str, *arguments: Any) -> Any:
        return self._child.call(method, *arguments)


def _writes_and_waits() -> np.ndarray | None:
    """How often this process has written, and this thread has waited. None without /proc's io."""
    if not hasattr(process := psutil.Process(), "io_counters"):
        return None
    waits = resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw
    return np.array([process.io_counters().write_count, waits])


def same_columns(first: Recording, second: Recording | None) -> np.ndarray:
    """Bool [columns]: which entries of the observation and the outcome ran the same way."""
    table = first.table
    if second is None or len(second.outcome) != len(table):
        return np.zeros(table.shape[1], bool)
    return np.isclose(table, second.table, rtol=0, atol=0, equal_nan=True).all(0)


def is_same(first: Recording, second: Recording | None) -> bool:
    return bool(same_columns(first, second).all())
