"""Finds an environment's spaces, hooks and limits by running it briefly."""

import dataclasses
import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import closing
from typing import Any

import gymnasium as gym
import numpy as np

from tfrl.config.environment import EnvironmentConfig
from tfrl.environment.contract.generators import make_seeded, with_private_generators
from tfrl.environment.episodes import EpisodePlan, EpisodeStart
from tfrl.environment.failures import succeeds
from tfrl.environment.graph_world import GraphWorld
from tfrl.environment.items import Items
from tfrl.environment.names import with_names
from tfrl.environment.opening.factory import has_splits
from tfrl.environment.opening.raw_reward import layers_of, wrappers_of
from tfrl.environment.spec import EnvironmentSpec, agent_spaces
from tfrl.environment.stepping.parts import describer_of, open_runner
from tfrl.environment.stepping.runner import EnvRunner, StepResult, reset_with
from tfrl.spaces import masks
from tfrl.spaces.pointers import check_sets_exist
from tfrl.system import seeds
from tfrl.system.errors import UserError
from tfrl.system.global_generators import GlobalGenerators
from tfrl.system.messages import log
from tfrl.system.watchdog import watched

_PROBE_STEPS = 50


def describe(
    config: EnvironmentConfig,
    float_type: str,
    training: bool = True,
    check: Callable[[gym.Env], object] = lambda _: None,
) -> EnvironmentSpec:
    """Opens the environment, takes a step, and returns its spec. check: may refuse it first."""
    had_tensorflow = "tensorflow" in sys.modules
    env, draws_when_made = make_seeded(config, training, render=False, seed=0)
    with closing(env):
        check(env)
        spec = describer_of(env, _describe_single)(env, config, float_type, training)
        uses_tensorflow = "tensorflow" in sys.modules and (
            not had_tensorflow or _names_tensorflow(env)
        )
        return dataclasses.replace(
            spec,
            draws_when_made=draws_when_made,
            uses_tensorflow=uses_tensorflow or env.has_wrapper_attr("has_stored_opponent"),
            has_statistics=env.has_wrapper_attr("get_statistics"),
        )


def _describe_single(
    env: gym.Env, config: EnvironmentConfig, float_type: str, training: bool
) -> EnvironmentSpec:
    if hook := masks.find_hook(env, "get_table_layout"):  # Later instances keep to it.
        config = dataclasses.replace(config, table_layout=hook())
    spec = _declared(env, config, float_type, training)
    runner = EnvRunner(spec, config.env_type, env=env)
    if (size := runner.call_hook("get_dataset_size")) is not None:
        spec = dataclasses.replace(spec, items=_divide(int(size), config, training))
    start = probe_start(spec, 0)
    if needs_short_seeds := not _can_reset(env, start):  # Any other cause recurs below.
        _can_reset(env, start := start._replace(seed=seeds.short_seed(start.seed)))
    # Some change their spaces in reset(). --nostrict_contract keeps the first ones.
    spec = dataclasses.replace(
        _declared(env, config, float_type, training) if config.strict_contract else spec,
        items=spec.items,
        needs_short_seeds=needs_short_seeds,
        drops_seed=env.unwrapped._np_random_seed != start.seed,
        description=tuple(runner.call_hook("get_dataset_summary") or ()),
    )
    return with_names(_with_first_step(spec, env), env)


def _divide(size: int, config: EnvironmentConfig, training: bool) -> Items:
    """Holds items out for validation, and for tests too if the environment has no test split."""
    if size < 1:
        raise UserError(f"The {'training' if training else 'test'} split has no items.")
    share = config.held_out_share
    if has_splits(config):
        return Items(size, share if training and size > 1 else 0.0)
    if not share and not training:
        log.warning(
            "With --held_out_share=0, this test plays the items that the run trained on, unless "
            "its --env_kwargs name other data."
        )
    if not (items := Items(size, share, share)).count(seeds.Purpose.TRAINING):
        raise UserError(
            f"{size} items are too few to hold some out for validation and tests. Add more, or "
            "give the environment a `training` argument that chooses its split."
        )
    return items


def _declared(
    env: gym.Env, config: EnvironmentConfig, float_type: str, training: bool
) -> EnvironmentSpec:
    """What the environment's attributes say about it."""
    limits = [
        w._max_episode_steps for w in wrappers_of(env) if isinstance(w, gym.wrappers.TimeLimit)
    ]
    observations, actions = agent_spaces(
        config, env.observation_space, env.action_space, float_type
    )
    check_sets_exist(config.action_entities, [observations])
    return EnvironmentSpec(
        config,
        training,
        observations,
        actions,
        step_limit=min(limits, default=None),
        frames_per_second=env.metadata.get("render_fps"),
        is_graph_world=isinstance(getattr(env.unwrapped, "world", None), GraphWorld),
        agent_count=_agent_count(env),
    )


@watched()
def _can_reset(env: gym.Env, start: EpisodeStart) -> bool:
    with GlobalGenerators(0):
        return succeeds(lambda: reset_with(env.reset, start))


def _with_first_step(spec: EnvironmentSpec, env: gym.Env) -> EnvironmentSpec:
    """The spec with what a step shows: the mask's source and form, and the reward's shape."""
    probed = with_private_generators(spec)
    runner = EnvRunner(probed, spec.config.env_type, env=env)
    runner.expects_no_mask, runner.reward_shape = False, None
    source = None
    for _ in play_randomly(runner, 0, max_steps=1):  # Some leave the mask out of reset()'s info.
        if spec.actions.choice_count and not source:
            source = masks.find_mask_source(env, runner.raw_observation, runner.info)
            runner.spec = dataclasses.replace(probed, mask_source=source)
            if not runner.step_count:  # The step must be legal.
                runner.read_mask()
    assert runner.generators is not None
    spec = dataclasses.replace(
        spec,
        mask_source=source,
        reward_shape=runner.reward_shape or (),
        action_names=_action_names(runner),
        shared_generators=runner.generators.drawn_from(),
    )
    has_bits = any(isinstance(head.space, gym.spaces.MultiBinary) for head in spec.actions.heads)
    if source and has_bits and spec.config.strict_contract and not _masks_force_bits(runner):
        return dataclasses.replace(spec, actions=spec.actions.with_free_bits())
    return spec


def _masks_force_bits(runner: EnvRunner) -> bool:
    """Whether MultiBinary masks are in Gymnasium's form. Without a 2, it would leave no choice."""
    lenient = runner.spec.actions.with_free_bits()
    hook = masks.find_hook(runner.env, "action_masks")
    try:
        for result in play_randomly(runner, 0, _PROBE_STEPS):
            if not (result and result.is_over):
                masks.current_mask(lenient, hook, runner.raw_observation, runner.info)
    except masks.ForcedBits:
        return True
    return False


def _names_tensorflow(env: gym.Env) -> bool:
    """Whether a module that defines the environment or a wrapper has imported TensorFlow."""
    modules = [inspect.getmodule(type(each)) for each in layers_of(env)]
    held = (each for module in modules if module for each in vars(module).values())
    return any(inspect.ismodule(each) and each.__name__ in ("tensorflow", "keras") for each in held)


def _agent_count(env: gym.Env) -> int:
    count = env.get_wrapper_attr("agent_count") if env.has_wrapper_attr("agent_count") else 1
    return int(count) if isinstance(count, int | np.integer) and count > 0 else 1


def with_snapshots(spec: EnvironmentSpec) -> EnvironmentSpec:
    """The spec with `snapshot_size` measured, for --replay_snapshots."""
    with closing(open_runner(spec, spec.config.env_type)) as runner:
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
    return EpisodePlan(1, seeds.Purpose.PROBE, spec.items).start(number)


def play_randomly(
    runner: EnvRunner,
    number: int,
    max_steps: int,
    choose: Callable[[EnvRunner], Any] | None = None,
) -> Iterator[StepResult | None]:
    """Plays random legal actions, or those of `choose` where it gives one.

    Yields None after the reset, then each decision's result.
    """
    generator = seeds.generator(number, "probe")
    runner.reset(probe_start(runner.spec, number))
    yield None
    for _ in range(max_steps):
        if choose is None or (action := choose(runner)) is None:
            action = runner.spec.actions.random(runner.mask, generator)
        yield (result := runner.step(action))
        if result.is_over:
            return
