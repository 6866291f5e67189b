"""Means over episodes and over updates."""

import collections
import math
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from tfrl.environment.episodes import SUCCESS_KEYS
from tfrl.environment.summaries import SUM_SUFFIX

ACTIVITIES = ("environment", "acting", "learning", "recording")
_AT_BOUND = 0.98
"""On the scale of -1 to 1. A squashed action never quite reaches its bound."""
_IDENTIFIERS = ("seed", "episode", "data_id", "global_step", "environment")


def means_of(rows: Collection[Mapping[str, Any]]) -> dict[str, float]:
    """Each numeric field's mean over the rows in which it is finite.

    If that is not all of them, `{field}_share` gives the fraction. But a flag that is only ever
    raised, success, and an episode's sum count as 0 where they are missing.
    """
    columns = collections.defaultdict(list)
    for row in rows:
        for name, value in row.items():
            if isinstance(value, int | float) and math.isfinite(value) and name not in _IDENTIFIERS:
                columns[name].append(value)
    means = {}
    for name, values in columns.items():
        if name in SUCCESS_KEYS or all(each is True for each in values):
            values += [0] * (len(rows) - len(values))
        elif name.endswith(SUM_SUFFIX):
            values += [0] * sum(name not in row for row in rows)
        means[name] = math.fsum(values) / len(values)
        if len(values) < len(rows):
            means[f"{name}_share"] = len(values) / len(rows)
    return means


def episode_statistics(episodes: Collection[Mapping[str, Any]]) -> dict[str, float]:
    """`means_of`, with the range and the standard deviation of the return."""
    rewards = np.array([episode["extrinsic_reward"] for episode in episodes])
    if not len(rewards):
        return {}
    return means_of(episodes) | {
        "extrinsic_reward_std": float(rewards.std()),
        "extrinsic_reward_min": float(rewards.min()),
        "extrinsic_reward_max": float(rewards.max()),
    }


def without_success(statistics: Mapping[str, float]) -> dict[str, float]:
    """Zeros for its success rates and episodes' sums: what later episodes omit did not happen."""
    return {name: 0.0 for name in statistics if name in SUCCESS_KEYS or name.endswith(SUM_SUFFIX)}


class TrainingStatistics:
    """Accumulates episodes, update metrics and timings between two reports."""

    def __init__(self, window: int, episode_count: int, latest: list[dict[str, Any]]) -> None:
        self.episode_count = episode_count
        self.latest_episodes = collections.deque(latest, maxlen=window)
        self.has_replayed = False
        self._last_update: dict[str, float] = {}
        self._no_success: dict[str, float] = {}
        self._begin_report()

    def _begin_report(self) -> None:
        self._updates: list[dict[str, float]] = []
        self._replays: list[dict[str, float]] = []
        self._own: dict[str, float] = {}
        self._sums: dict[str, float] = collections.defaultdict(float)
        self._unreported_episodes = 0
        self._steps = 0
        self._reward = 0.0
        self._at_bounds = self._decisions = np.zeros(1)
        self._seconds = dict.fromkeys(ACTIVITIES, 0.0)

    def add_rollout(self, episodes: list[dict[str, Any]], steps: int, raw_reward: float) -> None:
        self.latest_episodes.extend(episodes)
        self.episode_count += len(episodes)
        self._unreported_episodes += len(episodes)
        for episode in episodes:
            for name, value in episode.items():
                if name.endswith(SUM_SUFFIX) and math.isfinite(value):
                    self._sums[name] += value
        self._steps += steps
        self._reward += raw_reward

    def add_numbers(self, numbers: np.ndarray, is_taken: np.ndarray) -> None:
        """Counts the continuous actions that are at their bounds. Both [N, bounded numbers]."""
        self._at_bounds = self._at_bounds + ((np.abs(numbers) > _AT_BOUND) & is_taken).sum(0)
        self._decisions = self._decisions + is_taken.sum(0)

    def add_update(self, metrics: dict[str, float]) -> None:
        self._updates.append(metrics)
        self._last_update |= metrics

    def add_replay(self, metrics: dict[str, float]) -> None:
        self._replays.append(metrics)
        self._last_update |= metrics
        self.has_replayed = True

    def add_own(self, metrics: dict[str, float]) -> None:
        """Figures from a user's hook. The next report has the latest of each."""
        self._own |= metrics

    def latest(self) -> dict[str, float]:
        """The last update's metrics, and the statistics of the latest episodes."""
        episodes = self._no_success | episode_statistics(self.latest_episodes)
        return episodes | {"episode_count": self.episode_count} | self._last_update

    def add_seconds(self, seconds: Mapping[str, float]) -> None:
        for activity, spent in seconds.items():
            self._seconds[activity] += spent

    def take_report(self) -> dict[str, float]:
        """Returns the metrics since the last report, and resets. Episodes use a sliding window."""
        report = episode_statistics(self.latest_episodes) | {"episode_count": self.episode_count}
        if self._unreported_episodes > len(self.latest_episodes):
            # The window would miss a rare event in the episodes that have already left it.
            report |= {k: total / self._unreported_episodes for k, total in self._sums.items()}
        report = self._no_success | report
        self._no_success = without_success(report)
        if self._steps:
            report["rollout_reward_per_step"] = self._reward / self._steps
        if self._decisions.any():
            shares = self._at_bounds / np.maximum(self._decisions, 1)
            report["action_saturation"] = float(shares.max())
        if self._updates:
            report |= means_of(self._updates)
            if "kl" in report:
                report["kl_max"] = max(each["kl"] for each in self._updates)
            report["skipped_steps"] = sum(each.get("skipped_steps", 0) for each in self._updates)
        if self._replays:
            report |= means_of(self._replays) | {"replay_update_count": len(self._replays)}
            skipped = report.pop("replay_skipped_steps") * len(self._replays)
            report["skipped_steps"] = report.get("skipped_steps", 0) + round(skipped)
            report["replay_size"] = self._replays[-1]["replay_size"]
        report |= {f"time_{activity}": spent for activity, spent in self._seconds.items()}
        report = self._own | report
        self._begin_report()
        return report
