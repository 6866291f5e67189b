"""Plays whole episodes with a rule, for baselines, demonstrations and recordings."""

import contextlib
import copy
import dataclasses
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from tfrl.environment.contract.generators import with_private_generators
from tfrl.environment.contract.values import non_finite_error
from tfrl.environment.episodes import Ending, EpisodeStart, evaluation_step_cap
from tfrl.environment.spec import EnvironmentSpec
from tfrl.environment.stepping.runner import EnvRunner, StepResult
from tfrl.environment.supervisor import Supervisor
from tfrl.evaluation.rules.rule import Rule, RuleFailure
from tfrl.spaces.action_values import Misfit, check_legal, read_action
from tfrl.spaces.actions import Action
from tfrl.spaces.nesting import assemble
from tfrl.system import seeds
from tfrl.system.errors import Interrupted
from tfrl.system.global_generators import seeded_globals
from tfrl.system.messages import warn_once


class RuleStep(NamedTuple):
    """A rule's decision. While a `RulePlayer` yields it, the runner shows what it led to."""

    given: Any
    """The rule's action, nested and typed like the action space."""
    action: Action
    result: StepResult


def step_by_step(spec: EnvironmentSpec) -> EnvironmentSpec:
    """The spec without the agent's repeats, which would handicap a rule that needs none."""
    plain = dataclasses.replace(
        spec.config, action_repeat=1, repeat_filler=None, switching=None, history_input=False
    )
    return dataclasses.replace(spec, config=plain)


class RulePlayer(contextlib.AbstractContextManager["RulePlayer"]):
    """One open environment, in which rules play seeded episodes."""

    def __init__(self, spec: EnvironmentSpec, supervisor: Supervisor, render: bool = False) -> None:
        self._supervisor = supervisor
        self.runner = EnvRunner(with_private_generators(spec), "A rule's environment", render)

    def __exit__(self, *_: object) -> None:
        self.runner.close()

    def play(
        self,
        rule: Rule,
        start: EpisodeStart,
        number: int,
        step_cap: int | None = None,
        driver: Rule | None = None,
        max_frames: int = 0,
    ) -> Iterator[RuleStep | None]:
        """Yields None after the reset, and then each decision.

        driver: takes the actions in the rule's place, which then only says what it would do.
        """
        runner, reward = self.runner, 0.0
        cap = evaluation_step_cap(step_cap, runner.spec.step_limit)
        runner.name = f"The environment of {rule.name}, in episode {number},"
        with seeded_globals(start.seed):  # For a rule that ignores its generator.
            runner.reset(start, max_frames)
            with self._locating(number):
                for each in filter(None, (rule, driver)):
                    each.reset(seeds.generator(start.seed, "rule"))
            yield None
            while runner.step_count < cap:
                if self._supervisor.is_stopping:
                    raise Interrupted
                with self._locating(number):
                    given, action = ask(rule, runner, reward)
                    taken = ask(driver, runner, reward)[0] if driver else given
                result = runner.step(_copied(taken))
                if not math.isfinite(reward := result.raw_reward):
                    raise non_finite_error(runner.name, "reward", runner.step_count)
                yield RuleStep(given, action, result)
                if result.is_over:
                    return

    def ending(self) -> Ending:
        return self.runner.ending()._replace(test_result=self.runner.call_hook("get_test_result"))

    @contextlib.contextmanager
    def _locating(self, number: int) -> Iterator[None]:
        try:
            yield
        except RuleFailure as error:
            place = f"That was in episode {number}, at step {self.runner.step_count}."
            raise RuleFailure(f"{error} {place}") from error.__cause__


def ask(rule: Rule, runner: Any, reward: float) -> tuple[Any, Action]:
    """The checked action, as the environment takes it and flat. runner: or an `AgentTurn`."""
    actions, answer = runner.spec.actions, rule.act(runner, reward)
    try:
        values, was_clipped = read_action(actions, answer)
        action = actions.encode([each[None] for each in values])
        check_legal(actions, action, runner.mask[None])
    except Misfit as misfit:
        raise RuleFailure(
            f"The rule {rule.name} returned {answer!r:.80}, where '{misfit.column}' {misfit}."
        ) from None
    if was_clipped:
        warn_once(f"The rule {rule.name} leaves the action's bounds, and is clipped to them.")
    typed = (
        each if each.ndim or each.dtype.kind == "f" else each[()]  # As a Discrete's own.
        for each in values
    )
    return assemble(actions.space, typed), Action(action.choices[0], action.numbers[0])


def _copied(action: Any) -> Any:
    """An environment may change its action in place."""
    return action if isinstance(action, np.generic) else copy.deepcopy(action)
