"""Remembers which observations each running episode has had, for rewards that pay only once."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tfrl.spaces.observations import Observation

VisitKeys = Callable[[Observation], np.ndarray]
"""Maps observations [N, ...] to int64 keys [N], which are equal for those that count as one."""

MOST_REMEMBERED = 10_000
"""Beyond this, an episode forgets its oldest observation, so an endless one's memory is bounded."""


class Visits:
    """The observations that the running episodes of B environments have had."""

    def __init__(self, keys: VisitKeys, environment_count: int) -> None:
        self._keys = keys
        self._seen: list[dict[int, None]] = [{} for _ in range(environment_count)]

    def mark_first(
        self, before: Observation, after: Observation, is_live: np.ndarray, ends: np.ndarray
    ) -> np.ndarray:
        """Bool [T, B]: the decisions that led to an observation that is new to their episode.

        before, after [T, B, ...]. is_live, ends: bool [T, B], the decisions and episodes' ends.
        """
        is_first = np.zeros_like(is_live)
        for column, seen in enumerate(self._seen):
            keys = self._keys({name: each[:, column] for name, each in after.items()}).tolist()
            rows = zip(keys, is_live[:, column].tolist(), ends[:, column].tolist(), strict=True)
            for time, (key, is_decision, is_end) in enumerate(rows):
                if is_decision and not seen:
                    start = {name: each[time, None, column] for name, each in before.items()}
                    seen[int(self._keys(start)[0])] = None
                if is_decision and key not in seen:
                    is_first[time, column], seen[key] = True, None
                    if len(seen) > MOST_REMEMBERED:
                        del seen[next(iter(seen))]
                if is_end:
                    seen.clear()
        return is_first

    def forget(self) -> None:
        self._seen = [{} for _ in self._seen]

    def state(self) -> list[np.ndarray]:
        return [np.array(list(seen), np.int64) for seen in self._seen]

    def restore(self, state: list[Any]) -> None:
        self._seen = [dict.fromkeys(keys.tolist()) for keys in state]
