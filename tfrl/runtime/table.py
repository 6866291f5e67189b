"""One test thread's episodes, played as a batch of fixed width."""

import collections
import math
import threading
from dataclasses import dataclass, field
from typing import Any, cast

import numpy as np

from tfrl import seeds
from tfrl.environment import rewards
from tfrl.environment.actions import Action
from tfrl.environment.episodes import EpisodePlan, EpisodeTrace, Steps, traced_steps_limit
from tfrl.environment.manager import named_observations, non_finite_error
from tfrl.environment.player import Outcome, Player
from tfrl.environment.remote_player import RemotePlayer
from tfrl.environment.rollout import Actor
from tfrl.environment.spec import EnvironmentSpec
from tfrl.environment.summaries import episode_summary, with_statistics
from tfrl.environment.supervision import Supervision
from tfrl.errors import Interrupted
from tfrl.experience.arrays import map_arrays
from tfrl.runtime.novelty_tally import IntrinsicReward, NoveltyTally
from tfrl.runtime.showing import Selection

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
    player: Player
    is_filmed: bool
    noise: np.random.Generator | None
    decisions: list[tuple[Any, ...]] | None
    """The trace so far, if the episode may be shown."""
    outcomes: list[Outcome] = field(default_factory=list)
    values: list[list[float]] = field(default_factory=list)
    """Each value head's, at each decision."""
    novelty: NoveltyTally | None = None


class Table:
    """Keeps its environments open from one test to the next."""

    def __init__(
        self,
        spec: EnvironmentSpec,
        gamma: float,
        width: int,
        seats: int,
        supervision: Supervision,
        intrinsic_reward: IntrinsicReward | None,
    ) -> None:
        """seats: the most episodes at once."""
        self._intrinsic_reward = intrinsic_reward
        self.players: list[Player] = []
        self._idle: dict[bool, list[Player]] = {True: [], False: []}
        """By whether they can render."""
        self._spec, self._width, self._seats = spec, width, seats
        self._supervision = supervision
        self._gamma = gamma
        self._manipulator = rewards.make_manipulator(spec.config.extrinsic_reward_manipulator)
        self._trace_limit = traced_steps_limit(spec.observations.bytes_per_step)
        self._observation = spec.blank_observation(width)
        self._mask = np.ones((width, spec.mask_size), bool)

    def play(
        self,
        numbers: list[int],
        schedule: Schedule,
        actor: Actor,
        reward_scale: float,
        selection: Selection | None,
        failed: threading.Event,
    ) -> dict[int, dict[str, Any]]:
        actions = self._spec.actions
        step_cap = schedule.step_cap or (math.inf if self._spec.step_limit else DEFAULT_STEP_CAP)
        state = actor.initial_state(self._width)
        noise = np.zeros((self._width, actions.logit_count + actions.number_count), state.dtype)
        waiting = collections.defaultdict(list)
        for number in reversed(numbers):
            waiting[number % self._width].append(number)
        games: dict[int, _Game] = {}
        results = {}
        while (games or waiting) and not failed.is_set():
            for row in sorted(waiting.keys() - games.keys())[: self._seats - len(games)]:
                games[row] = self._begin(waiting[row].pop(), schedule, selection)
                state[row] = 0
                if not waiting[row]:
                    del waiting[row]
            self._look(games, noise)
            policy, values, state = actor(self._observation, self._mask, state)
            assert values is not None
            action = actions.sample(policy, noise)
            decoded, estimates = actions.decode(action), values.tolist()
            for row, game in list(games.items()):
                if self._supervision.is_stopping:
                    raise Interrupted
                player = game.player
                if game.decisions is not None and len(game.decisions) < self._trace_limit:
                    game.decisions.append((player.observation, action, policy, row))
                outcome = player.step(decoded[row])
                if not math.isfinite(outcome.raw_reward):
                    raise non_finite_error(player.name, "reward", player.step_count)
                game.outcomes.append(outcome)
                game.values.append(estimates[row])
                if game.novelty:
                    game.novelty.add(player.observation)
                if outcome.is_over or player.step_count >= step_cap:
                    del games[row]
                    results[game.number] = self._finish(game, schedule, reward_scale, selection)
                elif outcome.terminated or outcome.truncated:
                    state[row] = 0
        return results

    def verdict(self, results: list[Any]) -> dict[str, Any]:
        return dict(self.players[0].call_for_dict("evaluate_test_results", results))

    def close(self) -> None:
        """The next test opens new environments."""
        self._idle = {True: [], False: []}
        while self.players:
            self.players.pop().close()

    def _open(self, render: bool) -> Player:
        if self._supervision.isolates:
            return cast(Player, RemotePlayer(self._spec, render, self._supervision))
        return Player(self._spec, "", render)

    def _begin(self, number: int, schedule: Schedule, selection: Selection | None) -> _Game:
        start = schedule.plan.start(number)
        is_traced, max_frames = bool(selection and selection.is_candidate(start.seed)), 0
        if is_traced and selection and selection.projector.recorder.films_live:
            is_traced = selection.projector.mode != "best" or number < MOST_FILMED_LIVE
            max_frames = selection.projector.recorder.config.max_gif_frames * is_traced
        is_filmed = max_frames > 0
        if not self._idle[is_filmed]:
            self.players.append(self._open(is_filmed))
            self._idle[is_filmed].append(self.players[-1])
        player = self._idle[is_filmed].pop()
        player.name = f"The environment of episode {number}"
        player.reset(start, max_frames)
        noise = None if schedule.greedy else seeds.generator(start.seed, "actions")
        tally = self._intrinsic_reward and NoveltyTally(self._spec, self._intrinsic_reward)
        return _Game(number, player, is_filmed, noise, [] if is_traced else None, novelty=tally)

    def _look(self, games: dict[int, _Game], noise: np.ndarray) -> None:
        """Fills each running episode's row of the observation, the mask and the noise."""
        for row, game in games.items():
            for name, value in game.player.observation.items():
                self._observation[name][row] = value
            if self._spec.mask_source:
                self._mask[row] = game.player.mask
            if game.noise is not None:
                noise[row] = self._spec.actions.draw_noise(game.noise, (), noise.dtype)
        for label, values in named_observations(self._observation).items():
            if not np.isfinite(values).all():
                player = games[np.argwhere(~np.isfinite(values))[0][0]].player
                raise non_finite_error(player.name, label, player.step_count)

    def _finish(
        self, game: _Game, schedule: Schedule, reward_scale: float, selection: Selection | None
    ) -> dict[str, Any]:
        player = game.player
        self._idle[game.is_filmed].append(player)
        columns = map(np.array, zip(*game.outcomes, strict=True))
        raw, step_rewards, steps, terminated, *_, components = columns
        step_rewards, _ = rewards.manipulate(self._manipulator, step_rewards, components, steps)
        manipulated = step_rewards.sum(-1)
        ending = player.ending()
        row: dict[str, Any] = {"episode": game.number, "seed": player.start.seed}
        values = np.array(game.values)
        value, intrinsic = values[:, 0] * reward_scale, values[:, 1:]
        if game.novelty:
            intrinsic = np.column_stack([game.novelty.rewards(), intrinsic])
        sums = [float(each.sum()) for each in (raw, manipulated, value)]
        row |= episode_summary(*sums, *(player.step_count, len(raw)), *intrinsic.sum(0).tolist())
        row["capped"] = not game.outcomes[-1].is_over
        row = with_statistics(row, ending.statistics)
        if player.start.data_id is not None:
            row["data_id"] = player.start.data_id
        if (result := player.call_hook("get_test_result")) is not None:
            row["result"] = result
        if selection and (decisions := game.decisions):
            final = player.observation if len(decisions) == len(raw) else None

            def build() -> EpisodeTrace:
                discounted = rewards.discount_repeats(step_rewards, np.array([self._gamma]))[:, 0]
                discount, no_states = self._gamma**steps * ~terminated, np.empty((len(raw), 0))
                made = _steps(
                    decisions, value, raw, manipulated, discounted, discount, no_states, intrinsic
                )
                return EpisodeTrace(made, final, None, ending.start, ending.footage)

            summary = {"global_step": schedule.global_step, **row}
            selection.offer(summary, -game.number, build)
        return row


def _steps(decisions: list[tuple[Any, ...]], *outcomes: np.ndarray) -> Steps:
    """outcomes: the fields of `Steps` from `value` on."""
    length = len(decisions)
    rows = [
        (observation, Action(action.choices[row], action.numbers[row]), policy[row])
        for observation, action, policy, row in decisions
    ]
    stacked = map_arrays(lambda *parts: np.array(parts), *rows)
    return Steps._make([*stacked, *(each[:length] for each in outcomes)])
