"""Replay for an off-policy algorithm, which learns only from stored transitions."""

import math
from collections.abc import Callable, Sequence

import numpy as np
from optree import tree_map

from tfrl.algorithms.config import LearningConfig
from tfrl.algorithms.feature import Metrics, Relabeler
from tfrl.algorithms.learning.replay_layout import measures_new_steps
from tfrl.experience.batch import Sequences, ValueEstimates, concatenate
from tfrl.experience.composite import CompositeBatch
from tfrl.experience.replay.priorities import priorities_of
from tfrl.experience.replay.ring_storage import RingStorage
from tfrl.experience.replay.store import ReplayStore
from tfrl.runs.loop_state import State
from tfrl.system import seeds
from tfrl.training.replay.base import Replay, ReplayLearner

_MEASURED_AT_ONCE = 64
"""One width for all composite batches, so that measuring them is compiled once."""


class TransitionReplay(Replay):
    """Samples n-step transitions, for updates of --minibatch_count minibatches each."""

    _starts_at_step = True

    def __init__(
        self,
        config: LearningConfig,
        store: ReplayStore,
        learner: ReplayLearner,
        big_batch_size: int,
        relabelers: Sequence[Relabeler],
        measure: Callable[[Sequences], ValueEstimates],
        demonstrations: ReplayStore | None = None,
    ) -> None:
        """measure: gives the algorithm's own estimates, for the priorities of new steps."""
        super().__init__(config, store, learner, big_batch_size)
        self._relabelers, self._length = relabelers, config.returns.n_step or 1
        self._size = config.batches.minibatch_size or big_batch_size * config.batches.batch_size
        self._demonstrations = demonstrations
        share = config.demonstrations.demonstration_share if demonstrations is not None else 0
        self._demonstrated_count = min(math.ceil(self._size * share), self._size - 1)
        self._own_count = own = self._size - self._demonstrated_count
        self._newest_count = min(round(own * config.replay.replay_fresh_fraction), own - 1)
        self._ended_episodes, self._measure = 0, measure

    def add(self, composites: list[CompositeBatch]) -> None:
        if measures_new_steps(self._config):
            composites = [self._measured(each) for each in composites]
        super().add(composites)
        if self._config.off_policy.update_at_episode_end:
            self._ended_episodes += sum(each.ends_episode for each in composites)

    def plan(self, global_step: int) -> None:
        config, ended, self._ended_episodes = self._config, self._ended_episodes, 0
        if self._store.added_count >= config.replay.replay_start:
            self._generator = seeds.generator(config.run.seed, "replay", global_step)
            self._due = ended if config.off_policy.update_at_episode_end else 1

    def update(self, global_step: int) -> Metrics | None:
        self._due -= 1
        if not (stored := self.draw()):
            return None
        importance = self._importance(stored, global_step)
        metrics, reanalysis = self._learner.update_from_replay(stored, importance)
        priority = None
        if (source := self._config.replay.replay_priority) != "uniform":
            priority = priorities_of(source, reanalysis.estimates.priority)
        self._store.write_back(stored.ids[:1], reanalysis, priority)
        metrics["replay_skipped_steps"] = metrics.pop("skipped_steps")
        metrics |= {"replay_size": len(self._store), "replay_importance": float(importance.mean())}
        return metrics | self._held_out_losses(self._size)

    def draw(self) -> Sequences | None:
        """Samples and relabels the sequences of one update. None if the store has none to give."""
        off_policy = self._config.off_policy
        count = off_policy.minibatch_count * (self._own_count - self._newest_count)
        drawn = self._store.draw(count, self._length, self._generator, starts_at_step=True)
        if drawn and self._newest_count:
            newest = self._draw_newest(off_policy.minibatch_count * self._newest_count)
            drawn = concatenate([drawn, newest], axis=1) if newest else None
        if not drawn:
            return None
        self._relabel(drawn, self._store)
        if self._demonstrations is None or not self._demonstrated_count:
            return drawn
        count = off_policy.minibatch_count * self._demonstrated_count
        shown = self._draw_uniformly(self._demonstrations, count)
        assert shown is not None
        self._relabel(shown, self._demonstrations)
        shown.ids[:] = -1  # So that nothing is written back under another store's ids.
        return concatenate([drawn, shown], axis=1)

    def _relabel(self, drawn: Sequences, store: ReplayStore) -> None:
        generator, width = self._generator, drawn.ids.shape[1]
        if self._config.off_policy.floating_n:
            shorten(drawn, generator.integers(1, self._length + 1, width))
        chances = generator.random(width)  # Even without a relabeler: seeded runs depend on it.
        for relabeler in self._relabelers:
            relabeler.relabel(drawn, chances, store, generator)

    def state(self) -> State:
        return super().state() | {"ended_episodes": self._ended_episodes}

    def restore(self, state: State) -> None:
        super().restore(state)
        self._ended_episodes = state["ended_episodes"]

    def _measured(self, composite: CompositeBatch) -> CompositeBatch:
        """The composite with the algorithm's estimates in place of those of its worker's critic."""
        length, steps = composite.length, composite.steps
        components = tree_map(lambda x: x.astype(steps.reward.dtype), steps.components)
        blank = tree_map(lambda x: x[0], steps._replace(components=components))  # As in the store.
        storage = RingStorage(blank, length + 1, end_rows=1)
        storage.put(composite, is_held_out=False, draw_count=0)
        entries = storage.trajectories.entries.repeat(_MEASURED_AT_ONCE)
        parts = [
            self._measure(storage.read(entries, first + np.arange(len(entries)), self._length))
            for first in range(0, length, len(entries))
        ]
        value, target, priority = (each[0, :length] for each in concatenate(parts, axis=1))
        return composite._replace(
            steps=steps._replace(value=value, target=target), priority=priority
        )


def shorten(stored: Sequences, lengths: np.ndarray) -> None:
    """Truncates N sequences in place, so that returns bootstrap within lengths [N] decisions."""
    trajectory, last = stored.trajectory, (lengths - 1, np.arange(len(lengths)))
    trajectory.truncated[last] = ~trajectory.terminated[last]
