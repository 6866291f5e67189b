"""Demonstrations that a rule plays in the run's own environment."""

import contextlib
import itertools
from collections.abc import Iterator

import numpy as np
from optree import tree_map

from tfrl.environment.episodes import EpisodePlan
from tfrl.environment.spec import EnvironmentSpec
from tfrl.environment.stepping.runner import EnvRunner
from tfrl.environment.supervisor import Supervisor
from tfrl.evaluation.rules.playing import RulePlayer, RuleStep
from tfrl.evaluation.rules.rule import Rule
from tfrl.experience.demonstration import Demonstration
from tfrl.spaces.observations import stack_observations
from tfrl.system.seeds import Purpose

_EPISODES_PER_ROUND = 1 << 20


def demonstration_plan(spec: EnvironmentSpec, seed: int, dagger_round: int = 0) -> EpisodePlan:
    """Seeds that no training, validation or test episode has."""
    first = (1 + dagger_round) * _EPISODES_PER_ROUND
    return EpisodePlan(seed, Purpose.PROBE, spec.items, first)


@contextlib.contextmanager
def play_demonstrations(
    rule: Rule,
    driver: Rule | None,
    spec: EnvironmentSpec,
    seed: int,
    dagger_round: int,
    supervisor: Supervisor,
) -> Iterator[Iterator[Demonstration]]:
    """Opens an environment, and gives as many episodes as the caller takes."""
    plan = demonstration_plan(spec, seed, dagger_round)
    with RulePlayer(spec, supervisor) as player:
        yield (
            _record(player.runner, player.play(rule, plan.start(i), i, None, driver), dagger_round)
            for i in itertools.count()
        )


def _record(
    runner: EnvRunner, steps: Iterator[RuleStep | None], dagger_round: int
) -> Demonstration:
    spec, all_active = runner.spec, np.ones(runner.spec.actions.component_count, bool)
    observations, masks, actions, active, results = [], [], [], [], []
    for step in steps:
        observations.append(runner.observation)
        masks.append(runner.mask)
        if step:
            actions.append(step.action)
            active.append(all_active if runner.active is None or dagger_round else runner.active)
            results.append(step.result)
    if spec.keeps_final_mask and not results[-1].terminated:
        masks[-1] = runner.final_mask()
    observation = stack_observations(observations)
    is_seen = np.arange(len(observations)) < len(results)
    spec.value_check.enforce(observation, lambda row: (runner.name, f" at step {row[0]}"), is_seen)
    return Demonstration(
        observation,
        np.array(masks),
        tree_map(lambda *parts: np.array(parts), *actions),
        np.array(active),
        np.array([each.step_rewards for each in results], np.float64),
        np.array([each.step_components for each in results]),
        np.array([each.steps for each in results], np.int32),
        np.array([each.terminated for each in results]),
        has_final_observation=True,
        dagger_round=dagger_round,
    )
