"""Decides which composite batches enter the replay store, and how."""

import collections
import functools
from typing import Any, NamedTuple

from tfrl.config.replay import ReplayConfig
from tfrl.experience.composite import CompositeBatch
from tfrl.experience.replay.priorities import priorities_of
from tfrl.experience.replay.store import ReplayStore
from tfrl.system import seeds

_LOW_PRIORITY_ADMISSION_RATE = 0.2
"""The probability that a full store takes a trajectory that does not beat its mean priority."""


class AdmissionRules(NamedTuple):
    replay: ReplayConfig
    seed: int
    max_unrewarded: int
    """How many of an episode's composite batches may wait for its first reward."""


class Admission:
    """Filters composite batches by reward and priority, and stores the rest. Not thread-safe."""

    def __init__(self, rules: AdmissionRules, store: ReplayStore) -> None:
        self._config, self._seed, self._store = rules.replay, rules.seed, store
        self._max_unrewarded = rules.max_unrewarded
        self._unrewarded: dict[int, collections.deque[CompositeBatch]] = {}
        self._rewarded: set[int] = set()
        self._generator = seeds.generator(self._seed, "admission", store.storage.next_id)

    def offer_all(self, composites: list[CompositeBatch]) -> None:
        for composite in composites:
            self.offer(composite)

    def offer(self, composite: CompositeBatch) -> None:
        if not self._config.replay_only_best_batches:
            self._add(composite)
            return
        # An episode's earlier parts wait until it is known whether a reward follows.
        episode = composite.episode
        waiting = self._unrewarded.pop(episode, collections.deque(maxlen=self._max_unrewarded))
        if episode in self._rewarded or composite.steps.reward.any():
            self._rewarded.add(episode)
            for each in (*waiting, composite):
                self._add(each)
        elif not composite.ends_episode:
            waiting.append(composite)
            self._unrewarded[episode] = waiting
        if composite.ends_episode:
            self._rewarded.discard(episode)

    def state(self) -> dict[str, Any]:
        return {
            "unrewarded": [list(each) for each in self._unrewarded.values()],
            "rewarded": sorted(self._rewarded),
            "generator": self._generator.bit_generator.state,
        }

    def restore(self, state: dict[str, Any]) -> None:
        self._unrewarded = {
            each[0].episode: collections.deque(each, self._max_unrewarded)
            for each in state["unrewarded"]
        }
        self._rewarded = set(state["rewarded"])
        self._generator.bit_generator.state = state["generator"]

    def _add(self, composite: CompositeBatch) -> None:
        config, store = self._config, self._store
        priority = priorities_of(config.replay_priority, composite.priority)
        if config.replay_admits_by_priority and store.is_full(composite.length):
            is_better = priority.mean() > store.mean_priority
            if not is_better and self._generator.random() >= _LOW_PRIORITY_ADMISSION_RATE:
                return
        is_held_out = False
        if share := config.replay_hold_out:
            generator = seeds.generator(self._seed, "hold-out", composite.episode)
            is_held_out = generator.random() < share
        is_measured = config.replay_new_priority == "measured"
        store.add(composite, priority if is_measured else None, is_held_out)


@functools.singledispatch
def admission_to(store: Any, rules: AdmissionRules) -> Admission:
    """The `Admission` for a store. A store in another process registers one that runs there."""
    return Admission(rules, store)
