"""Local agents: a thread's copy of the networks, and the two ways to learn asynchronously."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tfrl.algorithms.acting.agent import Agent
from tfrl.algorithms.acting.compiler import Packed, pack_scalars, unpack_scalars
from tfrl.algorithms.feature import Metrics
from tfrl.algorithms.learning.learner import Learner
from tfrl.algorithms.learning.normalization import batch_moments, merge_moments, start_reward_scale
from tfrl.algorithms.learning.samples import Samples, samples_of
from tfrl.experience.batch import ExperienceBatch, Reanalysis, Sequences
from tfrl.networks.moments import Moments
from tfrl.networks.opponent_pool import POOL
from tfrl.system.lazy import keras, tf
from tfrl.training.agents.global_agent import (
    GlobalAgent,
    in_graph,
    learner_variables,
    update_metrics,
)


class LocalAgent(Agent):
    """Acts on its own variables, which `sync` sets to the global ones."""

    def __init__(self, global_agent: GlobalAgent) -> None:
        super().__init__(global_agent.config, global_agent.spec, global_agent.compiler)
        self.global_agent = global_agent
        self.variables = self.network.variables
        self.synced_update = 0
        self._sync = self.compile("sync_network", self._sync_graph)

    def sync(self) -> None:
        with self.global_agent.lock:
            self._sync()
            self.synced_update = self.global_agent.update_count

    def _sync_graph(self) -> tuple[()]:
        for name, variable in self.variables.items():
            variable.assign(self.global_agent.variables[name])
        return ()


class AsynchronousAgent(LocalAgent):
    """Learns on its own variables, then applies the result globally and syncs, under one lock.

    Under A3C that result is one gradient, which goes through the global optimisers. Under
    --asynchronous a whole update runs locally, and its change is added to the global weights.
    """

    def __init__(self, global_agent: GlobalAgent, thread: int) -> None:
        super().__init__(global_agent)
        self.thread = thread
        self.learner = learner = Learner(self.config, self.network, warns=False)
        self._weights = learner.optimizers.weights
        every = learner_variables(self.network, learner)
        self._shares_gradients = self.config.algorithm.shares_gradients
        self.variables = self.variables | learner.variables if self._shares_gradients else every
        self._counts_at_sync = {
            name: tf.Variable(tf.convert_to_tensor(variable), trainable=False)
            for name, variable in learner.own_variables.items()
            if tf.as_dtype(variable.dtype).is_integer
        }
        """Users' integer variables are counters, so the increments of all threads add up."""
        trained = set(map(id, self._weights))
        self._copied_names = [
            name
            for name, variable in self.variables.items()
            if id(variable) not in trained
            and name not in self._counts_at_sync
            and not name.startswith(("normalizer/", POOL))
        ]
        """Variables copied to the global agent, such as batch normalisation statistics."""

        compile_ = functools.partial(
            self.compiler.compile, variables=[*every.values(), *self._counts_at_sync.values()]
        )
        self._sync = compile_("sync_learner", self._sync_graph)
        self._compute = compile_("compute", self._compute_graph)
        self._recompute = compile_("replayed_compute", self._recompute_graph)
        self._exchanges = {
            False: compile_("exchange", functools.partial(self._exchange_graph, False)),
            True: compile_("replayed_exchange", functools.partial(self._exchange_graph, True)),
        }
        self.held_out_losses = compile_(
            "own_held_out", lambda stored: learner.held_out_losses(self.unweighted_samples(stored))
        )

    def update(self, batch: ExperienceBatch, extras: Mapping[str, Any] | None = None) -> Metrics:
        scheduled = self.global_agent.scheduled()
        order = self.global_agent.minibatch_order(batch, self.thread)
        contribution, metrics, moments = self._compute(batch, order, scheduled, extras or {})
        applied, lag = self._push_update(batch, scheduled, contribution, moments)
        return update_metrics(metrics | applied, scheduled, lag)

    def update_from_replay(
        self, stored: Sequences, importance: np.ndarray, extras: None = None
    ) -> tuple[Metrics, Reanalysis]:
        """Learns from N replayed sequences, with importance weights [1, N]."""
        scheduled = self.global_agent.scheduled()
        order = self.global_agent.minibatch_order(stored, self.thread)
        contribution, metrics, reanalysis = self._recompute(stored, importance, order, scheduled)
        applied, _ = self._push_update(stored, scheduled, contribution, ())
        return unpack_scalars(metrics | applied), reanalysis

    def _push_update(
        self,
        batch: ExperienceBatch | Sequences,
        scheduled: Packed,
        contribution: np.ndarray,
        moments: tuple[Any, ...],
    ) -> tuple[Packed, int]:
        """Applies a contribution and syncs. Returns its metrics, and the policy lag in updates."""
        global_agent, exchange = self.global_agent, self._exchanges[isinstance(batch, Sequences)]
        with global_agent.lock:
            metrics = exchange(contribution, moments, scheduled)
            lag = global_agent.update_count - self.synced_update
            global_agent.count_update(batch)
            self.synced_update = global_agent.update_count
        return metrics, lag

    def _compute_graph(
        self, batch: ExperienceBatch, order: tf.Tensor, scheduled: Packed, extras: Any
    ) -> tuple[tf.Tensor, Packed, tuple[Moments, ...]]:
        moments = batch_moments(self.network, batch)
        start_reward_scale(self.network, moments)  # Only locally: the exchange merges them all.
        samples = samples_of(batch, self.network, self.config)
        return *self._contribute(samples, order, scheduled, extras), moments

    def _recompute_graph(
        self, stored: Sequences, importance: tf.Tensor, order: tf.Tensor, scheduled: Packed
    ) -> tuple[tf.Tensor, Packed, Reanalysis]:
        samples, reanalysis = self.reanalyze(stored, importance)
        return *self._contribute(samples, order, scheduled, {}), reanalysis

    def _exchange_graph(
        self,
        is_replayed: bool,
        contribution: tf.Tensor,
        moments: tuple[Moments, ...],
        scheduled: Packed,
    ) -> Packed:
        changes = _unflattened(contribution, self._weights)
        learner, metrics = self.global_agent.learner, {}
        if self._shares_gradients:
            metrics = learner.apply_gradients(changes, in_graph(scheduled), is_replayed)
        else:
            for weight, change in zip(learner.optimizers.weights, changes, strict=True):
                weight.assign_add(change)
        merge_moments(self.global_agent.network, moments)
        for name in self._copied_names:
            self.global_agent.variables[name].assign(self.variables[name])
        for name, count in self._counts_at_sync.items():
            self.global_agent.variables[name].assign_add(self.variables[name] - count)
        self._sync_graph()
        return pack_scalars(metrics, tf.stack)

    def _sync_graph(self) -> tuple[()]:
        for name, count in self._counts_at_sync.items():
            count.assign(self.global_agent.variables[name])
        return super()._sync_graph()

    def _contribute(
        self, samples: Samples, order: tf.Tensor, scheduled: Packed, extras: Any
    ) -> tuple[tf.Tensor, Packed]:
        """Returns a gradient or a weight change as one flat vector, and the metrics."""
        if self._shares_gradients:
            gradients, metrics = self.learner.gradients(samples, in_graph(scheduled), extras)
            return _flattened(gradients), pack_scalars(metrics, tf.stack)
        before = _flattened(self._weights)
        metrics = self.learner.update(samples, order, in_graph(scheduled), extras)
        return _flattened(self._weights) - before, pack_scalars(metrics, tf.stack)


def _flattened(tensors: Sequence[tf.Tensor]) -> tf.Tensor:
    return tf.concat([tf.reshape(each, [-1]) for each in tensors], 0)


def _unflattened(flat: tf.Tensor, like: Sequence[keras.Variable]) -> list[tf.Tensor]:
    parts = tf.split(flat, [math.prod(each.shape) for each in like])
    return [tf.reshape(part, each.shape) for part, each in zip(parts, like, strict=True)]
