"""The player's plots of an episode's actions, and of the rules behind them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tfrl.environment.episodes import Steps
from tfrl.report.pages import compact
from tfrl.spaces.actions import ActionSpec, CategoricalHead, ContinuousHead
from tfrl.stats.episode_log import gaussians, legal_options, probabilities, q_values
from tfrl.stats.explanation.effects import Input, RuleMap
from tfrl.system.files import as_json

MAX_ACTION_PLOTS = 24
MAX_OPTIONS = 8


class _Part(NamedTuple):
    """One choice or number of the action."""

    head: CategoricalHead | ContinuousHead
    entry: int
    component: int
    """Its place among all choices, and then numbers."""


def action_data(
    actions: ActionSpec, steps: Steps, rules: list[RuleMap], inputs: list[Input]
) -> dict[str, Any]:
    """inputs: those that the player shows, to which a rule's axes refer."""
    parts = []
    for head in actions.heads:
        offset = actions.choice_count if isinstance(head, ContinuousHead) else 0
        components = range(offset + head.columns.start, offset + head.columns.stop)
        parts += [_Part(head, entry, component) for entry, component in enumerate(components)]
    by_component = {each.component: each for each in rules}
    plots: list[dict[str, Any]] = []
    for part in parts[:MAX_ACTION_PLOTS]:
        plots.append({"name": actions.names[part.head.name].entry(part.entry)})
        plots[-1] |= _plot(actions, part, steps)
        if rule := by_component.get(part.component):
            plots[-1] |= {"rule": _rule(actions, part, rule, inputs)}
    return {"actions": plots, "actionsLeftOut": len(parts) - len(plots)}


def _labels(actions: ActionSpec, head: CategoricalHead, entry: int) -> list[str]:
    return actions.names[head.name].options_of(entry, int(head.start[entry]), head.sizes[entry])


def _plot(actions: ActionSpec, part: _Part, steps: Steps) -> dict[str, Any]:
    head, entry = part.head, part.entry
    taken = head.decode(steps.action, np)[:, entry]
    if isinstance(head, ContinuousHead):
        mean, std = gaussians(actions, head, steps.policy)[..., entry]
        bounds = compact([head.low[entry], head.high[entry]]) if head.is_bounded else None
        series = {"taken": taken, "mean": mean, "spread": std}
        return {name: compact(each, 4) for name, each in series.items()} | {"bounds": bounds}
    labels, chosen = _labels(actions, head, entry), taken - head.start[entry]
    if actions.has_q_values:
        plot = _q_plot(q_values(head, steps.policy)[entry], chosen, labels)
    else:
        probs, legal = (read(head, steps.policy)[entry] for read in (probabilities, legal_options))
        plot = _probability_plot(probs, legal, chosen, labels)
    return {"taken": [labels[option] for option in chosen.tolist()]} | plot


def _rule(actions: ActionSpec, part: _Part, rule: RuleMap, inputs: list[Input]) -> dict[str, Any]:
    """Its grids are [second input's points or 1][first input's points]."""
    head, entry, decided = part.head, part.entry, rule.decisions
    axes = {
        "inputs": [inputs.index(each) for each in rule.inputs],
        "points": [compact(each) for each in rule.points],
    }
    if isinstance(head, ContinuousHead):
        means = head.centre[entry] + head.radius[entry] * decided[..., 0]
        return axes | {"mean": compact(means, 4)}
    labels = _labels(actions, head, entry)
    shown = _highest(decided.max((0, 1)))
    shares = as_json(decided[..., shown].transpose(2, 0, 1).round(3))
    return axes | {"options": [labels[option] for option in shown], "shares": shares}


def _probability_plot(
    probs: np.ndarray, legal: np.ndarray, chosen: np.ndarray, labels: Sequence[str]
) -> dict[str, Any]:
    """The likeliest options' probabilities, None if illegal. probs, legal [L, options]."""
    likeliest = _highest(probs.max(0))
    named = [labels[option] for option in likeliest]
    shown = np.where(legal, probs, np.nan).T[likeliest]
    if len(labels) > MAX_OPTIONS:
        named, shown = [*named, "others"], np.vstack([shown, 1 - np.nansum(shown, 0)])
    return {
        "takenShare": compact(probs[np.arange(len(chosen)), chosen], 3),
        "options": named,
        "shares": as_json(shown.round(3)),
    }


def _q_plot(values: np.ndarray, chosen: np.ndarray, labels: Sequence[str]) -> dict[str, Any]:
    """The Q-values of the options that come nearest the best. values [L, options]; chosen [L]."""
    gaps = np.nan_to_num(values - np.nanmax(values, 1, keepdims=True), nan=-np.inf)
    best = _highest((gaps == 0).sum(0) + np.exp(gaps.max(0)))
    return {
        "takenValue": compact(values[np.arange(len(chosen)), chosen]),
        "options": [labels[option] for option in best],
        "qValues": [compact(each) for each in values.T[best]],
        "optionsLeftOut": len(labels) - len(best),
    }


def _highest(scores: np.ndarray) -> np.ndarray:
    """The indices of the options with the highest scores, in their own order."""
    return np.sort(np.argsort(-scores, kind="stable")[:MAX_OPTIONS])
