"""Sums the numbers in each step's `info` over an episode, since the last step's may hide them."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tfrl.spaces.observations import MASK_KEY

SUM_SUFFIX = "_episode_sum"
_PLAIN_NUMBERS = frozenset((float, int, bool))
_NOT_FIGURES = frozenset((MASK_KEY, "active_actions", "TimeLimit.truncated"))


class InfoSums:
    """One episode's sums. A flag counts as 1, and a missing or NaN value as 0."""

    def __init__(self) -> None:
        self._sums: dict[Any, float] = {}

    def add(self, info: Mapping[Any, Any]) -> None:
        sums = self._sums
        for name, value in info.items():
            if type(value) not in _PLAIN_NUMBERS:
                if isinstance(value, float):  # NumPy's float64, for which this is the quickest.
                    value = float(value)
                elif isinstance(value, (np.generic, np.ndarray)) and value.size == 1:
                    value = value.item()
                if not isinstance(value, (int, float)):
                    continue
            if value == value:
                sums[name] = sums.get(name, 0.0) + value

    def statistics(self) -> dict[str, float]:
        return {f"{k}{SUM_SUFFIX}": v for k, v in self._sums.items() if k not in _NOT_FIGURES}


class VectorInfoSums:
    """`InfoSums` for B environments whose info holds arrays [B], as Gymnasium's vector forms do."""

    def __init__(self, count: int, ignored: tuple[str, ...]) -> None:
        self._count, self._ignored = count, _NOT_FIGURES.union(ignored)
        self._sums: dict[str, np.ndarray] = {}

    def add(self, info: Mapping[str, Any], is_live: np.ndarray) -> None:
        """is_live: bool [B], false where the environment was only reset."""
        for name, values in info.items():
            if name in self._ignored or name.startswith("_") or not isinstance(values, np.ndarray):
                continue
            if values.size == self._count and values.dtype.kind in "biuf":
                values = values.reshape(self._count)
                is_counted = is_live & (values == values) & info.get(f"_{name}", True)
                if name not in self._sums:
                    self._sums[name] = np.zeros(self._count)
                np.add(self._sums[name], values, out=self._sums[name], where=is_counted)

    def take(self, column: int) -> dict[str, float]:
        """The sums of the episode that has ended in this environment, whose next starts at 0."""
        statistics = {f"{k}{SUM_SUFFIX}": float(v[column]) for k, v in self._sums.items()}
        for sums in self._sums.values():
            sums[column] = 0
        return statistics
