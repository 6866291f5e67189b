"""The environment manager: turns a thread's rollouts into experience batches and episodes."""

import threading
from collections.abc import Callable
from time import perf_counter
from typing import Any, NamedTuple, Protocol

import numpy as np

from tfrl.config.learning import ValueHead
from tfrl.environment import rewards
from tfrl.environment.backends.base import step_components
from tfrl.environment.contract.values import Row, non_finite_error
from tfrl.environment.control import EnvironmentCall
from tfrl.environment.episodes import Steps
from tfrl.environment.rewards import Visits
from tfrl.environment.spec import EnvironmentSpec
from tfrl.environment.stepping.collector import Collector
from tfrl.environment.stepping.decisions import Decisions
from tfrl.environment.stepping.parts import make_regrouper
from tfrl.environment.stepping.rollout import Rollout
from tfrl.environment.summaries import episode_summary, with_statistics
from tfrl.environment.tracer import PendingTrace, Tracer
from tfrl.experience.batch import (
    ExperienceBatch,
    Scores,
    Trajectory,
    ValueEstimates,
    reached_observations,
)
from tfrl.experience.composite import Composer, CompositeBatch
from tfrl.spaces.context import MEMORY

_INTRINSIC_TOTAL = 5
"""The intrinsic reward's place among the arguments of `episode_summary`."""


class Episode(NamedTuple):
    """A finished training episode."""

    environment: int
    summary: dict[str, Any]
    trace: PendingTrace | None
    key: int
    """Its seed, or another unique number, from which `is_sampled` decides whether it is shown."""
    snapshot: int = 0
    """In self-play, the number of the past version that it was against; 0 for none."""


class Collected(NamedTuple):
    """The result of one rollout: its batch, the episodes that ended, and timings."""

    batch: ExperienceBatch
    episodes: list[Episode]
    step_count: int
    raw_reward: float
    seconds: dict[str, float]
    """The time spent on each activity."""
    composites: list[CompositeBatch]
    """The composite batches that this rollout completed. Empty without a composer."""


class Scorer(Protocol):
    score: Callable[[Trajectory], Scores]
    estimate_values: Callable[[ExperienceBatch], ValueEstimates] | None
    """None if the algorithm makes its own targets and priorities."""


class EnvironmentManager:
    """Collects rollouts, adds rewards and network outputs, and keeps episode statistics.

    Its batches hold each agent's own trajectories. Its episodes keep the order of play.
    """

    def __init__(
        self,
        spec: EnvironmentSpec,
        indices: range,
        collector: Collector,
        scorer: Scorer,
        reward_heads: tuple[ValueHead, ...],
        value_heads: tuple[ValueHead, ...],
        composer: Composer | None,
        keeps_traces: bool,
        visits: Visits | None = None,
        open_originals: Callable[[], Collector] | None = None,
    ) -> None:
        """keeps_traces: record each episode's steps, so that it can be shown.

        visits: given if the intrinsic reward is paid only for an episode's first visits.
        open_originals: given if the collector only imitates the environments, as a twin does.
        """
        self._open_originals, self._lock = open_originals, threading.Lock()
        self._spec, self._indices = spec, indices
        self.collector = collector
        self._scorer = scorer
        self._composer, self._visits = composer, visits
        self._regrouper = make_regrouper(spec, indices, joins_returns=composer is not None)
        self._heads = reward_heads
        self._needs_reset_observation = not all(head.is_episodic for head in value_heads)
        self._manipulator = rewards.make_manipulator(spec.config.extrinsic_reward_manipulator)
        self._filters = [rewards.ReturnFilter(len(indices), head.gamma) for head in self._heads]
        self._tracer = Tracer(spec, len(indices)) if keeps_traces else None
        self._totals = np.zeros((len(indices), 3 + len(reward_heads) + len(value_heads)))
        self._steps_taken = np.zeros(len(indices), np.int64)

    @property
    def uncomposed_steps(self) -> int:
        """Environment steps that are not yet in a composite batch."""
        return self._composer.waiting_steps if self._composer else 0

    @property
    def running_returns(self) -> np.ndarray:
        """[reward heads, B]: what the return filters carry into the next rollout."""
        return np.array([each.carried for each in self._filters])

    @running_returns.setter
    def running_returns(self, returns: np.ndarray) -> None:
        for each, carried in zip(self._filters, returns, strict=True):
            each.carried = carried

    def collect(self) -> Collected:
        with self._lock:
            start = perf_counter()
            return self.process(self.collector.collect(), start)

    def control(self, call: EnvironmentCall) -> list[Any]:
        """Each environment's answer to a hook's call. It waits for a rollout under way."""
        with self._lock:
            if self._open_originals:
                self.collector.release()
                self._forget_episodes()
                self.collector, self._open_originals = self._open_originals(), None
            return self.collector.control(call)

    def process(self, rollout: Rollout, start: float) -> Collected:
        """Checks, scores and records the collector's next rollout. start: when it was begun."""
        result = rollout.result
        step_rewards, components = self._accept(rollout)
        decisions = self._regrouper.regroup(rollout, step_rewards, components)
        trajectory = decisions.trajectory
        if not self._needs_reset_observation:
            trajectory = trajectory._replace(following_observation={})
        collected = perf_counter()
        scores = rollout.scores or self._scorer.score(trajectory)
        is_first_visit: Any = ()
        if self._visits:
            seen, reached = trajectory.observation, reached_observations(trajectory)
            rows = trajectory.steps > 0, decisions.is_over, decisions.agents
            is_first_visit = self._visits.mark_first(seen, reached, *rows)[..., None]
            scores = scores._replace(intrinsic_reward=scores.intrinsic_reward * is_first_visit)
        scored = perf_counter()
        batch = self._batch(trajectory, decisions, scores)
        episodes = self._episodes(
            rollout, self._as_played(rollout, step_rewards, decisions, scores)
        )
        recorded = perf_counter()
        composites = []
        if self._composer:
            self._composer.reward_scale = float(scores.reward_scale[0])
            composites = self._composer.add(
                batch._replace(trajectory=decisions.unbroken),
                self._estimates(batch, scores),
                trajectory.observation.get(MEMORY, scores.state),
                decisions.is_flagged,
                decisions.snapshot,
                self._discounted(decisions.components.swapaxes(2, 3))[..., 0],
                is_first_visit,
                decisions.agents,
            )
        seconds = {
            "environment": collected - start - rollout.acting_seconds,
            "acting": scored - collected + rollout.acting_seconds,
            "recording": recorded - scored,
            "learning": perf_counter() - recorded,
        }
        raw_reward = float(result["raw_reward"].sum())
        return Collected(batch, episodes, batch.step_count, raw_reward, seconds, composites)

    def state(self) -> dict[str, Any]:
        return {
            "collector": self.collector.state(),
            "composer": self._composer.state() if self._composer else None,
            "returns": [each.carried for each in self._filters],
            "totals": self._totals,
            "steps_taken": self._steps_taken,
            "visits": self._visits.state() if self._visits else None,
        }

    def restore(self, state: dict[str, Any]) -> None:
        goes_on = self.collector.restore(state["collector"])
        if self._composer:
            self._composer.restore(state["composer"], goes_on)
        if not goes_on:
            return
        self.running_returns = state["returns"]
        self._totals, self._steps_taken = state["totals"], state["steps_taken"]
        if self._visits:
            self._visits.restore(state["visits"])
        if self._tracer:
            self._tracer.skip_running(np.flatnonzero(self._totals.any(1)))

    def release_environments(self) -> None:
        """Closes the environments until the next rollout, and forgets their running episodes."""
        if self.collector.release():
            self._forget_episodes()

    def _forget_episodes(self) -> None:
        self._regrouper.forget()
        if self._composer:
            self._composer.interrupt_episodes()
        if self._tracer:
            self._tracer.drop_running()
        if self._visits:
            self._visits.forget()
        self.running_returns = np.zeros_like(self.running_returns)
        self._totals = np.zeros_like(self._totals)

    def _accept(self, rollout: Rollout) -> tuple[np.ndarray, np.ndarray]:
        """Checks and counts a rollout. Returns its manipulated rewards and their components."""
        result = rollout.result
        step_rewards, components = rewards.manipulate(
            self._manipulator, result["step_rewards"], step_components(result), result["steps"]
        )
        self._check_values(rollout, step_rewards.sum(-1))
        self._steps_taken += result["steps"].sum(0)
        return step_rewards, components

    def _estimates(self, batch: ExperienceBatch, scores: Scores) -> ValueEstimates:
        if self._scorer.estimate_values:
            return self._scorer.estimate_values(batch)
        value = scores.value[..., 0] * scores.reward_scale[0]
        return ValueEstimates(value, value, np.zeros_like(value))

    def _discounted(self, step_rewards: np.ndarray) -> np.ndarray:
        return rewards.discount_repeats(step_rewards, np.array([self._heads[0].gamma]))

    def _batch(
        self, trajectory: Trajectory, decisions: Decisions, scores: Scores
    ) -> ExperienceBatch:
        extrinsic = self._discounted(decisions.step_rewards)
        reward = np.concatenate([extrinsic, scores.intrinsic_reward], -1)
        steps, ended = trajectory.steps, trajectory.terminated | trajectory.truncated
        returns = [
            self._regrouper.running_returns(so_far, reward[..., i], steps, ended & head.is_episodic)
            for i, (head, so_far) in enumerate(zip(self._heads, self._filters, strict=True))
        ]
        return ExperienceBatch(
            trajectory=trajectory,
            reward=reward.astype(self._spec.observations.float_type),
            return_so_far=np.stack(returns, -1),
            log_prob=self._regrouper.acting_log_prob(scores.log_prob),
            value=scores.value,
            final_value=scores.final_value,
            moves=decisions.moves,
        )

    def _as_played(
        self, rollout: Rollout, step_rewards: np.ndarray, decisions: Decisions, scores: Scores
    ) -> Steps:
        """The rollout's steps for episodes. Earlier steps get the intrinsic rewards now known."""
        result, played, scale = rollout.result, decisions.as_played, scores.reward_scale
        intrinsic, value = scores.intrinsic_reward / scale[1:], scores.value[played]
        for row, column, age in decisions.carried if intrinsic.size else ():
            self._totals[column, _INTRINSIC_TOTAL] += intrinsic[row, column, 0]
            if self._tracer:
                self._tracer.pay_earlier(column, age, intrinsic[row, column, 0])
        return Steps(
            observation=rollout.observation,
            action=rollout.action,
            policy=self._spec.actions.in_reward_units(scores.policy[played], scale[0]),
            value=value[..., 0] * scale[0],
            raw_reward=result["raw_reward"],
            manipulated_reward=step_rewards.sum(-1),
            discounted_reward=self._discounted(step_rewards)[..., 0],
            discount=self._heads[0].gamma ** result["steps"] * ~result["terminated"],
            world_state=rollout.world_state,
            intrinsic=np.concatenate([intrinsic[played], value[..., 1:]], -1),
        )

    def _episodes(self, rollout: Rollout, trace_steps: Steps) -> list[Episode]:
        steps = rollout.result["steps"]
        is_live = steps > 0
        summed = [
            trace_steps.raw_reward,
            trace_steps.manipulated_reward,
            trace_steps.value,
            steps,
            is_live,
        ]
        totals_by_step = np.dstack([*summed, trace_steps.intrinsic]) * is_live[..., None]
        traces = self._tracer.record(rollout, trace_steps) if self._tracer else {}
        episodes = []
        for (time, column), ending in rollout.endings.items():
            counted = totals_by_step[: time + 1, column]
            totals = (self._totals[column] + counted.sum(0)).tolist()
            counted[:] = self._totals[column] = 0
            if not is_live[time, column]:
                continue  # Its environment was restarted, and a partial return would mislead.
            summary = episode_summary(*totals)
            if ending.start is not None:
                summary["seed"] = ending.start.seed
            summary = with_statistics(summary, ending.statistics)
            environment, step = self._indices[column], int(self._steps_taken[column])
            key = summary.get("seed", (environment << 80) | (step << 24) | time)
            past = self._regrouper.past_version(rollout, (time, column))
            episodes.append(Episode(environment, summary, traces.get((time, column)), key, past))
        self._totals += totals_by_step.sum(0)
        return episodes

    def _check_values(self, rollout: Rollout, manipulated: np.ndarray) -> None:
        result = rollout.result

        def step_after(rows: int, column: int) -> int:
            return self._steps_taken[column] + result["steps"][:rows, column].sum()

        def locate(row: Row) -> tuple[str, str]:
            return f"Environment {self._indices[row[1]]}", f" at its step {step_after(*row)}"

        self._spec.value_check.enforce(rollout.observation, locate, result["steps"] > 0)
        is_last = result["terminated"] | result["truncated"]
        is_last[-1] = True
        times, columns = is_last.nonzero()
        self._spec.value_check.enforce(
            {name: each[times, columns] for name, each in rollout.final_observation.items()},
            lambda row: locate((times[row] + 1, columns[row])),
            ~result["terminated"][times, columns],
            "last observation",
        )
        for name, values in (("reward", result["raw_reward"]), ("manipulated reward", manipulated)):
            if not np.isfinite(values).all():
                time, column = np.argwhere(~np.isfinite(values))[0]
                environment = f"Environment {self._indices[column]}"
                raise non_finite_error(environment, name, step_after(time + 1, column))
