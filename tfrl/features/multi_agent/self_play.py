"""Keeps the pool of past versions: adds to it, tallies the games against it, and rates them."""

from collections.abc import Sequence

import numpy as np

from tfrl.algorithms.feature import HookContext, Metrics, UpdateHook
from tfrl.environment.manager import Episode
from tfrl.environment.multi_agent.results import points_of
from tfrl.experience.batch import ExperienceBatch
from tfrl.networks.opponent_pool import scores_against_live

ELO_SCALE = 400 / np.log(10)
_GAMES_REMEMBERED = 50
"""For each slot. Older games fade, since the live policy has changed since."""
_LARGEST_LEAD = 2000.0


class PoolKeeper(UpdateHook):
    def __init__(self, context: HookContext, interval: int) -> None:
        """interval: the steps between snapshots."""
        assert context.global_network.opponent_pool is not None
        self._pool, self._lock = context.global_network.opponent_pool, context.lock
        self._global_step, self._interval = context.global_step, interval

    def on_episodes(self, episodes: Sequence[Episode]) -> None:
        with self._lock:
            records = self._pool.records
            slots = {
                number: slot for slot, number in enumerate(records["number"].tolist()) if number
            }
            games = [each for each in episodes if each.snapshot in slots]
            for name in ("games", "points"):
                records[name] *= np.exp(-len(games) / (_GAMES_REMEMBERED * len(records)))
            played = np.array([slots[each.snapshot] for each in games], int)
            points = [points_of(each.summary) for each in games]
            records["games"] += np.bincount(played, minlength=len(records))
            records["points"] += np.bincount(played, points, len(records))
            self._pool.records = records

    def before(self) -> None:
        """Takes a snapshot if one is due. The sync after the update gives it to the workers."""
        with self._lock:
            records, step = self._pool.records, self._global_step()
            if not records["number"].any() or step >= records["step"].max() + self._interval:
                slot = np.lexsort((records["number"], scores_against_live(records)))[0]
                records[slot] = records["number"].max() + 1, step, live_rating(records), 0, 0
                self._pool.store(int(slot))
                self._pool.records = records

    def metrics(self, batch: ExperienceBatch) -> Metrics:
        records = self._pool.records
        count = float(np.count_nonzero(records["number"]))
        return {"self_play_rating": live_rating(records), "self_play_pool_size": count}


def live_rating(records: np.ndarray) -> float:
    """The Elo rating at which the live policy's points against the pool are those expected.

    One more drawn game against the newest snapshot keeps it finite. The first snapshot has 0.
    """
    is_newest = np.arange(len(records)) == records["number"].argmax()
    games, points = records["games"] + is_newest, records["points"].sum() + 0.5
    ratings = records["rating"]
    low, high = ratings.min() - _LARGEST_LEAD, ratings.max() + _LARGEST_LEAD
    for _ in range(24):
        middle = (low + high) / 2
        expected = games @ (1 + np.tanh((middle - ratings) / (2 * ELO_SCALE))) / 2
        low, high = (middle, high) if expected < points else (low, middle)
    return round(float(low + high) / 2, 2) + 0.0
