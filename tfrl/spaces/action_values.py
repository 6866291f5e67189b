"""Checks actions and observations that come from a user's rule or data against their space."""

from typing import Any

import numpy as np
from gymnasium import spaces

from tfrl.spaces.actions import Action, ActionSpec, CategoricalHead, ContinuousHead
from tfrl.spaces.nesting import pick

_SLACK = 1e-5
"""Of a bound's size. Numbers that were printed and read back may pass a bound by this much."""


class Misfit(Exception):
    """A value that its space does not hold. The message completes "the column ..."."""

    def __init__(self, row: int, column: str, problem: str) -> None:
        super().__init__(problem)
        self.row, self.column = row, column


def entry_name(name: str, size: int, index: int) -> str:
    """A head's entry as messages and CSV files name it. Several axes are counted as one."""
    return f"{name}[{index}]" if size > 1 else name


def check_values(name: str, values: np.ndarray, low: Any, high: Any, is_whole: bool) -> None:
    """Raises for the first of values [N, entries] that is outside the bounds [entries]."""
    is_fit = (values >= np.float64(low)) & (values <= np.float64(high))
    if values.dtype.kind == "f":
        is_fit &= np.isfinite(values) & (not is_whole or values == np.rint(values))
    if is_fit.all():
        return  # Quick for a rule's every action, and spares images a copy in floats.
    low, high = (np.broadcast_to(np.float64(each), values.shape[1:]) for each in (low, high))
    values = values.astype(np.float64)
    slack = 0 if is_whole else _SLACK * np.maximum(np.abs(values), 1)
    with np.errstate(invalid="ignore"):
        is_missing = ~np.isfinite(values)
        is_fraction = is_whole & (values != np.rint(values))
        is_outside = (values < low - slack) | (values > high + slack)
    for row, index in np.argwhere(is_missing | is_fraction | is_outside)[:1].tolist():
        value, column = values[row, index], entry_name(name, values.shape[1], index)
        if is_missing[row, index]:
            raise Misfit(row, column, "has no finite number")
        if is_fraction[row, index]:
            raise Misfit(row, column, f"is {value:g}, and must be a whole number")
        problem = f"is {value:g}, outside its range of {low[index]:g} to {high[index]:g}"
        raise Misfit(row, column, problem)


def check_head(head: CategoricalHead | ContinuousHead, values: np.ndarray) -> None:
    """Raises unless the head's space holds values [N, entries]."""
    if isinstance(head, CategoricalHead):
        check_values(head.name, values, head.start, head.start + head.sizes - 1, is_whole=True)
    else:
        check_values(head.name, values, head.low, head.high, head.space.dtype.kind != "f")


def check_legal(actions: ActionSpec, action: Action, mask: np.ndarray) -> None:
    """Raises for the first of N actions that mask [N, logits or 0] forbids."""
    if not mask.size:
        return
    is_legal = np.take_along_axis(mask, action.choices + actions.choice_offsets, 1)
    for row, choice in np.argwhere(~is_legal)[:1].tolist():
        for head in (each for each in actions.heads if isinstance(each, CategoricalHead)):
            if 0 <= (index := choice - head.columns.start) < len(head.sizes):
                value = action.choices[row, choice] + head.start[index]
                column = entry_name(head.name, len(head.sizes), index)
                raise Misfit(row, column, f"is {value}, which the action mask forbids")


def read_action(actions: ActionSpec, given: Any) -> tuple[list[np.ndarray], bool]:
    """One action's heads in their own shapes and types, and whether a number had to be clipped."""
    found, was_clipped = [], False
    for head in actions.heads:
        shape = head.space.shape
        try:
            values = np.asarray(pick(given, head.path), np.float64).reshape(shape)
        except (LookupError, TypeError, ValueError):
            raise Misfit(0, head.name, f"does not fit {head.space!s:.80}") from None
        if isinstance(head.space, spaces.Box) and np.isfinite(values).all():
            inside = np.clip(values, head.space.low, head.space.high)
            if (inside != values).any():
                was_clipped |= not np.allclose(inside, values, _SLACK, _SLACK)
            values = np.asarray(inside)
        check_head(head, values.reshape(1, -1))
        found.append(values.astype(head.space.dtype))
    return found, was_clipped
