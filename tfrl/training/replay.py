"""When and how a learner draws from the replay store: an on-policy one takes sequences between its
fresh updates, and an off-policy one learns from transitions alone.
"""

import abc
import collections
import math
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np
from optree import tree_map

from tfrl.algorithms.config import LearningConfig
from tfrl.algorithms.feature import Metrics, Relabeler, Sampler, with_extras
from tfrl.algorithms.learning.replay_layout import admission_rules, measures_new_steps
from tfrl.experience.accumulator import BigBatchAccumulator
from tfrl.experience.batch import Reanalysis, Sequences, ValueEstimates, concatenate
from tfrl.experience.composite import CompositeBatch
from tfrl.experience.replay.admission import admission_to
from tfrl.experience.replay.priorities import importance_weights, priorities_of, sequence_priorities
from tfrl.experience.replay.ring_storage import RingStorage
from tfrl.experience.replay.store import ReplayStore
from tfrl.runs.loop_state import State
from tfrl.system import seeds

_MEASURED_AT_ONCE = 64
"""One width for all composite batches, so that measuring them is compiled once."""


class ReplayLearner(Protocol):
    """The part of an agent that replay calls: the update, and losses on held-out steps."""

    held_out_losses: Callable[[Sequences], dict[str, np.ndarray]]

    def update_from_replay(
        self, stored: Sequences, importance: np.ndarray, extras: Any = None
    ) -> tuple[dict[str, float], Reanalysis]: ...


class Replay(abc.ABC):
    """Adds collected steps to the replay store, and runs the learner's updates from it."""

    def __init__(
        self,
        config: LearningConfig,
        store: ReplayStore,
        learner: ReplayLearner,
        big_batch_size: int,
    ) -> None:
        self._config, self._store, self._learner = config, store, learner
        self._big_batch_size = big_batch_size
        self._length, self._margins = config.window.length, config.window[1:]
        self._admission = admission_to(store, admission_rules(config))
        self._due, self._generator = 0, seeds.generator(config.run.seed, "replay")

    @property
    def has_updates_due(self) -> bool:
        return self._due > 0

    def add(self, composites: list[CompositeBatch]) -> None:
        self._admission.offer_all(composites)

    @abc.abstractmethod
    def plan(self, global_step: int) -> None:
        """Schedules the replay that follows a fresh update."""

    @abc.abstractmethod
    def update(self, global_step: int) -> Metrics | None:
        """Does one part of the pending replay. Returns metrics if that completed an update."""

    def state(self) -> State:
        """The state for a checkpoint. Its keys are part of the checkpoint format."""
        generator = self._generator.bit_generator.state
        return {"admission": self._admission.state(), "owed": self._due, "generator": generator}

    def restore(self, state: State) -> None:
        self._admission.restore(state["admission"])
        self._due, self._generator.bit_generator.state = state["owed"], state["generator"]

    def _importance(self, stored: Sequences, global_step: int) -> np.ndarray:
        progress = self._config.budget.progress(global_step)
        weights = importance_weights(stored.mass, self._config.replay, progress)
        return weights.astype(stored.reward.dtype)

    def _draw_newest(self, count: int) -> Sequences | None:
        """Samples uniformly from the newest decisions, as many as a fresh big batch holds."""
        newest = self._big_batch_size * self._config.batches.batch_size
        return self._draw_uniformly(self._store, count, newest=newest)

    def _draw_uniformly(self, store: ReplayStore, count: int, **among: Any) -> Sequences | None:
        length, generator = self._length, self._generator
        return store.draw_uniformly(count, length, generator, margins=self._margins, **among)

    def _held_out_losses(self, count: int) -> Metrics:
        if not self._config.replay.replay_hold_out:
            return {}
        unseen = self._draw_uniformly(self._store, count, held_out=True)
        losses = self._learner.held_out_losses(unseen) if unseen else {}
        return {f"held_out_{name}": float(loss) for name, loss in losses.items()}


class SequenceReplay(Replay):
    """After each fresh update, replays a Poisson number of batches of stored sequences.

    Pending work is counted in sequences. A replayed batch has enough to be as long as a fresh one.
    """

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
        drawn = self._store.draw(count, self._length, self._generator, self._taken, self._margins)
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
        rows = self._config.window.learned
        ids, value, weight = stored.ids[rows], stored.value[rows], stored.weight[rows]
        self._store.write_back(ids, reanalysis, priority * ~reanalysis.is_stale)
        is_live = ids >= 0
        metrics |= {
            "importance": float(importance.mean()),
            "value_drift": float(np.abs(reanalysis.estimates.value - value)[is_live].mean()),
            "masked_share": float(((weight == 0) | reanalysis.is_stale)[is_live].mean()),
            "size": len(self._store),
        }
        return {f"replay_{name}": value for name, value in metrics.items()}


class TransitionReplay(Replay):
    """Samples n-step transitions, for updates of --minibatch_count minibatches each.

    With memory, they come in sequences, and sizes count those.
    """

    def __init__(
        self,
        config: LearningConfig,
        store: ReplayStore,
        learner: ReplayLearner,
        big_batch_size: int,
        relabelers: Sequence[Relabeler],
        samplers: Sequence[Sampler],
        measure: Callable[[Sequences], ValueEstimates],
        demonstrations: ReplayStore | None = None,
    ) -> None:
        """measure: gives the algorithm's own estimates, for the priorities of new steps."""
        super().__init__(config, store, learner, big_batch_size)
        self._relabelers, self._samplers = relabelers, samplers
        decisions = config.batches.minibatch_size or big_batch_size * config.batches.batch_size
        self._size = max(decisions // self._length, min(decisions, 2))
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
        if self._config.updates.update_at_episode_end:
            self._ended_episodes += sum(each.ends_episode for each in composites)

    def plan(self, global_step: int) -> None:
        config, ended, self._ended_episodes = self._config, self._ended_episodes, 0
        if self._store.added_count >= config.replay.replay_start:
            self._generator = seeds.generator(config.run.seed, "replay", global_step)
            self._due = ended if config.updates.update_at_episode_end else 1

    def update(self, global_step: int) -> Metrics | None:
        self._due -= 1
        if not (stored := self.draw()):
            return None
        importance, config = self._importance(stored, global_step), self._config

        def learn(extras: Any) -> Metrics:
            metrics, reanalysis = self._learner.update_from_replay(stored, importance, extras)
            ids, priority = stored.ids[config.window.learned], None
            if (source := config.replay.replay_priority) != "uniform":
                priority = priorities_of(source, reanalysis.estimates.priority)
                priority = sequence_priorities(priority, ids >= 0)
            self._store.write_back(ids, reanalysis, priority)
            return metrics

        metrics = with_extras(self._samplers, config.updates.minibatch_count, learn)
        metrics["replay_skipped_steps"] = metrics.pop("skipped_steps")
        metrics |= {"replay_size": len(self._store), "replay_importance": float(importance.mean())}
        return metrics | self._held_out_losses(self._size)

    def draw(self) -> Sequences | None:
        """Samples and relabels the sequences of one update. None if the store has none to give."""
        steps = self._config.updates.minibatch_count
        count = steps * (self._own_count - self._newest_count)
        drawn = self._store.draw(count, self._length, self._generator, margins=self._margins)
        if drawn and self._newest_count:
            newest = self._draw_newest(steps * self._newest_count)
            drawn = concatenate([drawn, newest], axis=1) if newest else None
        if not drawn:
            return None
        drawn = self._relabelled(drawn, self._store)
        if self._demonstrations is None or not self._demonstrated_count:
            return drawn
        count = steps * self._demonstrated_count
        shown = self._draw_uniformly(self._demonstrations, count)
        assert shown is not None
        shown = self._relabelled(shown, self._demonstrations)
        shown.ids[:] = -1  # So that nothing is written back under another store's ids.
        return concatenate([drawn, shown], axis=1)

    def _relabelled(self, drawn: Sequences, store: ReplayStore) -> Sequences:
        generator, width = self._generator, drawn.ids.shape[1]
        if self._config.updates.floating_n:
            horizon = generator.integers(1, self._config.window.after + 2, (1, width))
            drawn = drawn._replace(horizon=horizon.astype(np.int32))
        chances = generator.random(width)  # Even without a relabeler: seeded runs depend on it.
        for relabeler in self._relabelers:
            relabeler.relabel(drawn, chances, store, generator)
        return drawn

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
        window = self._config.window
        starts = np.arange(0, _MEASURED_AT_ONCE, window.length)
        entries = storage.trajectories.entries.repeat(len(starts))
        parts = [
            self._measure(storage.read(entries, first + starts - window.before, window.size))
            for first in range(0, length, len(starts) * window.length)
        ]
        value, target, priority = (each.T.ravel()[:length] for each in concatenate(parts, axis=1))
        return composite._replace(
            steps=steps._replace(value=value, target=target), priority=priority
        )
