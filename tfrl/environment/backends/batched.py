"""The back end for libraries that step many environments in one call: vector forms and EnvPool.

Tests play single Gymnasium environments, so each is set up to match those.
"""

import contextlib
import copy
import inspect
import warnings
from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec

from tfrl.environment.backends.base import OrdinaryResults, VectorStep, View, step_result_dtype
from tfrl.environment.episodes import Ending, numeric_fields, with_success
from tfrl.environment.opening import atari, extras
from tfrl.environment.opening.sources import find_source, load_entry
from tfrl.environment.spec import EnvironmentSpec
from tfrl.environment.stepping.runner import GOOD_STEP
from tfrl.environment.summaries import VectorInfoSums
from tfrl.spaces.actions import Action
from tfrl.spaces.nesting import assemble, pick
from tfrl.spaces.observations import MASK_KEY
from tfrl.system.errors import EnvironmentFailure, EnvironmentHung, UserError, one_line
from tfrl.system.seeds import short_seed
from tfrl.system.watchdog import watched

_LIMIT = "max_episode_steps"
_NO_LIMIT = 2**31 - 1
_ENVPOOL_BOOKKEEPING = ("env_id", "elapsed_step", "reward", "terminated")


class NextStepBackend:
    """A `Backend` around a vector environment that resets on the step after an end.

    That step is marked as taking 0 steps, which keeps it out of every loss, counter and statistic.
    """

    def __init__(self, spec: EnvironmentSpec, vector: Any, count: int, seed: int | None) -> None:
        self.count = count
        self._spec = spec
        self._vector = vector
        self._seed = seed
        self._result_dtype = step_result_dtype(spec)
        self._empty = np.empty((count, 0), bool)
        self._is_resetting = np.zeros(count, bool)
        self._lives = np.zeros(count)
        self._info_sums = VectorInfoSums(count, _ENVPOOL_BOOKKEEPING)
        self._context = np.tile(spec.context.first, (count, 1))
        self._has_states = self._any_resets = False
        self._ordinary = OrdinaryResults(spec, count)
        self._is_tuple = isinstance(spec.observations.space, gym.spaces.Tuple)
        self._is_plain = not spec.context.size and not spec.config.terminal_on_life_loss

    def reset(self) -> View:
        seed = {} if self._seed is None else {"seed": self._seed}
        observation, _ = self._call("reset", **seed)
        # Gymnasium's classic vector forms keep `state` as [S, B], which lets episodes be redrawn.
        state = getattr(getattr(self._vector, "unwrapped", None), "state", None)
        self._has_states = isinstance(state, np.ndarray) and state.shape[1:] == (self.count,)
        return self._view(observation)

    def step(self, action: Action) -> VectorStep:
        actions = self._spec.actions
        heads = actions.decode_heads(action)
        decoded = assemble(actions.space, iter(heads)) if actions.heads[0].path else heads[0]
        given = copy.deepcopy(decoded) if self._spec.context.size else decoded  # It may change it.
        observation, reward, terminated, truncated, info = self._call("step", given)
        if MASK_KEY in info or "active_actions" in info:
            raise UserError("Vector forms cannot pass on masks. Add --nouse_vector_form.")
        if info:
            self._info_sums.add(info, ~self._is_resetting)
        ended = np.logical_or(terminated, truncated)
        if self._is_plain and not (self._any_resets or GOOD_STEP in info or ended.any()):
            return VectorStep(self._view(observation), self._ordinary(reward), {}, {})
        is_live, context = ~self._is_resetting, self._spec.context
        if context.size:
            after = context.after(self._context, decoded, reward)
            self._context = np.where(is_live[:, None], after, context.first)
        view = self._view(observation, np.logical_not(terminated))
        result = np.zeros(self.count, self._result_dtype)
        result["raw_reward"] = result["step_rewards"][:, 0] = reward * is_live
        result["steps"] = is_live
        result["terminated"], result["truncated"] = terminated, truncated
        result["is_over"] = self._is_resetting = ended
        if self._spec.config.terminal_on_life_loss and "lives" in info:
            result["terminated"] |= is_live & (info["lives"] < self._lives)
            self._lives = np.array(info["lives"])
        if GOOD_STEP in info:
            result["is_flagged"] = info[GOOD_STEP]
        finals = {}
        for column in self._is_resetting.nonzero()[0].tolist():
            last = {name: values[column] for name, values in view.observation.items()}
            statistics = with_success(_statistics(info, column)) | self._info_sums.take(column)
            finals[column] = last, Ending(None, statistics)
        self._any_resets = bool(finals)
        return VectorStep(view, result, {}, finals)

    def close(self) -> None:
        with contextlib.suppress(EnvironmentFailure):  # It must not hide an earlier error.
            self._call("close")

    @watched()
    def _call(self, method: str, *arguments: Any, **named: Any) -> Any:
        try:
            return getattr(self._vector, method)(*arguments, **named)
        except EnvironmentHung:
            raise
        except (Exception, SystemExit) as error:
            raise EnvironmentFailure(f"The vector environment failed in {method}().") from error

    def _view(self, nested: Any, is_used: np.ndarray | bool = True) -> View:
        if self._is_tuple and isinstance(nested, np.ndarray):
            nested = nested.T  # EnvPool gives the N parts of a Tuple as one array [B, N].
        observation = {}
        for head in self._spec.observations.heads:
            values = head.convert(pick(nested, head.path), is_used)
            if values.shape[1:] != head.shape:
                if values.size != self.count * head.size:
                    raise UserError(
                        f"This back end shapes '{head.name}' {values.shape[1:]}, but tests would "
                        f"see {head.shape}. Use --env_backend=subprocess."
                    )
                values = values.reshape(self.count, *head.shape)
            observation[head.name] = values
        states = self._vector.unwrapped.state.T.copy() if self._has_states else self._empty
        observation = self._spec.context.add_to(observation, self._context)
        return View(observation, self._empty, states, self._empty)


def _statistics(info: Mapping[str, Any], column: int) -> dict[str, float]:
    return numeric_fields(
        {
            name: values[column]
            for name, values in info.items()
            if isinstance(values, np.ndarray)
            and not name.startswith("_")
            and name not in _ENVPOOL_BOOKKEEPING
            and (f"_{name}" not in info or info[f"_{name}"][column])
        }
    )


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
            _ = vector.single_observation_space  # It warns when this is first built.
    except (TypeError, ValueError) as error:
        raise UserError(
            f"EnvPool refuses these --env_kwargs. {one_line(error)} Use --env_backend=subprocess."
        ) from None
    return NextStepBackend(spec, vector, count, seed=None)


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
    creator = load_entry(source.vector_entry_point)
    parameter = inspect.signature(creator).parameters.get(_LIMIT)
    return bool(source.max_episode_steps or (parameter and parameter.default))
