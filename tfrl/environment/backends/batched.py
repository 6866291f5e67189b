"""Opens the libraries that step many environments in one call: vector forms and EnvPool.

Tests play single Gymnasium environments, so each is set up to match those.
"""

import inspect
import warnings
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec, load_env_creator

from tfrl.environment.backends.next_step import NextStepBackend
from tfrl.environment.opening import atari, extras
from tfrl.environment.opening.factory import find_source
from tfrl.environment.spec import EnvironmentSpec
from tfrl.system.errors import UserError, one_line
from tfrl.system.seeds import short_seed

_LIMIT = "max_episode_steps"
_NO_LIMIT = 2**31 - 1


def stacks_itself(spec: EnvironmentSpec) -> bool:
    """Whether the batched back end can stack frames, as EnvPool does for Atari."""
    if spec.config.env_backend != "envpool":
        return False
    source = find_source(spec.config)
    return not callable(source) and atari.is_preprocessed(source, spec.config)


def has_vector_form(spec: EnvironmentSpec) -> bool:
    source = find_source(spec.config)
    if callable(source) or not source.vector_entry_point or source.additional_wrappers:
        return False
    return not extras.family_of(source.id)


def open_vector_form(spec: EnvironmentSpec, count: int, seed: int) -> NextStepBackend | None:
    """Opens the environment's own vector form; None if it does not match the single one."""
    source: Any = find_source(spec.config)
    arguments = _with_limit(spec, spec.step_limit)
    try:
        if not spec.step_limit and _has_own_limit(source):
            return None  # Vector forms share no way to say "no limit".
        vector = gym.make_vec(source, count, "vector_entry_point", **arguments)
    except (TypeError, ImportError, gym.error.Error):  # It needs other arguments or packages.
        return None
    next_step = gym.vector.AutoresetMode.NEXT_STEP
    if vector.metadata.get("autoreset_mode", next_step) != next_step:
        vector.close()
        return None
    return NextStepBackend(spec, vector, count, seed)


def open_envpool(spec: EnvironmentSpec, count: int, seed: int) -> NextStepBackend:
    envpool = extras.import_extra("envpool", "envpool", "--env_backend=envpool")
    task, arguments = _envpool_task(spec)
    if task not in envpool.list_all_envs():
        raise UserError(f"EnvPool has no {spec.config.env_type}. Use --env_backend=subprocess.")
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", message=".*precision lowered")
            vector = envpool.make_gymnasium(
                task, num_envs=count, seed=short_seed(seed) >> 1, **arguments
            )
            is_flat = isinstance(vector.single_observation_space, gym.spaces.Box)
    except (TypeError, ValueError) as error:
        raise UserError(
            f"EnvPool refuses these --env_kwargs. {one_line(error)} Use --env_backend=subprocess."
        ) from None
    if is_flat and isinstance(spec.observations.space, gym.spaces.Tuple):
        vector = _TupleObservations(vector)
    return NextStepBackend(spec, vector, count, seed=None)


class _TupleObservations:
    """Splits EnvPool's observations [B, N] into the N parts of Gymnasium's Tuple."""

    def __init__(self, pool: Any) -> None:
        self._pool = pool

    def reset(self) -> tuple[Any, ...]:
        return self._split(*self._pool.reset())

    def step(self, action: Any) -> tuple[Any, ...]:
        return self._split(*self._pool.step(action))

    def close(self) -> None:
        self._pool.close()

    def _split(self, observation: Any, *rest: Any) -> tuple[Any, ...]:
        return tuple(observation.T), *rest


def _envpool_task(spec: EnvironmentSpec) -> tuple[str | None, dict[str, Any]]:
    """EnvPool's id and arguments for this environment. The id is None if it can have none."""
    config = spec.config
    source = find_source(config)
    if callable(source) or source.additional_wrappers:
        return None, {}
    if atari.is_preprocessed(source, config):
        return atari.envpool_task(source, config, spec.action_names, spec.step_limit)
    family = extras.family_of(source.id)
    if family and family.extra == "minigrid" and spec.step_limit:
        raise UserError(
            "In EnvPool, a step limit also changes MiniGrid's rewards, but in tests it does not. "
            "Leave out max_episode_steps, or use --env_backend=subprocess."
        )
    if source.id.startswith("MiniGrid-MultiRoom"):
        raise UserError(
            "EnvPool lays MultiRoom out differently from MiniGrid, with doors that lead out of the "
            "rooms, so it would train on another task than the tests'. Leave out --env_backend."
        )
    is_lifted = source.max_episode_steps and not spec.step_limit
    return source.id, _with_limit(spec, _NO_LIMIT if is_lifted else spec.step_limit)


def _with_limit(spec: EnvironmentSpec, limit: int | None) -> dict[str, Any]:
    """--env_kwargs with this step limit, since only `gym.make` understands -1 and null."""
    arguments = {name: value for name, value in spec.config.env_kwargs.items() if name != _LIMIT}
    return arguments | ({_LIMIT: limit} if limit else {})


def _has_own_limit(source: EnvSpec) -> bool:
    """Whether the vector form would truncate episodes without being given a limit."""
    entry: Any = source.vector_entry_point
    creator = load_env_creator(entry) if isinstance(entry, str) else entry
    parameter = inspect.signature(creator).parameters.get(_LIMIT)
    return bool(source.max_episode_steps or (parameter and parameter.default))
