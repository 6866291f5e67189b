"""Finds an environment's spaces, hooks and limits by running it briefly."""

import dataclasses
from collections.abc import Iterator
from contextlib import closing
from typing import Any

import gymnasium as gym
import numpy as np

from tfrl.config.environment import EnvironmentConfig
from tfrl.environment.episodes import EpisodePlan, EpisodeStart
from tfrl.environment.factory import has_splits, make_environment
from tfrl.environment.graph_world import GraphWorld
from tfrl.environment.raw_reward import wrappers_of
from tfrl.environment.runner import EnvRunner, StepResult
from tfrl.environment.spec import EnvironmentSpec
from tfrl.spaces import masks
from tfrl.spaces.actions import ActionSpec
from tfrl.spaces.observations import ObservationSpec
from tfrl.system import seeds
from tfrl.system.errors import EnvironmentFailure, UserError
from tfrl.system.messages import log

_PROBE_STEPS = 50


def describe(config: EnvironmentConfig, float_type: str, training: bool = True) -> EnvironmentSpec:
    """Opens the environment, takes a step, and returns its `EnvironmentSpec`."""
    env = make_environment(config, training)
    with closing(env):
        limits = [
            w._max_episode_steps for w in wrappers_of(env) if isinstance(w, gym.wrappers.TimeLimit)
        ]
        spec = EnvironmentSpec(
            config,
            training,
            ObservationSpec(env.observation_space, config, float_type),
            ActionSpec(env.action_space),
            step_limit=min(limits, default=None),
            frames_per_second=env.metadata.get("render_fps"),
            has_statistics=env.has_wrapper_attr("get_statistics"),
            is_graph_world=isinstance(getattr(env.unwrapped, "world", None), GraphWorld),
        )
        runner = EnvRunner(spec, config.env_type, env=env)
        size = runner.call_hook("get_dataset_size")
        if size is not None and size < 1:
            raise UserError(f"The {'training' if training else 'test'} split has no items.")
        if size and not training and not has_splits(config):
            log.warning(
                f"{config.env_type} has no `training` argument, so it cannot be told to use a "
                "test split. These are the items that it trained on."
            )
        spec = dataclasses.replace(
            spec,
            dataset_size=None if size is None else int(size),
            description=tuple(runner.call_hook("get_dataset_summary") or ()),
            action_names=_action_names(runner),
        )
        runner.expects_no_mask = False
        source = None
        runner.spec = spec
        try:
            runner.reset(probe_start(spec, 0))
        except EnvironmentFailure:  # If the seed's length was not the cause, it recurs below.
            runner.spec = spec = dataclasses.replace(spec, needs_short_seeds=True)
        # Some environments leave the mask out of reset()'s info.
        runner.reward_shape = None
        for _ in play_randomly(runner, 0, max_steps=1):
            source = source or masks.find_mask_source(env, runner.raw_observation, runner.info)
            if source and not runner.step_count:  # The step must be legal.
                runner.spec = dataclasses.replace(
                    spec, mask_source=source if spec.actions.choice_count else None
                )
                runner.read_mask()
        return dataclasses.replace(
            spec,
            mask_source=source if spec.actions.choice_count else None,
            reward_shape=runner.reward_shape or (),
            agent_count=_agent_count(env),
        )


def _agent_count(env: gym.Env) -> int:
    count = env.get_wrapper_attr("agent_count") if env.has_wrapper_attr("agent_count") else 1
    return int(count) if isinstance(count, int | np.integer) and count > 0 else 1


def with_snapshots(spec: EnvironmentSpec) -> EnvironmentSpec:
    """The spec with `snapshot_size` measured, for --replay_snapshots."""
    with closing(EnvRunner(spec, spec.config.env_type)) as runner:
        runner.reset(probe_start(spec, 0))
        return dataclasses.replace(spec, snapshot_size=len(runner.snapshot()))


def _action_names(runner: EnvRunner) -> tuple[str, ...]:
    """The names of discrete actions. Empty if a wrapper has changed the action space."""
    space = runner.env.action_space
    if not isinstance(space, gym.spaces.Discrete) or space != runner.env.unwrapped.action_space:
        return ()
    names = runner.call_hook("get_action_meanings")
    return tuple(map(str, names)) if names is not None and len(names) == space.n else ()


def probe_start(spec: EnvironmentSpec, number: int) -> EpisodeStart:
    return EpisodePlan(1, seeds.Purpose.PROBE, spec.dataset_size).start(number)


def play_randomly(runner: EnvRunner, number: int, max_steps: int) -> Iterator[StepResult | None]:
    """Plays random legal actions. Yields None after the reset, then each decision's result."""
    generator = seeds.generator(number, "probe")
    runner.reset(probe_start(runner.spec, number))
    yield None
    for _ in range(max_steps):
        result = runner.step(runner.spec.actions.random(runner.mask, generator))
        yield result
        if result.is_over:
            return


def replays_exactly(spec: EnvironmentSpec) -> bool:
    """Whether a new instance, given a seed and actions, repeats a used instance's episode."""

    def last_episode(*numbers: int) -> list[Any]:
        with closing(EnvRunner(spec, spec.config.env_type)) as runner:
            for number in numbers:
                steps = [
                    (
                        result and result[:-1],
                        [value.tobytes() for value in runner.observation.values()],
                    )
                    for result in play_randomly(runner, number, _PROBE_STEPS)
                ]
        return steps

    if spec.config.factory and not spec.config.factory.is_picklable:
        return False  # Replays happen in another process.
    return spec.is_graph_world or last_episode(1, 2) == last_episode(2)
