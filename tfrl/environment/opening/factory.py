"""Builds the Gymnasium environment that the settings describe."""

import contextlib
import inspect
import os
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium as gym

from tfrl.config.environment import EnvironmentConfig
from tfrl.environment.graph_world import GraphWorld
from tfrl.environment.multi_agent.adapters import adapt, is_pettingzoo, lengthen_episodes
from tfrl.environment.opening import atari
from tfrl.environment.opening.column_adapter import ColumnAdapter
from tfrl.environment.opening.raw_reward import add_raw_reward_meter, wrappers_of
from tfrl.environment.opening.sources import find_source, load_entry
from tfrl.environment.table_layout import OPENING
from tfrl.system.errors import CannotOpen, UserError, one_line
from tfrl.system.files import start_folder
from tfrl.system.imports import load_object
from tfrl.system.watchdog import SECONDS_TO_START, watched

_RENDER_MODES = ("rgb_array", "ansi")


@watched(SECONDS_TO_START)
def make_environment(config: EnvironmentConfig, training: bool, render: bool = False) -> gym.Env:
    """Builds the environment with its wrappers. training: which split of a data set to use."""
    opening = OPENING.set(config)
    try:
        env = _from_either_folder(lambda: _make_bare(config, training, render))
        env = add_raw_reward_meter(env, bool(config.env_wrappers))
        for reference in config.env_wrappers:
            env = load_object(reference, "env_wrappers")(env)
            _check_is_environment(env, f"--env_wrappers: {reference}")
        if config.columns:
            env = ColumnAdapter(env, config.columns)
    except UserError:
        raise
    except (gym.error.DependencyNotInstalled, ImportError) as error:
        raise UserError(f"{config.env_type} lacks a package. {one_line(error)}") from error
    except (Exception, SystemExit) as error:
        raise CannotOpen(f"Creating {config.env_type} failed.") from error
    finally:
        OPENING.reset(opening)
    return env


def _from_either_folder(make: Callable[[], gym.Env]) -> gym.Env:
    """After an earlier instance's os.chdir, a new one may need that folder or the command's."""
    if Path.cwd() != start_folder():
        with contextlib.suppress(OSError, UserError):
            return make()
        os.chdir(start_folder())
    return make()


def _make_bare(config: EnvironmentConfig, training: bool, render: bool) -> gym.Env:
    source = find_source(config)
    if callable(source):
        env = source(**_arguments(source, config, config.env_kwargs, training, render))
        if is_pettingzoo(env):
            return _make_game(env, source, config, training, render)
        if isinstance(env, GraphWorld):
            from tfrl.environment.opening.graph_adapter import GraphWorldEnv

            env = GraphWorldEnv(env)
        _check_is_environment(env, f"--env_type: {config.env_type}")
        if config.max_episode_steps and config.lift_step_limits:
            _lift_limits(env, config.max_episode_steps)
        limit = config.max_episode_steps or getattr(env.unwrapped, "graph_step_limit", None)
        return gym.wrappers.TimeLimit(env, limit) if limit else env

    given = dict(config.env_kwargs)
    limit = _checked_limit(given.pop("max_episode_steps", None))
    limit = config.max_episode_steps or limit
    creator = load_entry(source.entry_point)
    arguments = _arguments(creator, config, source.kwargs | given, training, render)
    arguments.pop("max_episode_steps", None)  # The entry's own, which gym.make passes on itself.
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", message=".*is out of date")
        if not atari.is_preprocessed(source, config):
            return gym.make(source, limit, disable_env_checker=True, **arguments)
        env = atari.make_preprocessed(source, config, arguments)
    return gym.wrappers.TimeLimit(env, limit) if limit and limit > 0 else env


def _check_is_environment(env: Any, origin: str) -> None:
    if not isinstance(env, gym.Env):
        raise UserError(f"{origin} gave a {type(env).__name__}. {_remedy(env)}")
    for name in ("observation_space", "action_space"):
        if not isinstance(getattr(env, name, None), gym.Space):
            raise UserError(f"{origin} has no {name}. Set it to a Gymnasium space in __init__.")


def _remedy(given: Any) -> str:
    if hasattr(given, "num_envs") or isinstance(given, list | tuple):
        return (
            "tfrl makes the copies itself: return one gymnasium.Env, and give their number as "
            "--environment_count."
        )
    if callable(given):
        return "Call it, and return the environment that it makes."
    return "Derive it from gymnasium.Env, or from PettingZoo's AECEnv or ParallelEnv."


def _lift_limits(env: gym.Env, limit: int) -> None:
    """--max_episode_steps replaces the limits that a factory has set, as it does a registry's."""
    for wrapper in wrappers_of(env):
        if isinstance(wrapper, gym.wrappers.TimeLimit):
            wrapper._max_episode_steps = max(wrapper._max_episode_steps, limit)


def _make_game(
    game: Any, source: Callable[..., Any], config: EnvironmentConfig, training: bool, render: bool
) -> gym.Env:
    """PettingZoo's factories take any arguments, so only an instance tells its render modes."""
    if config.env_wrappers:
        raise UserError(
            "--env_wrappers does not work with several agents. Apply PettingZoo's or SuperSuit's "
            "wrappers in a function, and give that as --env_type."
        )
    modes = getattr(game, "metadata", {}).get("render_modes", ())
    mode = next((each for each in _RENDER_MODES if each in modes), None)
    if render and mode and getattr(game, "render_mode", None) != mode:
        arguments = _arguments(source, config, config.env_kwargs, training, render=False)
        with contextlib.suppress(TypeError):  # It takes no such argument.
            game = source(**arguments | {"render_mode": mode})
    if config.max_episode_steps and config.lift_step_limits:
        lengthen_episodes(game, config.max_episode_steps)
    return adapt(game, config.max_episode_steps)


def _checked_limit(limit: Any) -> int | None:
    """`max_episode_steps` from --env_kwargs, which means what it does to `gym.make`."""
    if limit is None or (isinstance(limit, int) and (limit > 0 or limit == -1)):
        return limit
    raise UserError(
        f"--env_kwargs: max_episode_steps is {limit!r}. Give a positive whole number, -1 for no "
        "limit, or null for the environment's own."
    )


def _arguments(
    creator: Callable[..., Any],
    config: EnvironmentConfig,
    given: dict[str, Any],
    training: bool,
    render: bool,
) -> dict[str, Any]:
    signature = inspect.signature(creator)
    parameters = signature.parameters
    takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
    arguments = dict(given)
    if _takes_training(creator):
        arguments["training"] = training
    declared = getattr(creator, "metadata", None)
    modes = declared.get("render_modes") if isinstance(declared, dict) else None
    if render and ("render_mode" in parameters or (takes_any and modes)):
        mode = next((m for m in _RENDER_MODES if m in (modes or ["rgb_array"])), None)
        arguments["render_mode"] = mode
    try:
        signature.bind(**arguments)
    except TypeError as error:
        raise UserError(
            f"--env_kwargs do not fit {config.env_type}: {error}. "
            f"It takes: {', '.join(parameters) or 'no arguments'}."
        ) from None
    return arguments


def import_environment(config: EnvironmentConfig) -> Any:
    """Imports the class or function that makes the environment, without making one."""
    source = find_source(config)
    return source if callable(source) else load_entry(source.entry_point)


def has_splits(config: EnvironmentConfig) -> bool:
    """Whether the environment takes a `training` argument that selects its split."""
    return _takes_training(import_environment(config))


def _takes_training(creator: Callable[..., Any]) -> bool:
    """Whether it takes `training`: by name, or through **kwargs to a base class that names it."""
    for each in getattr(creator, "__mro__", [creator]):
        parameters = inspect.signature(each.__init__ if inspect.isclass(each) else each).parameters
        if "training" in parameters:
            return True
        if all(parameter.kind is not parameter.VAR_KEYWORD for parameter in parameters.values()):
            break
    return False
