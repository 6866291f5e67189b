"""Plays a fixed list of seeded episodes on threads.

An episode has its own noise and always sits in the same row of a batch of fixed width, so its
result does not depend on the thread count.
"""

import collections
import functools
import math
import threading
from dataclasses import dataclass
from typing import Any

import numpy as np

from tfrl import seeds
from tfrl.algorithms.agent import Agent
from tfrl.environment import rewards
from tfrl.environment.actions import Action
from tfrl.environment.episodes import (
    TRACE_BYTES,
    EpisodePlan,
    EpisodeTrace,
    Steps,
    traced_steps_limit,
)
from tfrl.environment.manager import (
    episode_summary,
    named_observations,
    non_finite_error,
    with_statistics,
)
from tfrl.environment.player import Outcome, Player
from tfrl.environment.rollout import Actor
from tfrl.environment.spec import EnvironmentSpec
from tfrl.errors import Interrupted
from tfrl.experience.arrays import map_arrays
from tfrl.runtime.showing import Selection
from tfrl.runtime.threads import run_together

DEFAULT_STEP_CAP = 30_000
MOST_FILMED_LIVE = 5
"""Under --show_episodes=best, where episodes cannot be replayed."""


@dataclass(frozen=True)
class Schedule:
    plan: EpisodePlan
    episode_count: int
    greedy: bool
    step_cap: int | None
    global_step: int


@dataclass
class _Game:
    """One episode in progress."""

    number: int
    noise: np.random.Generator | None
    decisions: list[tuple[Any, ...]] | None
    """The trace so far, if the episode may be shown."""
    value: float = 0.0

    def __post_init__(self) -> None:
        self.outcomes: list[Outcome] = []


class Tester:
    def __init__(
        self, agent: Agent, spec: EnvironmentSpec, thread_count: int, interrupt: threading.Event
    ) -> None:
        self.agent = agent
        self.spec = spec
        self.interrupt = interrupt
        self.width = 16 if spec.observations.bytes_per_step * 16_000 < TRACE_BYTES else 4
        self._thread_count = thread_count
        self._players: dict[tuple[int, int, bool], Player] = {}

    def play(self, schedule: Schedule, selection: Selection | None) -> list[dict[str, Any]]:
        """One row for each episode, in order."""
        queues: dict[int, dict[int, collections.deque[int]]] = collections.defaultdict(dict)
        for number in range(schedule.episode_count):
            turn, row = divmod(number, self.width)
            thread = (turn + row) % self._thread_count
            queues[thread].setdefault(row, collections.deque()).append(number)
        actor = self.agent.actor(critic=True)
        results: dict[int, dict[str, Any]] = {}
        failed = threading.Event()
        tables = [_Table(self, actor, schedule, selection, thread) for thread in queues]
        jobs = [
            functools.partial(each.play, queues[each.thread], results, failed) for each in tables
        ]
        run_together(jobs, failed)
        return [results[number] for number in range(schedule.episode_count)]

    def player(self, thread: int, row: int, render: bool) -> Player:
        if (thread, row, render) not in self._players:
            self._players[thread, row, render] = Player(self.spec, "The environment", render)
        return self._players[thread, row, render]

    def score_dataset(self, rows: list[dict[str, Any]]) -> dict[str, Any]:
        """The environment's own verdict on a whole test, if it has one."""
        results = [row["result"] for row in rows if "result" in row]
        player = next(iter(self._players.values()))
        return dict(player.call_hook("evaluate_test_results", results) or {}) if results else {}

    def close(self) -> None:
        while self._players:
            self._players.popitem()[1].close()


class _Table:
    """One thread's batch of episodes."""

    def __init__(
        self,
        tester: Tester,
        actor: Actor,
        schedule: Schedule,
        selection: Selection | None,
        thread: int,
    ) -> None:
        self.thread = thread
        self._tester, self._actor, self._schedule, self._selection = (
            tester,
            actor,
            schedule,
            selection,
        )
        spec = self._spec = tester.spec
        self._manipulator = rewards.make_manipulator(spec.config.extrinsic_reward_manipulator)
        self._reward_scale = float(tester.agent.network.reward_scale())
        self._step_cap = schedule.step_cap or (math.inf if spec.step_limit else DEFAULT_STEP_CAP)
        self._trace_limit = traced_steps_limit(spec.observations.bytes_per_step)
        self._observation = spec.observations.zeros(tester.width)
        self._mask = np.ones((tester.width, spec.mask_size), bool)
        self._state = actor.initial_state(tester.width)
        noise_size = spec.actions.logit_count + spec.actions.number_count
        self._noise = np.zeros((tester.width, noise_size), self._state.dtype)
        self._playing: dict[int, tuple[Player, _Game]] = {}

    def play(
        self,
        queues: dict[int, collections.deque[int]],
        results: dict[int, dict[str, Any]],
        failed: threading.Event,
    ) -> None:
        for row, queue in queues.items():
            self._begin(row, queue.popleft())
        while self._playing and not failed.is_set():
            if self._tester.interrupt.is_set():
                raise Interrupted
            for row in self._decide():
                player, game = self._playing.pop(row)
                results[game.number] = self._finish(player, game)
                if queues[row]:
                    self._begin(row, queues[row].popleft())

    def _begin(self, row: int, number: int) -> None:
        start, selection = self._schedule.plan.start(number), self._selection
        is_traced, max_frames = bool(selection and selection.is_candidate(start.seed)), 0
        if is_traced and selection and selection.projector.recorder.films_live:
            is_traced = selection.projector.mode != "best" or number < MOST_FILMED_LIVE
            max_frames = selection.projector.recorder.config.max_gif_frames * is_traced
        player = self._tester.player(self.thread, row, render=max_frames > 0)
        player.name = f"The environment of episode {number}"
        player.reset(start, max_frames)
        noise = None if self._schedule.greedy else seeds.generator(start.seed, "actions")
        self._playing[row] = player, _Game(number, noise, [] if is_traced else None)
        self._state[row] = 0

    def _decide(self) -> list[int]:
        """One decision in every running episode. Returns the rows whose episode has ended."""
        actions = self._spec.actions
        for row, (player, game) in self._playing.items():
            for name, value in player.observation.items():
                self._observation[name][row] = value
            if self._spec.mask_source:
                self._mask[row] = player.mask
            if game.noise is not None:
                self._noise[row] = actions.draw_noise(game.noise, (), self._noise.dtype)
        for field, values in named_observations(self._observation).items():
            if not np.isfinite(values).all():
                player = self._playing[np.argwhere(~np.isfinite(values))[0][0]][0]
                raise non_finite_error(player.name, field, player.step_count)
        policy, values, self._state = self._actor(self._observation, self._mask, self._state)
        assert values is not None
        action = actions.sample(policy, self._noise)
        decoded, estimates = actions.decode(action), values[:, 0].tolist()
        ended = []
        for row, (player, game) in self._playing.items():
            value = estimates[row] * self._reward_scale
            if game.decisions is not None and len(game.decisions) < self._trace_limit:
                game.decisions.append((player.observation, action, policy, row, value))
            outcome = player.step(decoded[row])
            if not math.isfinite(outcome.raw_reward):
                raise non_finite_error(player.name, "reward", player.step_count)
            game.outcomes.append(outcome)
            game.value += value
            if outcome.is_over or player.step_count >= self._step_cap:
                ended.append(row)
            elif outcome.terminated:
                self._state[row] = 0
        return ended

    def _finish(self, player: Player, game: _Game) -> dict[str, Any]:
        raw, step_rewards, steps, *_ = map(np.array, zip(*game.outcomes, strict=True))
        manipulated = rewards.manipulate(self._manipulator, step_rewards, steps).sum(-1)
        ending = player.ending()
        row: dict[str, Any] = {"episode": game.number, "seed": player.start.seed}
        row |= episode_summary(
            float(raw.sum()), float(manipulated.sum()), game.value, player.step_count, len(raw)
        )
        row["capped"] = not game.outcomes[-1].is_over
        row = with_statistics(row, ending.statistics)
        if player.start.data_id is not None:
            row["data_id"] = player.start.data_id
        if (result := player.call_hook("get_test_result")) is not None:
            row["result"] = result
        if self._selection and (decisions := game.decisions):
            final = player.observation if len(decisions) == len(raw) else None

            def build() -> EpisodeTrace:
                made = _steps(decisions, raw, manipulated)
                return EpisodeTrace(made, final, None, ending.start, ending.footage)

            summary = {"global_step": self._schedule.global_step, **row}
            self._selection.offer(summary, -game.number, build)
        return row


def _steps(decisions: list[tuple[Any, ...]], raw: np.ndarray, manipulated: np.ndarray) -> Steps:
    length = len(decisions)
    rows = [
        (observation, Action(action.choices[row], action.numbers[row]), policy[row], value)
        for observation, action, policy, row, value in decisions
    ]
    stacked = map_arrays(lambda *parts: np.array(parts), *rows)
    return Steps(*stacked, raw[:length], manipulated[:length], np.empty((length, 0)))  # type: ignore[call-arg]
