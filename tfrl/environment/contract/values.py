"""Cheap checks during play: that observations fit their space, and that the action space stays."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from tfrl.environment.opening.raw_reward import wrappers_of
from tfrl.spaces.entities import Table
from tfrl.spaces.nesting import leaves
from tfrl.spaces.observations import Observation, ObservationHead, ObservationSpec
from tfrl.system.errors import UserError
from tfrl.system.messages import log

_SLACK = 1e-6
"""Relative, for float64 values in a float32 space."""
_FIX_IT = "Fix the environment; `tfrl check` may find the cause."
_RESIZE = "Correct the space's size or its `start`."
_AS_IT_IS = "The agent sees the value as it is."

Row = tuple[int, ...]
Locate = Callable[[Row], tuple[str, str]]
"""From a row of the batch to who gave it and when, as in ("Environment 2", " at its step 7")."""
_FIELDS = ("n", "nvec", "start", "low", "high")
CHANGED_SPACE = (
    "The action space has changed, and a policy has only one. Declare the largest space. Then "
    "forbid discrete options with {masks}, and scale continuous actions inside step()."
)


class Fault(NamedTuple):
    """The first wrong value of one kind in a head."""

    row: Row
    head: str
    what: str
    remedy: str
    is_fatal: bool

    def message(self, source: str, when: str) -> str:
        return f"{source} gave {self.what}{when}. {self.remedy}"


class ValueCheck:
    """Refuses NaN, infinities and unknown categories, and warns once of numbers out of bounds."""

    def __init__(self, observations: ObservationSpec, is_strict: bool) -> None:
        self._is_strict = is_strict
        arrays = (head for head in observations.all_heads if not head.entities)
        self._limits = {head: _limits(head.dtype, head.low, head.high) for head in arrays}
        self._layouts = observations.layouts
        tables = (table for each in self._layouts.values() for table in each.tables)
        self._entity_limits: dict[Table, Any] = {x: _limits(x.dtype, x.low, x.high) for x in tables}

    def enforce(
        self,
        observation: Observation,
        locate: Locate,
        is_used: np.ndarray | bool = True,
        label: str = "observation",
    ) -> None:
        """Raises on a fatal fault. The other arguments are those of `faults`."""
        for fault in self.faults(observation, is_used, label):
            if fault.is_fatal:
                raise UserError(fault.message(*locate(fault.row)))
            log.warning(fault.message(*locate(fault.row)))

    def faults(
        self,
        observation: Observation,
        is_used: np.ndarray | bool = True,
        label: str = "observation",
    ) -> list[Fault]:
        """The faults of observation [..., *head.shape], earliest first.

        is_used: bool [...]. The agent does not act on the other rows, so they need only be finite.
        """
        found: list[Fault] = []
        for head, limits in self._limits.items():
            if limits:
                values = observation[head.name]
                is_inside = (values >= limits[0]) & (values <= limits[1])
                if not is_inside.all():
                    found += self._explain(head, values, is_inside, is_used, label)
        for name, layout in self._layouts.items():
            for table in range(len(layout.tables)):
                found += self._of_entities(name, table, observation[name], is_used, label)
        return sorted(found)

    def _of_entities(
        self, name: str, table: int, cells: np.ndarray, is_used: np.ndarray | bool, label: str
    ) -> Iterator[Fault]:
        own = self._layouts[name].tables[table]
        rows, counts = self._layouts[name].rows(cells, table)
        rows, (low, high) = rows[:, : own.width], self._entity_limits[own]
        is_inside = (rows >= low) & (rows <= high)
        if is_inside.all() and not own.categories:
            return
        leading, owners = cells.shape[:-2], np.arange(len(counts)).repeat(counts)
        is_seen = np.broadcast_to(is_used, leading).flat[owners]
        label = label if name == "observation" else f"{label} '{name}'"
        is_finite, is_unknown = np.isfinite(rows).all(1), own.has_unknown_category(rows)
        is_outside = is_finite & ~is_unknown & ~is_inside.all(1) & is_seen
        for is_wrong, what, remedy in (
            (~is_finite, f"a NaN or infinite {label}", _FIX_IT),
            (is_unknown & is_seen, f"an unknown category in its {label}", _RESIZE),
            (is_outside, f"a value outside its space in its {label}", _AS_IT_IS),
        ):
            for owner in owners[is_wrong][:1]:
                row = tuple(map(int, np.unravel_index(owner, leading)))
                yield Fault(row, name, what, remedy, is_wrong is not is_outside)
        if is_outside.any():
            self._entity_limits[own] = _limits(own.dtype, np.array(-np.inf), np.array(np.inf))

    def _explain(
        self,
        head: ObservationHead,
        values: np.ndarray,
        is_inside: np.ndarray,
        is_used: np.ndarray | bool,
        label: str,
    ) -> list[Fault]:
        label = label if head.name == "observation" else f"{label} '{head.name}'"
        shape = (*values.shape[: values.ndim - len(head.shape)], head.size)
        values, is_inside = values.reshape(shape), is_inside.reshape(shape)
        is_finite, faults = np.isfinite(values), []
        for *row, _ in np.argwhere(~is_finite)[:1].tolist():
            faults.append(Fault(tuple(row), head.name, f"a NaN or infinite {label}", _FIX_IT, True))
        is_outside = is_finite & ~is_inside & np.asarray(is_used)[..., None]
        for *row, entry in np.argwhere(is_outside)[:1].tolist():
            place = f"Entry {entry} is {values[(*row, entry)]:.6g}, and the space allows"
            allowed = f"{place} {head.low.flat[entry]:.6g} to {head.high.flat[entry]:.6g}."
            if is_category := head.kind != "number":
                what = f"an unknown category in its {label}"
                remedy = f"{allowed} {_RESIZE}"
            else:
                what = f"a value outside its space in its {label}"
                remedy = f"{allowed} {_AS_IT_IS}"
            if not (is_fatal := is_category and self._is_strict):
                self._limits[head] = _limits(head.dtype, np.array(-np.inf), np.array(np.inf))
            faults.append(Fault(tuple(row), head.name, what, remedy, is_fatal))
        return faults


def non_finite_error(environment: str, field: str, step: int) -> UserError:
    return UserError(f"{environment} gave a NaN or infinite {field} at its step {step}. {_FIX_IT}")


def _limits(
    dtype: np.dtype, low: np.ndarray, high: np.ndarray
) -> tuple[np.ndarray, np.ndarray] | None:
    """Finite bounds in this type, which NaN fails too. None if nothing can fail them."""
    is_float = dtype.kind == "f"
    widest = np.finfo(dtype) if is_float else np.iinfo(dtype)
    if not is_float and np.all(low <= widest.min) and np.all(high >= widest.max):
        return None

    def finite(bound: np.ndarray, direction: int) -> np.ndarray:
        with np.errstate(over="ignore", invalid="ignore"):
            wide = bound.astype(np.float64)
            wide = np.where(np.isinf(wide), wide, wide + direction * _SLACK * is_float * abs(wide))
        return np.clip(wide, widest.min, widest.max).astype(dtype)

    return finite(low, -1), finite(high, 1)


class ActionSpaceWatch:
    """Compares an environment's action space with the one that the policy was built for."""

    def __init__(self, env: gym.Env, expected: gym.Space, refuse: Callable[..., None]) -> None:
        self._refuse = refuse
        overriding = (each for each in wrappers_of(env) if each._action_space is not None)
        self.owner = next(overriding, env.unwrapped)
        """The layer that defines the space. Asking it spares a lookup through each wrapper."""
        self.seen = self.owner.action_space
        """While the owner has this very object, only a change in place is left to `check` for."""
        self._expected, self._outline = expected, outline(expected)

    def check(self) -> None:
        self.seen = self.owner.action_space
        if outline(self.seen) != self._outline:
            self._refuse(
                CHANGED_SPACE.format(masks="an action_masks() method"),
                f" It was {self._expected!s:.80}, and is now {self.seen!s:.80}.",
            )


def outline(space: gym.Space) -> list[Any]:
    """What a policy depends on in a space. It is quicker to compare than the space itself."""
    if type(space) is gym.spaces.Discrete:
        return [space.n, space.start]
    return [
        (path, leaf.shape, [np.asarray(own[k]).tolist() for k in _FIELDS if k in own])
        for path, leaf in leaves(space)
        for own in (vars(leaf),)
    ]
