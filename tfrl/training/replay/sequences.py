"""Replay for an on-policy algorithm: between fresh updates, it learns from stored sequences."""

import collections

import numpy as np

from tfrl.algorithms.config import LearningConfig
from tfrl.algorithms.feature import Metrics
from tfrl.experience.accumulator import BigBatchAccumulator
from tfrl.experience.batch import Sequences, concatenate
from tfrl.experience.replay.priorities import priorities_of
from tfrl.experience.replay.store import ReplayStore
from tfrl.runs.loop_state import State
from tfrl.system import seeds
from tfrl.training.replay.base import Replay, ReplayLearner


class SequenceReplay(Replay):
    """After each fresh update, replays a Poisson number of batches of stored sequences.

    Pending work is counted in sequences. A replayed batch has enough to be as long as a fresh one.
    """

    _starts_at_step = False

    def __init__(
        self,
        config: LearningConfig,
        store: ReplayStore,
        learner: ReplayLearner,
        big_batch_size: int,
        thread: int,
    ) -> None:
        super().__init__(config, store, learner, big_batch_size)
        self._thread = thread
        self._length = config.replay.replay_sequence_length
        self._batch_width = -(-config.batches.batch_size // self._length)
        self._width = big_batch_size * self._batch_width
        self._accumulator = BigBatchAccumulator[Sequences](self._width)
        self._taken: collections.Counter[int] = collections.Counter()
        """How often each episode has been sampled for the next big batch."""
        fraction = config.replay.replay_fresh_fraction
        self._newest_count = max(round(self._width * fraction / (1 - fraction)), int(fraction > 0))

    def plan(self, global_step: int) -> None:
        replay = self._config.replay
        if self._store.added_count >= replay.replay_start:
            seed = self._config.run.seed
            self._generator = seeds.generator(seed, "replay", global_step, self._thread)
            batches = self._generator.poisson(replay.replay_mean * self._big_batch_size)
            self._due = batches * self._batch_width

    def update(self, global_step: int) -> Metrics | None:
        count = min(self._due, self._accumulator.room)
        drawn = self._store.draw(count, self._length, self._generator, self._taken)
        self._due = self._due - count if drawn else 0
        if not drawn or not (big_batch := self._accumulator.add(drawn)):
            return None
        self._taken.clear()
        if self._newest_count and (newest := self._draw_newest(self._newest_count)):
            big_batch = concatenate([big_batch, newest], axis=1)
        return self._learn(big_batch, global_step) | self._held_out_losses(self._width)

    def state(self) -> State:
        taken = [list(each) for each in self._taken.items()]
        return super().state() | {"waiting": self._accumulator.waiting, "taken": taken}

    def restore(self, state: State) -> None:
        super().restore(state)
        self._accumulator.waiting = state["waiting"]
        self._taken = collections.Counter(dict(state["taken"]))

    def _learn(self, stored: Sequences, global_step: int) -> Metrics:
        importance = self._importance(stored, global_step)
        metrics, reanalysis = self._learner.update_from_replay(stored, importance)
        priority = priorities_of(self._config.replay.replay_priority, reanalysis.estimates.priority)
        self._store.write_back(stored.ids, reanalysis, priority * ~reanalysis.is_stale)
        is_live = stored.ids >= 0
        metrics |= {
            "importance": float(importance.mean()),
            "value_drift": float(np.abs(reanalysis.estimates.value - stored.value)[is_live].mean()),
            "masked_share": float(((stored.weight == 0) | reanalysis.is_stale)[is_live].mean()),
            "size": len(self._store),
        }
        return {f"replay_{name}": value for name, value in metrics.items()}
