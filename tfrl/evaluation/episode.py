"""Records one evaluation episode, and turns it into a row of results and a trace."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from optree import tree_map

from tfrl.algorithms.acting.agent import Agent
from tfrl.environment.backends.base import VectorStep, step_components
from tfrl.environment.contract.values import non_finite_error
from tfrl.environment.episodes import (
    Ending,
    EpisodeTrace,
    Steps,
    evaluated_steps_limit,
    numeric_fields,
)
from tfrl.environment.rewards import Manipulator, Visits, discount_repeats, manipulate
from tfrl.environment.spec import EnvironmentSpec
from tfrl.environment.stepping.acting import Actor, Decision
from tfrl.environment.summaries import episode_summary, with_statistics
from tfrl.spaces.actions import Action
from tfrl.spaces.context import MEMORY
from tfrl.spaces.observations import Observation, stack_observations
from tfrl.stats.statistics import episode_statistics

Rows = list[dict[str, Any]]
Measure = Callable[[Observation, Observation], np.ndarray]
"""The rewards [N] for N decisions, from the observations before and after them."""

_MAX_BATCH_STEPS, _MAX_BATCH_BYTES = 128, 1 << 19


class StepLog:
    """The results and values of B environments' decisions, which their episodes read at the end.

    Appending one row for all of them is much quicker than an entry for each.
    """

    def __init__(self) -> None:
        self.length = 0
        self._results: list[np.ndarray] = []
        self._values: list[np.ndarray] = []

    def add(self, decision: Decision) -> None:
        assert decision.value is not None
        self._results.append(decision.step.result)
        self._values.append(decision.value)
        self.length += 1

    def since(self, start: int, column: int) -> tuple[np.ndarray, np.ndarray]:
        """One environment's results [T] and values [T, R], from decision `start` on. T > 0."""
        rows = self._results[start - self.length :]
        results = np.frombuffer(b"".join([each.tobytes() for each in rows]), rows[0].dtype)
        values = np.array(self._values[start - self.length :], np.float64)
        return results[column :: len(rows[0])].copy(), values[:, column].copy()

    def forget_before(self, start: int) -> None:
        unneeded = len(self._results) - (self.length - start)
        del self._results[:unneeded], self._values[:unneeded]


class IntrinsicRewards:
    """Computes an episode's intrinsic rewards in batches of steps.

    It pads every batch to one width, so it compiles once and results do not depend on threads.
    """

    def __init__(self, spec: EnvironmentSpec, measure: Measure, visits: Visits | None) -> None:
        self._measure, self._visits = measure, visits
        self._width = min(
            _MAX_BATCH_STEPS, 1 + _MAX_BATCH_BYTES // spec.observations.bytes_per_step
        )
        self._spec = spec
        self._open: dict[int, tuple[int, Observation]] = {}
        """By agent: the step and the observation of a decision, until that agent's next one."""
        self._waiting: list[tuple[Observation, Observation, int, int, bool]] = []
        self._rewards: list[float] = []

    def add(self, seen: Observation, step: VectorStep, column: int) -> None:
        """seen [B, ...]: all environments' observations before the step."""

        def own(observation: Observation) -> Observation:
            return {name: each[column] for name, each in observation.items() if name != MEMORY}

        if not self._spec.is_opponent(before := own(seen)):
            self._open[int(self._spec.agent_of(before))] = len(self._rewards), before
        self._rewards.append(0.0)
        events, final = (step.events or {}).get(column), step.finals.get(column)
        for departure in events.departures if events else ():
            self._reach(departure.agent, departure.observation, has_left=True)
        reached = final[0] if final else own(step.view.observation)
        self._reach(int(self._spec.agent_of(reached)), reached, has_left=False)

    def rewards(self) -> list[float]:
        if count := len(self._waiting):
            padded = self._waiting + self._waiting[:1] * (self._width - count)
            befores, afters, *others = zip(*padded, strict=True)
            sides = stack_observations(befores), stack_observations(afters)
            steps, agents, ends = np.array(others)[:, :count, None]
            rewards = self._measure(*sides)[:count]
            if self._visits:
                before, after = ({k: v[:count, None] for k, v in each.items()} for each in sides)
                is_live = np.ones((count, 1), bool)
                is_first = self._visits.mark_first(before, after, is_live, ends > 0, agents)
                rewards = rewards * is_first[:, 0]
            for step, reward in zip(steps.flat, rewards.tolist(), strict=True):
                self._rewards[step] = reward
            self._waiting = []
        return self._rewards

    def _reach(self, agent: int, reached: Observation | None, has_left: bool) -> None:
        """An agent that has terminated reaches nothing, and its last observation stands in."""
        if agent in self._open:
            step, before = self._open.pop(agent)
            self._waiting.append((before, reached or before, step, agent, has_left))
            if len(self._waiting) == self._width:
                self.rewards()


class EvalPolicy(NamedTuple):
    """What an evaluation needs of an agent."""

    actor: Actor
    gamma: float
    reward_scale: float
    intrinsic_rewards: Callable[[EnvironmentSpec], IntrinsicRewards] | None
    """Makes one for each episode."""

    @classmethod
    def of(cls, agent: Agent) -> "EvalPolicy":
        """With the agent's current weights."""
        network, gamma = agent.network, agent.config.returns.gamma

        def intrinsic(spec: EnvironmentSpec) -> IntrinsicRewards:
            return IntrinsicRewards(
                spec, agent.intrinsic_reward, network.make_visits(spec.turns_per_round)
            )

        actor, scale = agent.actor(critic=True), float(network.reward_scale())
        return cls(actor, gamma, scale, intrinsic if network.intrinsic else None)


class EvalEpisode:
    def __init__(
        self,
        spec: EnvironmentSpec,
        number: int,
        log: StepLog,
        column: int,
        noise: np.random.Generator | None,
        is_traced: bool,
        agent: EvalPolicy | None,
    ) -> None:
        """It starts with the log's next row. noise: samples its actions; None for greedy ones.
        agent: None where a rule plays unwatched.
        """
        self.number, self.noise, self.is_traced = number, noise, is_traced
        self.name = f"The environment of episode {number}"
        self.start, self._log, self._column = log.length, log, column
        self._agent, self._actions = agent, spec.actions
        make_intrinsic = agent.intrinsic_rewards if agent else None
        self._intrinsic = make_intrinsic(spec) if make_intrinsic else None
        self._trace_limit = evaluated_steps_limit(spec.observations.bytes_per_step)
        self._traced: list[tuple[Observation, Action, np.ndarray]] = []

    @property
    def step_count(self) -> int:
        if self.start == self._log.length:
            return 0
        return int(self._log.since(self.start, self._column)[0]["steps"].sum())

    def add(self, seen: Observation, decision: Decision) -> None:
        """Keeps what the log does not: a decision's trace, and what its intrinsic reward needs.

        seen [B, ...]: all environments' observations before the decision.
        """
        if self.is_traced and len(self._traced) < self._trace_limit:
            self._traced.append((seen, decision.action, decision.policy))
        if self._intrinsic:
            self._intrinsic.add(seen, decision.step, self._column)

    def finish(
        self, final: Observation, ending: Ending, manipulator: Manipulator
    ) -> tuple[dict[str, Any], Callable[[], EpisodeTrace]]:
        """Returns the episode's row of results, and a function that builds its trace."""
        assert ending.start is not None
        column, agent = self._column, self._agent
        gamma, reward_scale = (agent.gamma, agent.reward_scale) if agent else (1.0, 1.0)
        results, values = self._log.since(self.start, column)
        raw, steps = results["raw_reward"].copy(), results["steps"]
        if not (is_finite := np.isfinite(raw)).all():
            raise non_finite_error(self.name, "reward", steps[: is_finite.argmin() + 1].sum())
        step_rewards, _ = manipulate(
            manipulator, results["step_rewards"], step_components(results), steps
        )
        manipulated = step_rewards.sum(-1)
        value, intrinsic = values[:, 0] * reward_scale, values[:, 1:]
        if self._intrinsic:
            intrinsic = np.column_stack([self._intrinsic.rewards(), intrinsic])

        row: dict[str, Any] = {"episode": self.number, "seed": ending.start.seed}
        sums = [float(each.sum()) for each in (raw, manipulated, value)]
        row |= episode_summary(*sums, int(steps.sum()), len(raw), *intrinsic.sum(0).tolist())
        row = with_statistics(row | {"capped": not results["is_over"][-1]}, ending.statistics)
        if ending.start.data_id is not None:
            row["data_id"] = ending.start.data_id
        if ending.test_result is not None:
            row["result"] = ending.test_result

        def build_trace() -> EpisodeTrace:
            length = len(self._traced)
            seen, action, policy = tree_map(
                lambda *parts: np.array([each[column] for each in parts]), *self._traced
            )
            discounted = discount_repeats(step_rewards, np.array([gamma]))[:, 0]
            discount, no_states = gamma**steps * ~results["terminated"], np.empty((len(raw), 0))
            columns = value, raw, manipulated, discounted, discount, no_states, intrinsic
            policy = self._actions.in_reward_units(policy, reward_scale)
            traced_steps = Steps._make([seen, action, policy, *(each[:length] for each in columns)])
            return EpisodeTrace(
                traced_steps,
                final if length == len(raw) else None,
                None,
                ending.start,
                ending.captured,
                moves=ending.moves,
            )

        return row, build_trace


def evaluation_statistics(
    rows: Rows, score: Callable[[list[Any]], Mapping[Any, Any]]
) -> dict[str, float]:
    """score: a data set's environment may judge all results together, as with an F1 score."""
    results = [row["result"] for row in rows if "result" in row]
    scores = numeric_fields(score(results)) if results else {}
    return with_statistics(episode_statistics(rows), scores)
