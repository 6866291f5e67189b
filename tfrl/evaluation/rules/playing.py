"""Plays whole episodes with a rule, for baselines, demonstrations and recordings."""

import contextlib
import dataclasses
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from tfrl.environment.backends.base import Departure, OrdinaryResults
from tfrl.environment.contract.generators import with_private_generators
from tfrl.environment.contract.values import non_finite_error
from tfrl.environment.episodes import (
    EpisodePlan,
    EpisodeSource,
    NextEpisode,
    evaluation_step_cap,
)
from tfrl.environment.spec import EnvironmentSpec
from tfrl.environment.stepping.acting import Actor, Decision
from tfrl.environment.stepping.parts import open_acting_loop, open_in_process
from tfrl.environment.stepping.runner import AgentTurn
from tfrl.environment.supervisor import Supervisor
from tfrl.evaluation.rules.rule import RuleFailure, Team, copied
from tfrl.spaces.actions import Action
from tfrl.spaces.observations import Observation
from tfrl.system import seeds
from tfrl.system.global_generators import seeded_globals

_APART_FROM_OPPONENTS = 1 << 29
"""Added to an episode's seed. With an opponent's own draws, a random rule would mirror it."""


class Sight(NamedTuple):
    """What an agent sees: in the joint spaces, and as the environment gave it."""

    observation: Observation
    mask: np.ndarray
    raw: Any


class RuleStep(NamedTuple):
    turn: AgentTurn
    sight: Sight
    given: Any
    """The rule's action, nested and typed like its agent's space. None on an opponent's turn."""
    decision: Decision
    """Of one environment. Its action is the rule's."""


class Played(NamedTuple):
    """One agent's L decisions, from when it joined an episode until it left."""

    agent: int
    steps: list[RuleStep]
    sights: list[Sight]
    """[L + 1]"""
    results: np.ndarray
    """[L], of `step_result_dtype`: what each decision brought this agent."""


class _Unrepeated(NamedTuple):
    """A `RepeatSwitching` whose members all decide at every step."""

    repeats: tuple[int, ...]
    state_size: int
    step: Callable[..., Any]


def step_by_step(spec: EnvironmentSpec, is_watched: bool = False) -> EnvironmentSpec:
    """The spec without the agent's repeats, which would handicap a rule that needs none.

    is_watched: it keeps the context, for an agent that is to see the rule's states.
    """
    own: Any = spec.config.switching if is_watched else None
    plain = dataclasses.replace(
        spec.config,
        action_repeat=1,
        repeat_filler=None,
        switching=own and _Unrepeated((1,) * len(own.repeats), own.state_size, own.step),
        history_input=is_watched and spec.config.history_input,
    )
    return dataclasses.replace(spec, config=plain)


@dataclasses.dataclass(frozen=True)
class _OneEpisode(EpisodeSource):
    """No other follows it, so the runner still shows how it ended."""

    only: NextEpisode | None = None

    def episode(self, environment: int, turn: int) -> NextEpisode | None:
        return None if turn else self.only


class _NoPolicy:
    """The `Actor` where no agent watches the rule."""

    def __init__(self, spec: EnvironmentSpec) -> None:
        self._policy = np.zeros((1, spec.actions.logit_count + 2 * spec.actions.number_count))

    def initial_state(self, width: int) -> np.ndarray:
        return np.zeros((width, 0))

    def refresh(self) -> None:
        pass

    def __call__(self, observation: Observation, mask: np.ndarray, state: np.ndarray) -> Any:
        return self._policy, self._policy[:, :1], state


class RulePlayer(contextlib.AbstractContextManager["RulePlayer"]):
    """A back end of one environment in this process, where rules act in the policy's place."""

    def __init__(
        self,
        spec: EnvironmentSpec,
        supervisor: Supervisor,
        max_frames: int = 0,
        keeps_raw: bool = False,
    ) -> None:
        """max_frames: to capture as each episode runs. keeps_raw: whether a `Sight` has it."""
        self.spec = spec = with_private_generators(dataclasses.replace(spec, snapshot_size=0))
        self._supervisor, self._max_frames, self._keeps_raw = supervisor, max_frames, keeps_raw
        none = _OneEpisode(EpisodePlan(0, seeds.Purpose.PROBE), 1, float(max_frames > 0))
        self._backend = open_in_process(spec, range(1), none, for_rules=True)
        (self.runner,) = self._backend.runners

    def __exit__(self, *_: object) -> None:
        self._backend.close()

    def play(
        self,
        team: Team,
        plan: EpisodePlan,
        number: int,
        step_cap: int | None = None,
        actor: Actor | None = None,
        actor_drives: bool = False,
    ) -> Iterator[RuleStep]:
        """Plays the plan's episode, in which the team has every agent but the opponents'.

        actor: sees each state too. actor_drives: it takes its greedy actions, and the rule only
        says what it would do.
        """
        spec, runner, backend, start = self.spec, self.runner, self._backend, plan.start(number)
        name = f"The environment of {team.name}, in episode {number},"
        cap = evaluation_step_cap(step_cap, spec.step_limit)
        only = NextEpisode(start, name, self._max_frames)
        backend.source = _OneEpisode(plan, 1, step_cap=cap, only=only)
        seed = start.seed + _APART_FROM_OPPONENTS * (len(team.rules) > 1)
        generator = seeds.generator(seed, "rule")
        with seeded_globals(seed):  # For a rule that ignores its generator.
            loop = open_acting_loop(spec, backend, actor or _NoPolicy(spec), self._supervisor)
            size = spec.actions.logit_count + spec.actions.number_count
            greedy, is_over = np.zeros((1, size), loop.state.dtype), False
            while not is_over:
                turn, given, action, backend.given = runner.agent_turn(), None, None, None
                raw = copied(turn.raw_observation) if self._keeps_raw else None
                sight = Sight(runner.observation, runner.mask, raw)
                if not turn.is_opponent:
                    given, action = self._ask(team, turn, generator, number)
                    backend.given = None if actor_drives else [self._as_joint(turn, copied(given))]
                decision = loop.step(greedy)
                if not math.isfinite(decision.step.result["raw_reward"][0]):
                    raise non_finite_error(name, "reward", runner.step_count)
                is_over = bool(decision.step.finals)
                yield RuleStep(
                    turn, sight, given, decision._replace(action=action or decision.action)
                )

    def by_agent(self, steps: list[RuleStep]) -> Iterator[Played]:
        """Splits the latest episode into the trajectories of the rule's agents."""
        runner, last = self.runner, steps[-1].decision.step
        if self.spec.of_policy(0) is self.spec:  # There are no turns, so a result is the agent's.
            mask = last.finals[0][1].mask
            final = Sight(
                runner.observation, runner.mask if mask is None else mask, runner.raw_observation
            )
            results = np.concatenate([each.decision.step.result for each in steps])
            yield Played(0, steps, [*(each.sight for each in steps), final], results)
            return
        running: dict[int, list[RuleStep]] = {}
        for step in steps:
            if not step.turn.is_opponent:
                running.setdefault(step.turn.agent, []).append(step)
            for events in (step.decision.step.events or {}).values():
                for left in events.departures:
                    if left.agent in running:
                        yield self._until(running.pop(left.agent), left)
        for agent, (*complete, cut) in running.items():  # The step cap came before its reward.
            if complete:
                yield self._until(complete, Departure(agent, cut.turn.reward, *cut.sight))

    def _until(self, steps: list[RuleStep], left: Departure) -> Played:
        """A decision's reward is all that its agent receives until its next turn or its end."""
        rewards = [*(each.turn.reward for each in steps[1:]), left.reward]
        results = OrdinaryResults(self.spec.of_policy(0), len(steps))(rewards)
        results["terminated"][-1] = left.observation is None
        sights = [each.sight for each in steps]
        known = zip((left.observation, left.mask, left.raw), sights[-1], strict=True)
        final = Sight._make(before if new is None else new for new, before in known)
        return Played(left.agent, steps, [*sights, final], results)

    def _as_joint(self, turn: AgentTurn, given: Any) -> Any:
        lineup = self.spec.lineup
        name = lineup.policies[lineup.policy_of[turn.agent]].name
        return {name: given} if lineup.has_several_policies else given

    def _ask(
        self, team: Team, turn: AgentTurn, generator: np.random.Generator, number: int
    ) -> tuple[Any, Action]:
        """The rule's action, as the environment takes it and in the joint spaces."""
        rule, lineup = team.rules[turn.agent], self.spec.lineup
        try:
            if turn.is_first:
                rule.reset(generator)
            given, action = rule.choose(turn)
        except RuleFailure as error:
            place = f"That was in episode {number}, at step {turn.step_count}"
            if len(team.rules) > 1:
                place += f", for {lineup.agents[turn.agent]}"
            if lineup.has_several_policies:
                place += ". Where agents need different rules, name a dict of them by agent"
            raise RuleFailure(f"{error} {place}.") from error.__cause__
        return given, lineup.joint_action(lineup.policy_of[turn.agent], action)
