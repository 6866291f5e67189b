"""The back end for Gymnasium's vector forms and EnvPool, which reset on the step after an end.

That step is marked as taking 0 steps, which keeps it out of every loss, counter and statistic.
"""

import contextlib
import copy
from collections.abc import Mapping
from typing import Any

import numpy as np

from tfrl.environment.backends.base import VectorStep, View
from tfrl.environment.episodes import Ending, numeric_fields, with_success
from tfrl.environment.info_sums import VectorInfoSums
from tfrl.environment.spec import EnvironmentSpec
from tfrl.environment.stepping.runner import GOOD_STEP, OrdinaryResults, step_result_dtype
from tfrl.spaces.actions import Action
from tfrl.spaces.nesting import assemble, pick
from tfrl.spaces.observations import MASK_KEY
from tfrl.system.errors import EnvironmentFailure, EnvironmentHung, UserError
from tfrl.system.watchdog import watched

_ENVPOOL_BOOKKEEPING = ("env_id", "elapsed_step", "reward", "terminated")


class NextStepBackend:
    """A `Backend` around a vector environment with next-step autoreset."""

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
        finals = {
            column: (
                {name: values[column] for name, values in view.observation.items()},
                Ending(
                    None, with_success(_statistics(info, column)) | self._info_sums.take(column)
                ),
            )
            for column in self._is_resetting.nonzero()[0].tolist()
        }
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
