"""Local agents: a thread's copy of the networks, and the two ways to learn without a barrier."""

import abc
import functools
import math
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfrl.algorithms.agent import Agent
from tfrl.algorithms.global_agent import GlobalAgent, Metrics
from tfrl.algorithms.learner import Learner
from tfrl.algorithms.samples import Samples, samples_of
from tfrl.algorithms.schedules import scheduled_values
from tfrl.experience.batch import ExperienceBatch, Reanalysis, Sequences
from tfrl.experience.lessons import Lessons
from tfrl.networks.moments import Moments


class LocalAgent(Agent):
    """Acts on its own variables, which `sync` sets to the global ones."""

    def __init__(self, master: GlobalAgent) -> None:
        super().__init__(master.config, master.spec, master.compiler)
        self.master = master
        self.variables = self.network.variables
        self.synced_update = 0
        self._sync = self.compile("sync_network", self._sync_graph)

    def sync(self) -> None:
        with self.master.lock:
            self._sync()
            self.synced_update = self.master.update_count

    def _sync_graph(self) -> tuple[()]:
        for name, variable in self.variables.items():
            variable.assign(self.master.variables[name])
        return ()


class AsynchronousAgent(LocalAgent, abc.ABC):
    """Computes on its own variables, then hands the result over and syncs in one locked step."""

    def __init__(self, master: GlobalAgent, thread: int) -> None:
        super().__init__(master)
        self.thread = thread
        self.learner = Learner(self.config, self.network)
        self._weights = self.learner.optimizers.weights
        self._master_weights = master.learner.optimizers.weights
        normalizers = set(map(id, self.network.partition("normalizer")))
        self._handed_over = [
            name
            for name, variable in self.network.variables.items()
            if not variable.trainable and id(variable) not in normalizers
        ]
        """What the global agent takes as it is, such as batch normalisation's statistics."""
        self.variables = self.network.variables | self._extra_variables()
        self._handed_over += self._extra_variables()
        own = list((self.network.variables | self.learner.optimizers.variables).values())
        self._sync = self.compiler.compile("sync_learner", self._sync_graph, own)
        self._compute = self.compiler.compile("compute", self._compute_graph, own)
        self._exchanges = {
            is_replayed: self.compiler.compile(
                name, functools.partial(self._exchange_graph, is_replayed), own
            )
            for is_replayed, name in ((False, "exchange"), (True, "replayed_exchange"))
        }
        self._recompute = self.compiler.compile("replayed_compute", self._recompute_graph, own)

    def learn(self, batch: ExperienceBatch, lessons: Lessons | None = None) -> Metrics:
        scheduled = scheduled_values(self.config, self.master.global_step)
        order = self.master.minibatch_order(batch, self.thread)
        computed = self._compute(batch, order, scheduled, lessons or {})
        return self._hand_over(batch, scheduled, *computed)

    def relearn(self, stored: Sequences, importance: np.ndarray) -> tuple[Metrics, Reanalysis]:
        """importance [1, N]"""
        scheduled = scheduled_values(self.config, self.master.global_step)
        order = self.master.minibatch_order(stored, self.thread)
        contribution, metrics, reanalysis = self._recompute(stored, importance, order, scheduled)
        return self._hand_over(stored, scheduled, contribution, metrics, ()), reanalysis

    def _hand_over(
        self,
        batch: ExperienceBatch | Sequences,
        scheduled: np.ndarray,
        contribution: np.ndarray,
        metrics: np.ndarray,
        moments: tuple[Any, ...],
    ) -> Metrics:
        master, exchange = self.master, self._exchanges[isinstance(batch, Sequences)]
        with master.lock:
            metrics = np.concatenate([metrics, exchange(contribution, moments, scheduled)])
            lag = master.update_count - self.synced_update
            master.count_update(batch)
            self.synced_update = master.update_count
        return master.named_metrics(batch, metrics, scheduled, lag)

    def _compute_graph(
        self, batch: ExperienceBatch, order: tf.Tensor, scheduled: tf.Tensor, lessons: Lessons
    ) -> tuple[tf.Tensor, tf.Tensor, tuple[Moments, ...]]:
        samples = samples_of(batch, self.network, self.config)
        contribution = self._contribute(samples, order, scheduled, lessons)
        return *contribution, self.learner.batch_moments(batch)

    def _recompute_graph(
        self, stored: Sequences, importance: tf.Tensor, order: tf.Tensor, scheduled: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor, Reanalysis]:
        samples, reanalysis = self.reanalyze(stored, importance)
        return *self._contribute(samples, order, scheduled, {}), reanalysis

    def _exchange_graph(
        self,
        is_replayed: bool,
        contribution: tf.Tensor,
        moments: tuple[Moments, ...],
        scheduled: tf.Tensor,
    ) -> tf.Tensor:
        metrics = self._apply(_unflattened(contribution, self._weights), scheduled, is_replayed)
        self.master.learner.merge(moments)
        for name in self._handed_over:
            self.master.variables[name].assign(self.variables[name])
        self._sync_graph()
        return metrics

    @abc.abstractmethod
    def _extra_variables(self) -> dict[str, keras.Variable]:
        """What travels between the agents besides the network's variables."""

    @abc.abstractmethod
    def _contribute(
        self, samples: Samples, order: tf.Tensor, scheduled: tf.Tensor, lessons: Lessons
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """A flat vector with an entry for each weight, and the leading metrics."""

    @abc.abstractmethod
    def _apply(
        self, contribution: list[tf.Tensor], scheduled: tf.Tensor, is_replayed: bool
    ) -> tf.Tensor:
        """Changes the global weights, and returns the remaining metrics."""


class GradientAgent(AsynchronousAgent):
    """A3C: one local gradient goes through the shared optimisers."""

    def _extra_variables(self) -> dict[str, keras.Variable]:
        return {}

    def _contribute(
        self, samples: Samples, order: tf.Tensor, scheduled: tf.Tensor, lessons: Lessons
    ) -> tuple[tf.Tensor, tf.Tensor]:
        gradients, metrics = self.learner.gradients(samples, scheduled, lessons)
        return _flattened(gradients), metrics

    def _apply(
        self, contribution: list[tf.Tensor], scheduled: tf.Tensor, is_replayed: bool
    ) -> tf.Tensor:
        return tf.stack(self.master.learner.optimizers.step(contribution, scheduled, is_replayed))


class WeightChangeAgent(AsynchronousAgent):
    """Asynchronous PPO: all epochs run locally, and their change is added to the global weights."""

    def _extra_variables(self) -> dict[str, keras.Variable]:
        return self.learner.optimizers.variables

    def _contribute(
        self, samples: Samples, order: tf.Tensor, scheduled: tf.Tensor, lessons: Lessons
    ) -> tuple[tf.Tensor, tf.Tensor]:
        before = _flattened(self._weights)
        metrics = self.learner.update(samples, order, scheduled, lessons)
        return _flattened(self._weights) - before, metrics

    def _apply(
        self, contribution: list[tf.Tensor], scheduled: tf.Tensor, is_replayed: bool
    ) -> tf.Tensor:
        for weight, change in zip(self._master_weights, contribution, strict=True):
            weight.assign_add(change)
        return tf.zeros(0, self.network.dtype)


def _flattened(tensors: Sequence[tf.Tensor]) -> tf.Tensor:
    return tf.concat([tf.reshape(each, [-1]) for each in tensors], 0)


def _unflattened(flat: tf.Tensor, like: Sequence[keras.Variable]) -> list[tf.Tensor]:
    parts = tf.split(flat, [math.prod(each.shape) for each in like])
    return [tf.reshape(part, each.shape) for part, each in zip(parts, like, strict=True)]
