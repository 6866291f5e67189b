"""Records the steps of running episodes, since the best one is known only at its end."""

from operator import itemgetter

import numpy as np
from optree import tree_map

from tfrl.environment.episodes import TRACE_BYTES, Ending, EpisodeTrace, Steps, traced_steps_limit
from tfrl.environment.spec import EnvironmentSpec
from tfrl.environment.stepping.rollout import Rollout
from tfrl.experience.batch import concatenate


class PendingTrace:
    """An episode's trace as slices of rollouts. Few are shown, so they are joined on demand."""

    ending: Ending

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._pieces: list[tuple[Steps, tuple[slice, int]]] = []
        self._length = 0
        self._is_cut = False
        self._late: dict[int, float] = {}

    def extend(self, steps: Steps, column: int, start: int, stop: int) -> None:
        if self._is_cut or start == stop:
            return
        room = self._limit - self._length
        self._pieces.append((steps, (slice(start, min(stop, start + room)), column)))
        self._length += stop - start
        if self._length > self._limit:
            # Copying releases the rollouts, which an endless episode would hold for ever.
            self._is_cut = True
            self._pieces = [(tree_map(lambda x: x[:, None], self._joined()), (slice(None), 0))]

    def pay_earlier(self, age: int, intrinsic_reward: float) -> None:
        if not self._is_cut and age <= self._length:
            self._late[self._length - age] = intrinsic_reward

    def end_at(self, rollout: Rollout, time: int, column: int) -> None:
        self.ending = rollout.endings[time, column]
        self._final = rollout.final_observation, rollout.final_world_state
        self._last_row = time, column

    @property
    def can_be_shown(self) -> bool:
        """Whether it can be drawn, which needs its seed or its states."""
        return self.ending.start is not None or self._pieces[0][0].world_state.shape[-1] > 0

    def build(self) -> EpisodeTrace:
        observation = state = None
        if not self._is_cut:
            observation, state = tree_map(lambda x: np.array(x[self._last_row]), self._final)
        ending, steps = self.ending, self._joined()
        for step, reward in self._late.items():
            steps.intrinsic[step, 0] = reward
        return EpisodeTrace(
            steps, observation, state, ending.start, ending.captured, moves=ending.moves
        )

    def _joined(self) -> Steps:
        parts = [tree_map(itemgetter(rows), steps) for steps, rows in self._pieces]
        return concatenate(parts, axis=0)


class Tracer:
    """Traces as many environments as fit in `TRACE_BYTES`: all, unless observations are large."""

    def __init__(self, spec: EnvironmentSpec, count: int) -> None:
        step_bytes = spec.observations.bytes_per_step
        self._limit = traced_steps_limit(step_bytes)
        longest = min(self._limit, spec.step_limit or self._limit)
        self._traced_count = max(1, min(count, TRACE_BYTES // (longest * step_bytes)))
        self.drop_running()

    def drop_running(self) -> None:
        self._running = [PendingTrace(self._limit) for _ in range(self._traced_count)]
        self._skipped: set[int] = set()

    def skip_running(self, columns: np.ndarray) -> None:
        """Skips these columns' running episodes, which began before a resume."""
        self._skipped = set(columns.tolist())

    def pay_earlier(self, column: int, age: int, intrinsic_reward: float) -> None:
        """Gives a reward to the running episode's decision of `age` steps ago."""
        if column < self._traced_count:
            self._running[column].pay_earlier(age, intrinsic_reward)

    def record(self, rollout: Rollout, steps: Steps) -> dict[tuple[int, int], PendingTrace]:
        """Adds a rollout, and returns the traces of the episodes that end, by time and column."""
        length, width = rollout.result.shape
        if self._traced_count < width:
            steps = tree_map(lambda values: values[:, : self._traced_count].copy(), steps)
        is_reset_only = rollout.result["steps"] == 0
        starts = is_reset_only[0, : self._traced_count].astype(int).tolist()
        finished = {}
        for time, column in rollout.endings:
            if column < self._traced_count:
                trace = self._running[column]
                if column not in self._skipped:
                    finished[time, column] = trace
                self._skipped.discard(column)
                trace.extend(steps, column, starts[column], time + 1)
                trace.end_at(rollout, time, column)
                self._running[column] = PendingTrace(self._limit)
                starts[column] = (
                    time + 1 + int(time + 1 < length and is_reset_only[time + 1, column])
                )
        for column, start in enumerate(starts):
            self._running[column].extend(steps, column, start, length)
        return finished
