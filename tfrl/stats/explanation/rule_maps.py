"""The learned rule: a part of the action as a function of the inputs that move it most."""

from typing import NamedTuple

import numpy as np

from tfrl.stats.explanation.effects import Effects, Input, Questioner
from tfrl.stats.input_ranges import Ranges

MAX_RULES = 6
_RESOLUTION, _STEPS_AVERAGED = 24, 8
_WORTH_AN_AXIS = 0.2
"""The second input gets an axis if its effect is at least this share of the first one's."""


class RuleMap(NamedTuple):
    component: int
    """Among the action's choices, and then its numbers."""
    inputs: list[Input]
    points: list[np.ndarray]
    """The values of each input."""
    decisions: np.ndarray
    """[second's points or 1, first's points, options or 1]: probabilities, or the mean number."""


def rule_maps(questioner: Questioner, effects: Effects, ranges: Ranges) -> list[RuleMap]:
    """The other inputs are those of some of the episode's steps, over which it averages."""
    is_entry = np.array([each.entry is not None for each in effects.inputs])
    importances = effects.values.mean(0).T * is_entry
    maps = []
    for component in np.flatnonzero(importances.max(1) > 0)[:MAX_RULES].tolist():
        own = importances[component]
        ranked = np.argsort(-own, kind="stable")[:2]
        inputs = [effects.inputs[i] for i in ranked if own[i] >= _WORTH_AN_AXIS * own.max()]
        points = [_points(questioner, each, ranges) for each in inputs]
        mesh = np.meshgrid(*points)
        cells = mesh[0].size
        most = questioner.row_budget // (MAX_RULES * cells)
        steps = questioner.spaced_steps(min(max(most, 1), _STEPS_AVERAGED))
        changes = {k: np.tile(v.ravel(), len(steps)) for k, v in zip(inputs, mesh, strict=True)}
        # A step's own mask would not suit other values of the inputs.
        ever_legal = questioner.masks.any(0, keepdims=True).repeat(cells * len(steps), 0)
        decided = questioner.ask(steps.repeat(cells), changes, ever_legal)
        part = questioner.decisions.component(decided, component)
        grid = part.reshape(len(steps), -1, len(points[0]), part.shape[1]).mean(0)
        maps.append(RuleMap(component, inputs, points, grid))
    return maps


def _points(questioner: Questioner, swept: Input, ranges: Ranges) -> np.ndarray:
    """Evenly spaced values that span the episode's, and the usual ones of training."""
    head, own = questioner.heads[swept.head], ranges[swept.head]
    visited = head.frames(questioner.episode.observation[head.name])[:, -1, swept.entry]
    ends = [own.around_mean(each)[swept.entry] for each in (-1.5, 1.5)]
    # Without the wildest, which would squeeze all others into a corner.
    low, high = np.quantile(visited, [0.02, 0.98], method="nearest").tolist()
    low, high = min(low, ends[0]), max(high, ends[1])
    if low == high:
        low, high = own.low[swept.entry], own.high[swept.entry]
    if head.dtype.kind != "f" or (np.array_equal(visited, visited.round()) and np.ptp(visited)):
        low, high = np.floor(low), np.ceil(high)
        return np.arange(low, high + 1, 1 + (high - low) // (2 * _RESOLUTION))
    return np.linspace(low, high, _RESOLUTION)
