"""Means over episodes and over updates."""

import collections
import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

_IDENTIFIERS = ("seed", "episode", "data_id", "global_step", "environment")


def means_of(rows: Iterable[Mapping[str, Any]]) -> dict[str, float]:
    """Each numeric field's mean over the rows in which it is finite."""
    columns = collections.defaultdict(list)
    for row in rows:
        for name, value in row.items():
            if isinstance(value, int | float) and math.isfinite(value):
                columns[name].append(value)
    return {k: math.fsum(v) / len(v) for k, v in columns.items() if k not in _IDENTIFIERS}


def episode_statistics(episodes: Iterable[Mapping[str, Any]]) -> dict[str, float]:
    """`means_of`, with the spread of the return."""
    rewards = np.array([episode["extrinsic_reward"] for episode in episodes])
    if not len(rewards):
        return {}
    return means_of(episodes) | {
        "extrinsic_reward_std": float(rewards.std()),
        "extrinsic_reward_min": float(rewards.min()),
        "extrinsic_reward_max": float(rewards.max()),
    }


class TrainingStatistics:
    def __init__(self, window: int, episode_count: int) -> None:
        self.episode_count = episode_count
        self._episodes: collections.deque[dict[str, Any]] = collections.deque(maxlen=window)
        self._updates: list[dict[str, float]] = []
        self._steps = 0
        self._reward = 0.0

    def add_rollout(self, episodes: list[dict[str, Any]], steps: int, raw_reward: float) -> None:
        self._episodes.extend(episodes)
        self.episode_count += len(episodes)
        self._steps += steps
        self._reward += raw_reward

    def add_update(self, metrics: dict[str, float]) -> None:
        self._updates.append(metrics)

    def take_report(self) -> dict[str, float]:
        """Episode figures cover the window; the others cover the time since the last report."""
        report = episode_statistics(self._episodes) | {"episode_count": self.episode_count}
        if self._steps:
            report["rollout_reward_per_step"] = self._reward / self._steps
        if self._updates:
            report |= means_of(self._updates)
            report["skipped_steps"] = sum(each["skipped_steps"] for each in self._updates)
        self._updates, self._steps, self._reward = [], 0, 0.0
        return report
