"""Shows an environment to a policy as the columns of the log that it began with."""

import math
from typing import Any

import gymnasium as gym
import numpy as np

from tfrl.spaces.columns import ColumnGroup, ColumnLayout, LogColumn
from tfrl.spaces.masks import find_hook
from tfrl.spaces.nesting import assemble, bounds, is_text, leaves, pick
from tfrl.spaces.observations import MASK_KEY
from tfrl.system.errors import UserError


class ColumnAdapter(gym.Wrapper):
    """A Dict is matched by its keys. Any other space is matched by the names that the environment
    gives its entries, if those are the columns', and otherwise by their order.
    """

    def __init__(self, env: gym.Env, layout: ColumnLayout) -> None:
        super().__init__(env)
        self._layout = layout
        self.observation_space, self.action_space = layout.observed.space, layout.acted.space
        self._observed = _places(env, "observation", layout.observed)
        self._acted = _places(env, "action", layout.acted)
        meanings = find_hook(env, "get_action_meanings")
        self._meanings = [str(each).casefold() for each in meanings()] if meanings else []
        entries = _entries(env.action_space)
        if len(entries) != len(self._acted):
            raise _misfit("action", env.action_space, layout.acted)
        for column, place in zip(layout.acted.columns, self._acted, strict=True):
            self._check_range(column, *entries[place][1:])

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        seen, info = self.env.reset(seed=seed, **({} if options is None else {"options": options}))
        return self._observe(seen), _with_mask(info, seen)

    def step(self, action: Any) -> Any:
        values = np.empty(len(self._acted), object)
        values[self._acted] = self._layout.acted.decode(action, self.action_space)
        parts, space = [], self.env.action_space
        for _, leaf in leaves(space):
            own, values = np.split(values, [_size(leaf)])
            if is_text(leaf):
                parts.append(own[0])
            else:
                array = np.array([self._as_number(each, leaf) for each in own], leaf.dtype)
                is_scalar = isinstance(leaf, gym.spaces.Discrete)
                parts.append(array[0] if is_scalar else array.reshape(leaf.shape or ()))
        seen, reward, *ends, info = self.env.step(assemble(space, iter(parts)))
        return self._observe(seen), reward, *ends, _with_mask(info, seen)

    def get_observation_names(self) -> Any:
        return _names(self._layout.observed, self.observation_space)

    def get_action_names(self) -> Any:
        return _names(self._layout.acted, self.action_space)

    def _observe(self, seen: Any) -> Any:
        paths = (path for path, _ in leaves(self.env.observation_space) if path[:1] != (MASK_KEY,))
        values = np.concatenate([np.asarray(pick(seen, each), object).ravel() for each in paths])
        return self._layout.observed.encode(values[self._observed], self.observation_space)

    def _as_number(self, value: Any, leaf: Any) -> Any:
        if isinstance(value, str):
            return leaf.start + self._meanings.index(value.casefold())
        return value if leaf.dtype.kind == "f" else round(value)

    def _check_range(self, column: LogColumn, leaf: Any, entry: int) -> None:
        if column.is_text:
            known = {*self._meanings} if isinstance(leaf, gym.spaces.Discrete) else set()
            if not (is_text(leaf) or known >= {each.casefold() for each in column.options}):
                raise UserError(
                    f"The log's '{column.name}' is one of {', '.join(column.options)}. Give the "
                    "environment a Text for it, or a get_action_meanings() that lists these."
                )
            return
        low, high = (np.ravel(each)[entry] for each in bounds(leaf))
        slack = 1e-6 * max(abs(column.low), abs(column.high))
        if column.low < low - slack or column.high > high + slack:
            raise UserError(
                f"The log's '{column.name}' is from {column.low:g} to {column.high:g}, and the "
                f"environment takes {low:g} to {high:g}. It must act in the log's units."
            )


def _size(leaf: gym.Space) -> int:
    return math.prod(leaf.shape or ())


def _entries(space: gym.Space) -> list[tuple[str, gym.Space, int]]:
    """Each value that the space holds: its name, its leaf, and its place in that."""
    return [
        (".".join(map(str, path)) + (f"[{index}]" if _size(leaf) > 1 else ""), leaf, index)
        for path, leaf in leaves(space)
        if path[:1] != (MASK_KEY,)
        for index in range(_size(leaf))
    ]


def _places(env: gym.Env, side: str, group: ColumnGroup) -> list[int]:
    """For each column, its place among the entries of the environment's space."""
    space = getattr(env, f"{side}_space")
    names = [name for name, *_ in _entries(space)]
    is_dict = isinstance(space, gym.spaces.Dict)
    if not is_dict and (hook := find_hook(env, f"get_{side}_names")):
        given = np.ravel(np.array(hook(), object))
        names = list(map(str, given)) if len(given) == len(names) else names
    folded, wanted = ([each.casefold() for each in x] for x in (names, group.names))
    if set(wanted) <= set(folded):
        return [folded.index(each) for each in wanted]
    for place, name in enumerate(wanted):
        if not is_dict and name in folded and folded.index(name) != place:
            raise UserError(
                f"The environment's {side} is {', '.join(names)}, and the log's is "
                f"{', '.join(group.names)}. Give it all of these names, or this order."
            )
    if is_dict or len(names) != len(wanted):
        raise _misfit(side, space, group)
    return list(range(len(names)))


def _misfit(side: str, space: gym.Space, group: ColumnGroup) -> UserError:
    return UserError(
        f"The environment's {side} is {' '.join(str(space).split()):.200}, and the log's is "
        f"{', '.join(group.names)}. Give it these in this order, or as a Dict with these keys."
    )


def _with_mask(info: dict[str, Any], seen: Any) -> dict[str, Any]:
    is_observed = isinstance(seen, dict) and MASK_KEY in seen
    return {MASK_KEY: seen[MASK_KEY]} | info if is_observed else info


def _names(group: ColumnGroup, space: gym.Space) -> Any:
    """As the hooks of names give them."""
    parts: dict[str, Any] = {}
    for kind, places in group.parts.items():
        own = [group.columns[each] for each in places]
        by_name = {each.name: list(each.options) for each in own}
        parts[kind] = by_name if kind == "choices" else list(by_name)
    return parts if isinstance(space, gym.spaces.Dict) else parts.popitem()[1]
