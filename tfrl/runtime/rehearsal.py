"""Replay in the training loop: stores a team's composite batches, and learns from drawn ones."""

import collections
from collections.abc import Callable
from typing import Protocol

import numpy as np

from tfrl import seeds
from tfrl.config.schema import TrainConfig
from tfrl.experience.accumulator import BigBatchAccumulator
from tfrl.experience.admission import admission_to
from tfrl.experience.arrays import concatenate
from tfrl.experience.batch import Reanalysis, Sequences
from tfrl.experience.composite import CompositeBatch
from tfrl.experience.priorities import importance_weights, priorities_of
from tfrl.experience.replay_store import ReplayStore
from tfrl.runtime.loop_state import State

_NOT_OF_REPLAY = ("learning_rate", "clip_range", "entropy_coefficient", "policy_lag")


class Pupil(Protocol):
    held_out_losses: Callable[[Sequences], dict[str, np.ndarray]]

    def relearn(
        self, stored: Sequences, importance: np.ndarray
    ) -> tuple[dict[str, float], Reanalysis]: ...


class Rehearsal:
    """A replayed batch is as many sequences as cover a fresh batch's decisions."""

    def __init__(
        self,
        config: TrainConfig,
        store: ReplayStore,
        pupil: Pupil,
        big_batch_size: int,
        thread: int,
    ) -> None:
        self._admission = admission_to(store, config)
        self._config, self._store, self._pupil, self._thread = config, store, pupil, thread
        self._big_batch_size = big_batch_size
        self._length = config.replay.replay_sequence_length
        self._batch_width = -(-config.batches.batch_size // self._length)
        self._width = big_batch_size * self._batch_width
        self._accumulator = BigBatchAccumulator[Sequences](self._width)
        self._taken: collections.Counter[int] = collections.Counter()
        self._owed, self._generator = 0, seeds.generator(config.run.seed, "replay")
        fraction = config.replay.replay_fresh_fraction
        self._newest_count = max(round(self._width * fraction / (1 - fraction)), int(fraction > 0))

    def remember(self, composites: list[CompositeBatch]) -> None:
        self._admission.offer_all(composites)

    @property
    def is_owing(self) -> bool:
        return self._owed > 0

    def plan(self, global_step: int) -> None:
        """Decides how much is replayed after a fresh big batch."""
        replay = self._config.replay
        if self._store.added_count >= replay.replay_start:
            seed = self._config.run.seed
            self._generator = seeds.generator(seed, "replay", global_step, self._thread)
            batches = self._generator.poisson(replay.replay_mean * self._big_batch_size)
            self._owed = batches * self._batch_width

    def update(self, global_step: int) -> dict[str, float] | None:
        """Draws what is owed, up to a big batch. Gives the metrics if that completed one."""
        count, generator = min(self._owed, self._accumulator.room), self._generator
        drawn = self._store.draw(count, self._length, generator, self._taken)
        self._owed = self._owed - count if drawn else 0
        if not drawn or not (big_batch := self._accumulator.add(drawn)):
            return None
        self._taken.clear()
        metrics = self._learn(self._with_newest(big_batch, generator), global_step)
        return metrics | self._held_out_losses(generator)

    def state(self) -> State:
        return {
            "admission": self._admission.state(),
            "waiting": self._accumulator.waiting,
            "taken": [list(each) for each in self._taken.items()],
            "owed": self._owed,
            "generator": self._generator.bit_generator.state,
        }

    def restore(self, state: State) -> None:
        self._admission.restore(state["admission"])
        self._accumulator.waiting, self._owed = state["waiting"], state["owed"]
        self._taken = collections.Counter(dict(state["taken"]))
        self._generator.bit_generator.state = state["generator"]

    def _with_newest(self, stored: Sequences, generator: np.random.Generator) -> Sequences:
        if not self._newest_count:
            return stored
        newest = self._big_batch_size * self._config.batches.batch_size
        fresh = self._store.draw_evenly(self._newest_count, self._length, generator, newest)
        return concatenate([stored, fresh], axis=1) if fresh else stored

    def _learn(self, stored: Sequences, global_step: int) -> dict[str, float]:
        replay, progress = self._config.replay, global_step / self._config.run.max_timestep
        importance = importance_weights(stored.mass, replay, progress)
        metrics, reanalysis = self._pupil.relearn(stored, importance.astype(stored.reward.dtype))
        priority = priorities_of(replay.replay_priority, stored.reward, reanalysis.appraisal)
        self._store.write_back(stored.ids, reanalysis, priority * ~reanalysis.is_stale)
        is_live = stored.ids >= 0
        metrics |= {
            "importance": float(importance.mean()),
            "value_drift": float(np.abs(reanalysis.appraisal.value - stored.value)[is_live].mean()),
            "masked_share": float(((stored.weight == 0) | reanalysis.is_stale)[is_live].mean()),
            "size": len(self._store),
        }
        return {f"replay_{k}": v for k, v in metrics.items() if k not in _NOT_OF_REPLAY}

    def _held_out_losses(self, generator: np.random.Generator) -> dict[str, float]:
        if not self._config.replay.replay_hold_out:
            return {}
        unseen = self._unseen(generator)
        losses = self._pupil.held_out_losses(unseen) if unseen else {}
        return {f"held_out_{name}": float(loss) for name, loss in losses.items()}

    def _unseen(self, generator: np.random.Generator) -> Sequences | None:
        return self._store.draw_evenly(self._width, self._length, generator, held_out=True)
