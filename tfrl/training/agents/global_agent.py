"""The global agent: the authoritative weights, optimisers, normalisers and the global step."""

from __future__ import annotations

import math
import threading
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from tfrl.algorithms.acting.agent import Agent
from tfrl.algorithms.acting.compiler import (
    Compiler,
    Packed,
    make_compiler,
    pack_scalars,
    unpack_scalars,
)
from tfrl.algorithms.agent_config import AgentConfig
from tfrl.algorithms.feature import Metrics
from tfrl.algorithms.learning.learner import UNLOGGED, Learner
from tfrl.algorithms.learning.minimizer import algorithm_partition
from tfrl.algorithms.learning.normalization import batch_moments, merge_moments, start_reward_scale
from tfrl.algorithms.learning.samples import (
    Samples,
    flattened,
    lagging_samples,
    samples_of,
    sequences_of,
)
from tfrl.algorithms.learning.transitions import Draw
from tfrl.algorithms.ops.schedules import Scheduled
from tfrl.environment.spec import EnvironmentSpec
from tfrl.experience.accumulator import minibatch_indices
from tfrl.experience.batch import ExperienceBatch, Reanalysis, Sequences
from tfrl.networks.network import Network
from tfrl.networks.opponent_pool import POOL
from tfrl.networks.variables import Variables, Weights, assign, values_of
from tfrl.system import seeds
from tfrl.system.lazy import tf


class Snapshot(NamedTuple):
    """A copy of the global agent's variables and counters."""

    global_step: int
    update_count: int
    weights: Weights


class GlobalAgent(Agent):
    """Holds the trained weights, and learns from fresh batches and from replayed ones."""

    def __init__(self, config: AgentConfig, spec: EnvironmentSpec, compiler: Compiler) -> None:
        super().__init__(config, spec, compiler)
        self.learner = Learner(config, self.network)
        self.variables = learner_variables(self.network, self.learner)
        self.global_step = 0
        """The environment steps that have been learned from."""
        self.update_count = 0
        self.lock = threading.RLock()
        """Held for each write to the variables and counters, and for each consistent read."""
        own = list(self.variables.values())
        self._update = compiler.compile("update", self.update_graph, own)
        self._replay = compiler.compile("replayed_update", self._replay_graph, own)
        self._observe = self.compile("observe", self._observe_graph)
        self._update_aside = compiler.compile("side_update", self._aside_graph, own)
        self.held_out_losses = compiler.compile("held_out", self._held_out_graph, own)
        self.measure = compiler.compile("measure", self.learner.value_estimates, own)
        """An off-policy algorithm's own estimates for some sequences."""

    def update(self, batch: ExperienceBatch, extras: Mapping[str, Any] | None = None) -> Metrics:
        """Learns from a big batch. extras: arrays from the features' samplers."""
        if self.config.is_off_policy:
            return self._take_in(batch)
        with self.lock:
            scheduled, order = self.scheduled(), self.minibatch_order(batch)
            metrics = self._update(batch, order, scheduled, extras or {})
            self.count_update(batch)
        return update_metrics(metrics, scheduled)

    def _take_in(self, batch: ExperienceBatch) -> Metrics:
        """The fresh update of an algorithm that learns from the steps only once they are stored."""
        with self.lock:
            metrics = self._update_aside(batch, self.scheduled()) if self.learner.side_terms else {}
            self.observe(batch)
        return unpack_scalars(metrics)

    def update_from_replay(
        self, stored: Sequences, importance: np.ndarray, extras: Mapping[str, Any] | None = None
    ) -> tuple[Metrics, Reanalysis]:
        """Learns from N replayed sequences, with importance weights [1, N]."""
        with self.lock:
            scheduled, is_off_policy = self.scheduled(), self.config.is_off_policy
            random = self._noise(stored) if is_off_policy else self.minibatch_order(stored)
            packed, reanalysis = self._replay(stored, importance, random, scheduled, extras or {})
            self.count_update(stored)
        metrics = unpack_scalars(packed)
        if is_off_policy:  # A delayed loss is NaN if no step computed it.
            metrics = {k: v for k, v in metrics.items() if not math.isnan(v)}
            metrics |= logged_schedules(scheduled)
        return metrics, reanalysis

    def _noise(self, stored: Sequences) -> np.ndarray:
        """A `Draw`'s noise, for all transitions of an update."""
        config, numbers = self.config, stored.trajectory.action.numbers
        generator = seeds.generator(config.run.seed, "smoothing", self.update_count)
        rows, width = config.algorithm.noise_rows(config.settings), numbers.shape[1]
        shape = rows, config.window.length * width, numbers.shape[2]
        return generator.standard_normal(shape, numbers.dtype)

    def scheduled(self) -> Packed:
        """The current values of all schedules, such as the learning rate."""
        return pack_scalars(self.learner.schedules(self.global_step), np.array)

    @property
    def inheritable(self) -> Variables:
        """The variables that another run's weights may fill."""
        variables = self.network.variables | self.learner.own_variables
        return {name: each for name, each in variables.items() if not name.startswith(POOL)}

    def initialize_from(self, weights: Weights) -> None:
        """Loads those of another run's weights whose names this agent has too."""
        variables = self.inheritable
        attributes, owners = self.learner.algorithm.not_inherited, self.network.model.owners
        fresh = [algorithm_partition(each) + owner for each in attributes for owner in owners]
        names = [name for name in variables if name in weights and name.split("/")[0] not in fresh]
        assign({name: variables[name] for name in names}, weights)
        self.learner.refresh_frozen_policies()

    def observe(self, batch: ExperienceBatch) -> None:
        """Updates the normalisers and the global step, without learning."""
        with self.lock:
            if self.network.normalizers:
                self._observe(batch)
            self.global_step += batch.step_count

    def count_update(self, batch: ExperienceBatch | Sequences) -> None:
        if isinstance(batch, ExperienceBatch):
            self.global_step += batch.step_count
        self.update_count += 1

    def minibatch_order(self, batch: ExperienceBatch | Sequences, thread: int = 0) -> np.ndarray:
        """The shuffled sample indices of an update, int32 [gradient steps, minibatch size]."""
        shape, is_newest = batch.log_prob.shape, None
        if isinstance(batch, Sequences):
            shape, is_newest = batch.ids[self.config.window.learned].shape, batch.mass[0] == 0
        return self.shuffled_minibatches(shape, self.update_count, thread, is_newest)

    def shuffled_minibatches(
        self,
        shape: tuple[int, ...],
        update_count: int,
        thread: int = 0,
        is_newest: np.ndarray | None = None,
    ) -> np.ndarray:
        """`minibatch_order` for a batch [T, B]. is_newest, bool [B], is shared out evenly."""
        batches, (length, width) = self.config.batches, shape
        sequence = length if self.network.state_size else 1
        max_size = max(1, (batches.minibatch_size or length * width) // sequence)
        kinds = np.zeros(width, bool) if is_newest is None else is_newest
        kinds = np.tile(kinds, length // sequence)
        generator = seeds.generator(self.config.run.seed, "minibatches", update_count, thread)
        return minibatch_indices(kinds, max_size, batches.epoch_count, generator)

    def snapshot(self) -> Snapshot:
        with self.lock:
            return Snapshot(self.global_step, self.update_count, values_of(self.variables))

    def restore(self, snapshot: Snapshot) -> None:
        with self.lock:
            assign(self.variables, snapshot.weights)
            self.global_step, self.update_count = snapshot.global_step, snapshot.update_count

    def update_graph(
        self, batch: ExperienceBatch, order: tf.Tensor, scheduled: Packed, extras: Any
    ) -> Packed:
        """A fresh update, inside a graph."""
        network = self.network
        moments = start_reward_scale(network, batch_moments(network, batch))
        samples = self.fresh_samples(batch)
        metrics = self.learner.update(samples, order, in_graph(scheduled), extras)
        merge_moments(network, moments)  # Last, so that the update sees what acting saw.
        return pack_scalars(metrics, tf.stack)

    def fresh_samples(self, batch: ExperienceBatch) -> Samples:
        """The samples of a fresh batch, corrected if its workers acted with older weights."""
        network, config = self.network, self.config
        if not (config.is_asynchronous or config.run.overlap):
            return samples_of(batch, network, config)
        scores = self.score_graph(batch.trajectory)
        if config.run.overlap and self.learner.algorithm.has_importance_ratio(config.settings):
            # One update behind, clipping around the policy that acted learns better than V-trace.
            revalued = batch._replace(value=scores.value, final_value=scores.final_value)
            return samples_of(revalued, network, config)
        return lagging_samples(batch, scores, network, config)

    def _replay_graph(
        self, stored: Sequences, importance: tf.Tensor, random: Any, scheduled: Packed, extras: Any
    ) -> tuple[Packed, Reanalysis]:
        """random: the order of on-policy minibatches, or the noise of off-policy ones."""
        learner, values = self.learner, in_graph(scheduled)
        if self.config.is_off_policy:
            drawn = Draw(stored, importance, random)
            metrics, estimates = learner.update_from_transitions(drawn, values, extras)
            return pack_scalars(metrics, tf.stack), Reanalysis(estimates)
        samples, reanalysis = self.reanalyze(stored, importance)
        return pack_scalars(learner.update(samples, random, values, extras), tf.stack), reanalysis

    def _aside_graph(self, batch: ExperienceBatch, scheduled: Packed) -> Packed:
        samples = flattened(sequences_of(batch, batch.value, True), self.network)
        return pack_scalars(self.learner.update_side_terms(samples, in_graph(scheduled)), tf.stack)

    def _held_out_graph(self, stored: Sequences) -> dict[str, tf.Tensor]:
        data = stored if self.config.is_off_policy else self.unweighted_samples(stored)
        return self.learner.held_out_losses(data)

    def _observe_graph(self, batch: ExperienceBatch) -> tuple[()]:
        merge_moments(self.network, batch_moments(self.network, batch))
        return ()


def learner_variables(network: Network, learner: Learner) -> Variables:
    """Every variable that a checkpoint holds, by name."""
    return network.variables | learner.variables | learner.optimizers.variables


def update_metrics(metrics: Packed, scheduled: Packed, policy_lag: int = 0) -> Metrics:
    """What a fresh update logs."""
    return unpack_scalars(metrics) | logged_schedules(scheduled) | {"policy_lag": policy_lag}


def logged_schedules(scheduled: Packed) -> Metrics:
    return {
        name: value for name, value in unpack_scalars(scheduled).items() if name not in UNLOGGED
    }


def in_graph(scheduled: Packed) -> Scheduled:
    ((names, vector),) = scheduled.items()
    return Scheduled(names, vector)


def make_global_agent(config: AgentConfig, spec: EnvironmentSpec) -> GlobalAgent:
    return GlobalAgent(config, spec, make_compiler(config, spec))
