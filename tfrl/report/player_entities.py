"""The player's table of each set: its entities at every step, and how the agent rated them."""

from typing import Any

import numpy as np

from tfrl.environment.episodes import Steps
from tfrl.environment.spec import EnvironmentSpec
from tfrl.report.pages import compact
from tfrl.spaces.actions import ActionSpec, Pointer
from tfrl.stats.episode_log import option_ratings

_MAX_NUMBERS, _MAX_FEATURES = 400_000, 24
_MOST_ROWS, _FEWEST_ROWS = 200, 8


def entity_data(spec: EnvironmentSpec, steps: Steps) -> list[dict[str, Any]]:
    """A long set is cut down to the entities that were chosen or rated highest."""
    tables = []
    for head in spec.observations.sets:
        assert head.entities is not None
        names, cells = spec.observations.names[head.name], steps.observation[head.name]
        pointers = [each for each in spec.actions.pointers if each.entities.name == head.name]
        ratings = [_ratings(spec.actions, each, steps) for each in pointers]
        width = min(names.size, _MAX_FEATURES)
        most = np.clip(_MAX_NUMBERS // (len(cells) * (width + 2)), _FEWEST_ROWS, _MOST_ROWS)
        shown = [
            _step(
                rows[:, :width], [(values[time], chosen[time]) for values, chosen in ratings], most
            )
            for time, rows in enumerate(head.entities.split(cells))
        ]
        actions = [spec.actions.names[each.action.name].title for each in pointers]
        tables.append(
            {
                "name": names.title,
                "features": [names.entry(index) for index in range(width)],
                "featuresLeftOut": names.size - width,
                "actions": actions,
                "hasQValues": spec.actions.has_q_values,
                "isGuess": any(not each.is_named for each in pointers),
                "steps": shown,
            }
        )
    return tables


def _ratings(actions: ActionSpec, pointer: Pointer, steps: Steps) -> tuple[np.ndarray, list[int]]:
    """Probabilities or Q-values [L, options], NaN where illegal, and the L choices."""
    chosen = steps.action.choices[:, pointer.action.columns.start].tolist()
    return option_ratings(actions, pointer.action, steps.policy), chosen


def _step(rows: np.ndarray, ratings: list[tuple[np.ndarray, int]], most: int) -> dict[str, Any]:
    count = len(rows)
    rated = [np.append(values, np.full(count, np.nan))[:count] for values, _ in ratings]
    chosen = [each for _, each in ratings]
    ranks = np.nan_to_num(rated[0], nan=-np.inf) if rated else np.zeros(count)
    ranks = np.where(np.isin(np.arange(count), chosen), np.inf, ranks)
    kept = np.sort(np.argsort(-ranks, kind="stable")[:most])
    return {
        "count": count,
        "indices": kept.tolist(),
        "rows": compact(rows[kept], 4),
        "ratings": [compact(each[kept], 4) for each in rated],
        "chosen": chosen,
    }
