"""Composite batches: one environment's consecutive steps, joined across batches for replay."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from optree import tree_map

from tfrl.experience.batch import ExperienceBatch, ValueEstimates, concatenate, reached_observations
from tfrl.experience.replay.priorities import measured_size
from tfrl.spaces.actions import Action
from tfrl.spaces.observations import Observation


class StoredSteps(NamedTuple):
    """Decisions as the store keeps them, [L, ...]. Shared fields are as in `ExperienceBatch`."""

    observation: Observation
    mask: Any
    action: Action
    active: Any
    steps: Any
    terminated: Any
    truncated: Any
    reward: Any
    """The extrinsic reward. Novelty fades, so the intrinsic one is recomputed at each draw."""
    log_prob: Any
    value: Any
    target: Any
    """Both as in `ValueEstimates`."""
    state: Any
    """[L, S], before each decision."""
    is_good: Any
    """Bool [L, 1]: a good step follows soon. Zero-width without --replay_only_good_steps."""
    snapshot: Any
    """Uint8 [L, bytes]: the environment's state before each decision."""
    components: Any = ()
    """[L, C]: a reward vector's components, for an off-policy algorithm. Otherwise empty."""
    final_mask: Any = ()
    is_first_visit: Any = ()
    """Bool [L, 1]: an episodic intrinsic reward is paid. Empty without one."""


class CompositeBatch(NamedTuple):
    """Consecutive steps of one episode: the unit that the replay store adds and evicts."""

    steps: StoredSteps
    beyond: Observation
    """[1, ...]: the true next observation. Non-episodic returns add the one after any reset."""
    priority: np.ndarray
    """[L], as in `ValueEstimates`."""
    episode: int
    """Shared by the composite batches of one episode, and by no others of the run."""

    @property
    def length(self) -> int:
        return len(self.priority)

    @property
    def ends_episode(self) -> bool:
        return bool(self.steps.terminated[-1] or self.steps.truncated[-1])


class WaitingRows(NamedTuple):
    """One environment's steps that do not yet make a composite batch."""

    steps: StoredSteps
    next_observation: Observation
    priority: np.ndarray


class CompositeRules(NamedTuple):
    """Where composite batches are cut, and what they hold."""

    max_length: int
    uses_episode_return: bool
    """If true, each is a whole episode, however long."""
    good_step_reach: int | None
    """None unless only the steps that lead up to a flagged one are replayed."""
    needs_reset_observation: bool
    keeps_components: bool
    priority_source: str


class Composer:
    """Cuts each environment's steps into composite batches, at episode ends or a maximum length."""

    def __init__(
        self, rules: CompositeRules, indices: range, environment_count: int, first_episode: int
    ) -> None:
        """indices: its environments' numbers. first_episode: above all earlier episode numbers."""
        self._rules = rules
        self._max_length = np.inf if rules.uses_episode_return else rules.max_length
        self._reach = rules.good_step_reach or 0
        self._flag_count = 0 if rules.good_step_reach is None else 1
        self.reward_scale = 1.0
        """The divisor of rewards, for the priorities of whole episodes' returns."""
        self._stride = environment_count
        self._episodes = [first_episode * self._stride + index for index in indices]
        self._waiting: list[WaitingRows | None] = [None] * len(indices)

    @property
    def waiting_steps(self) -> int:
        return sum(int(rows.steps.steps.sum()) for rows in self._waiting if rows)

    def add(
        self,
        batch: ExperienceBatch,
        estimates: ValueEstimates,
        state: np.ndarray,
        is_flagged: np.ndarray,
        snapshot: np.ndarray,
        components: np.ndarray,
        is_first_visit: Any = (),
    ) -> list[CompositeBatch]:
        """Adds a rollout, [T, B, ...], and returns the completed composites, by environment."""
        trajectory = batch.trajectory
        steps = StoredSteps(
            trajectory.observation,
            trajectory.mask,
            trajectory.action,
            trajectory.active,
            trajectory.steps,
            trajectory.terminated,
            trajectory.truncated,
            batch.reward[..., 0],
            batch.log_prob,
            estimates.value,
            estimates.target,
            state,
            is_flagged[..., None][..., : self._flag_count],
            snapshot,
            components if self._rules.keeps_components and components.size else (),
            trajectory.final_mask,
            is_first_visit,
        )
        rows = WaitingRows(steps, reached_observations(trajectory), estimates.priority)
        composites: list[CompositeBatch] = []
        is_restarted = trajectory.truncated & (trajectory.steps == 0)
        for column in range(len(self._waiting)):
            live = np.flatnonzero(trajectory.steps[:, column])
            restarts = np.searchsorted(live, np.flatnonzero(is_restarted[:, column]))
            for index, times in enumerate(np.split(live, restarts) if len(restarts) else [live]):
                if index:
                    self._interrupt_episode(column)
                waiting, new = self._waiting[column], _select(rows, (times, column))
                composites += self._cut(column, concatenate([waiting, new], 0) if waiting else new)
        return composites

    def state(self) -> dict[str, Any]:
        return {"episodes": self._episodes, "waiting": self._waiting}

    def restore(self, state: dict[str, Any], episodes_go_on: bool) -> None:
        self._episodes, self._waiting = state["episodes"], state["waiting"]
        if not episodes_go_on:
            self.interrupt_episodes()

    def interrupt_episodes(self) -> None:
        for column in range(len(self._waiting)):
            self._interrupt_episode(column)

    def _interrupt_episode(self, column: int) -> None:
        """Truncates an interrupted episode, or drops it if its whole return is needed."""
        if (waiting := self._waiting[column]) and not self._rules.uses_episode_return:
            waiting.steps.truncated[-1] = ~waiting.steps.terminated[-1]
        else:
            self._waiting[column] = None
            self._episodes[column] += self._stride

    def _cut(self, column: int, rows: WaitingRows) -> Iterator[CompositeBatch]:
        count, start = len(rows.priority), 0
        ends = (np.flatnonzero(rows.steps.terminated | rows.steps.truncated) + 1).tolist()
        while start < count:
            end = ends[0] if ends else np.inf
            stop = min(start + self._max_length, end)
            if stop == end:
                needed = stop + int(self._rules.needs_reset_observation)
            else:
                needed = min(stop + self._reach, end)
            if needed > count:
                break
            yield self._composite(column, rows, slice(start, int(stop)), int(min(end, count)))
            start = int(stop)
            if stop == end:
                ends.pop(0)
                self._episodes[column] += self._stride
        self._waiting[column] = _select(rows, slice(start, None)) if start < count else None

    def _composite(self, column: int, rows: WaitingRows, part: slice, known: int) -> CompositeBatch:
        """The composite of `rows[part]`. known: rows below this index are of the same episode."""
        steps, following, priority = _select(rows, part)
        beyond = _select(following, slice(-1, None))
        if self._rules.needs_reset_observation:
            restart = _select(rows.steps.observation, slice(part.stop, part.stop + 1))
            has_ended = steps.terminated[-1] or steps.truncated[-1]
            beyond = concatenate([beyond, restart if has_ended else beyond], 0)
        if self._flag_count:
            before = np.append(0, rows.steps.is_good[part.start : known].cumsum())
            times = np.arange(len(priority))
            horizon = np.minimum(times + self._reach + 1, len(before) - 1)
            steps = steps._replace(is_good=(before[horizon] > before[times])[:, None])
        if self._rules.uses_episode_return:
            whole = np.full_like(steps.reward, steps.reward.sum())
            steps = steps._replace(reward=whole, target=whole)
            sizes = whole / self.reward_scale, (whole - steps.value) / self.reward_scale
            priority = measured_size(self._rules.priority_source, *sizes, priority)
        return CompositeBatch(steps, beyond, priority, self._episodes[column])


def _select(nest: Any, index: Any) -> Any:
    return tree_map(lambda values: values[index], nest)
