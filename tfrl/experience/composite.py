"""Composite batches: one agent's consecutive decisions, joined across batches for replay."""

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
    """One agent's steps that do not yet make a composite batch."""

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
    """Cuts each agent's steps into composite batches, at episode ends or a maximum length."""

    def __init__(
        self,
        rules: CompositeRules,
        indices: range,
        environment_count: int,
        first_episode: int,
        agent_count: int = 1,
    ) -> None:
        """indices: its environments' numbers. first_episode: above all earlier episode numbers."""
        self._rules = rules
        self._max_length = np.inf if rules.uses_episode_return else rules.max_length
        self._reach = rules.good_step_reach or 0
        self._flag_count = 0 if rules.good_step_reach is None else 1
        self.reward_scale = 1.0
        """The divisor of rewards, for the priorities of whole episodes' returns."""
        self._agent_count, self._stride = agent_count, environment_count * agent_count
        streams = [index * agent_count + agent for index in indices for agent in range(agent_count)]
        self._episodes = [first_episode * self._stride + each for each in streams]
        self._waiting: list[list[WaitingRows]] = [[] for _ in streams]
        """For each agent of each environment: its stream's pieces, joined only to be cut."""

    @property
    def waiting_steps(self) -> int:
        return sum(int(rows.steps.steps.sum()) for pieces in self._waiting for rows in pieces)

    def add(
        self,
        batch: ExperienceBatch,
        estimates: ValueEstimates,
        state: np.ndarray,
        is_flagged: np.ndarray,
        snapshot: np.ndarray,
        components: np.ndarray,
        is_first_visit: Any = (),
        agents: np.ndarray | None = None,
    ) -> list[CompositeBatch]:
        """Adds a rollout, [T, B, ...], and returns the completed composites, by environment.

        agents: whose decision each row is, if there are several.
        """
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
        is_live, has_restarts = trajectory.steps > 0, is_restarted.any()
        for stream in range(len(self._waiting)):
            column, agent = divmod(stream, self._agent_count)
            is_own = True if agents is None else agents[:, column] == agent
            parts = [np.flatnonzero(is_live[:, column] & is_own)]
            if has_restarts:
                restarts = np.flatnonzero(is_restarted[:, column] & is_own)
                parts = np.split(parts[0], np.searchsorted(parts[0], restarts))
            for index, times in enumerate(parts):
                if index:
                    self._interrupt_episode(stream)
                if len(times):
                    self._waiting[stream].append(_select(rows, (times, column)))
                if self._may_be_cut(self._waiting[stream]):
                    composites += self._cut(stream, _joined(self._waiting[stream]))
        return composites

    def state(self) -> dict[str, Any]:
        waiting = [_joined(each) if each else None for each in self._waiting]
        return {"episodes": self._episodes, "waiting": waiting}

    def restore(self, state: dict[str, Any], episodes_go_on: bool) -> None:
        self._episodes = state["episodes"]
        self._waiting = [[each] if each else [] for each in state["waiting"]]
        if not episodes_go_on:
            self.interrupt_episodes()

    def interrupt_episodes(self) -> None:
        for stream in range(len(self._waiting)):
            self._interrupt_episode(stream)

    def _interrupt_episode(self, stream: int) -> None:
        """Truncates an interrupted episode, or drops it if its whole return is needed."""
        if self._waiting[stream] and not self._rules.uses_episode_return:
            self._waiting[stream] = [rows := _joined(self._waiting[stream])]
            rows.steps.truncated[-1] = ~rows.steps.terminated[-1]
        else:
            self._waiting[stream] = []
            self._episodes[stream] += self._stride

    def _may_be_cut(self, pieces: list[WaitingRows]) -> bool:
        """An end lies in the newest piece, or in what the last cut or interruption has left."""
        outer = (each.steps for each in pieces[:1] + pieces[1:][-1:])
        has_end = any((steps.terminated | steps.truncated).any() for steps in outer)
        return has_end or sum(len(each.priority) for each in pieces) >= self._max_length

    def _cut(self, stream: int, rows: WaitingRows) -> Iterator[CompositeBatch]:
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
            yield self._composite(stream, rows, slice(start, int(stop)), int(min(end, count)))
            start = int(stop)
            if stop == end:
                ends.pop(0)
                self._episodes[stream] += self._stride
        self._waiting[stream] = [_select(rows, slice(start, None))] if start < count else []

    def _composite(self, stream: int, rows: WaitingRows, part: slice, known: int) -> CompositeBatch:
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
        return CompositeBatch(steps, beyond, priority, self._episodes[stream])


def _select(nest: Any, index: Any) -> Any:
    return tree_map(lambda values: values[index], nest)


def _joined(pieces: list[WaitingRows]) -> WaitingRows:
    return pieces[0] if len(pieces) == 1 else concatenate(pieces, 0)
