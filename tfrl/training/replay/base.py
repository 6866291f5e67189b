"""The base of both kinds of replay: filling the store, and counting the pending updates."""

import abc
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from tfrl.algorithms.config import LearningConfig
from tfrl.algorithms.feature import Metrics
from tfrl.algorithms.learning.replay_layout import admission_rules
from tfrl.experience.batch import Reanalysis, Sequences
from tfrl.experience.composite import CompositeBatch
from tfrl.experience.replay.admission import admission_to
from tfrl.experience.replay.priorities import importance_weights
from tfrl.experience.replay.store import ReplayStore
from tfrl.runs.loop_state import State
from tfrl.system import seeds


class ReplayLearner(Protocol):
    """The part of an agent that replay calls: the update, and losses on held-out steps."""

    held_out_losses: Callable[[Sequences], dict[str, np.ndarray]]

    def update_from_replay(
        self, stored: Sequences, importance: np.ndarray
    ) -> tuple[dict[str, float], Reanalysis]: ...


class Replay(abc.ABC):
    """Adds collected steps to the replay store, and runs the learner's updates from it."""

    _length: int
    """The decisions in a drawn sequence."""
    _starts_at_step: bool
    """Whether a sequence starts at its drawn step, rather than lying around it."""

    def __init__(
        self,
        config: LearningConfig,
        store: ReplayStore,
        learner: ReplayLearner,
        big_batch_size: int,
    ) -> None:
        self._config, self._store, self._learner = config, store, learner
        self._big_batch_size = big_batch_size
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
        return store.draw_uniformly(
            count, self._length, self._generator, starts_at_step=self._starts_at_step, **among
        )

    def _held_out_losses(self, count: int) -> Metrics:
        if not self._config.replay.replay_hold_out:
            return {}
        unseen = self._draw_uniformly(self._store, count, held_out=True)
        losses = self._learner.held_out_losses(unseen) if unseen else {}
        return {f"held_out_{name}": float(loss) for name, loss in losses.items()}
