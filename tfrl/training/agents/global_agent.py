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
from tfrl.algorithms.learning.samples import Samples, lagging_samples, samples_of
from tfrl.algorithms.ops.schedules import Scheduled
from tfrl.environment.spec import EnvironmentSpec
from tfrl.experience.accumulator import minibatch_indices
from tfrl.experience.batch import ExperienceBatch, Reanalysis, Sequences, ValueEstimates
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
    """Holds the trained weights. It learns on-policy, from fresh batches and any replayed ones."""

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
        self.held_out_losses = self.compile("held_out", self._held_out_graph)

    def update(self, batch: ExperienceBatch, extras: Mapping[str, Any] | None = None) -> Metrics:
        """Learns from a big batch. extras: arrays from the features' update hooks."""
        with self.lock:
            scheduled, order = self.scheduled(), self.minibatch_order(batch)
            metrics = self._update(batch, order, scheduled, extras or {})
            self.count_update(batch)
        return update_metrics(metrics, scheduled)

    def update_from_replay(
        self, stored: Sequences, importance: np.ndarray
    ) -> tuple[Metrics, Reanalysis]:
        """Learns from N replayed sequences, with importance weights [1, N]."""
        with self.lock:
            order = self.minibatch_order(stored)
            metrics, reanalysis = self._replay(stored, importance, order, self.scheduled())
            self.count_update(stored)
        return unpack_scalars(metrics), reanalysis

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
        fresh = [algorithm_partition(each) for each in self.learner.algorithm.not_inherited]
        names = [name for name in variables if name in weights and name.split("/")[0] not in fresh]
        assign({name: variables[name] for name in names}, weights)
        self.learner.refresh_frozen_policies()

    def observe(self, batch: ExperienceBatch) -> None:
        """Updates the normalisers and the global step, without learning."""
        with self.lock:
            self._observe(batch)
            self.global_step += batch.step_count

    def count_update(self, batch: ExperienceBatch | Sequences) -> None:
        if isinstance(batch, ExperienceBatch):
            self.global_step += batch.step_count
        self.update_count += 1

    def minibatch_order(self, batch: ExperienceBatch | Sequences, thread: int = 0) -> np.ndarray:
        """The shuffled sample indices of an update, int32 [gradient steps, minibatch size]."""
        is_newest = batch.mass[0] == 0 if isinstance(batch, Sequences) else None
        return self.shuffled_minibatches(batch.log_prob.shape, self.update_count, thread, is_newest)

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
        if config.run.overlap and self.learner.algorithm.has_importance_ratio(config.own):
            # One update behind, clipping around the policy that acted learns better than V-trace.
            revalued = batch._replace(value=scores.value, final_value=scores.final_value)
            return samples_of(revalued, network, config)
        return lagging_samples(batch, scores, network, config)

    def _replay_graph(
        self, stored: Sequences, importance: tf.Tensor, order: tf.Tensor, scheduled: Packed
    ) -> tuple[Packed, Reanalysis]:
        samples, reanalysis = self.reanalyze(stored, importance)
        metrics = self.learner.update(samples, order, in_graph(scheduled), {})
        return pack_scalars(metrics, tf.stack), reanalysis

    def _held_out_graph(self, stored: Sequences) -> dict[str, tf.Tensor]:
        return self.learner.held_out_losses(self.unweighted_samples(stored))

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


class OffPolicyAgent(GlobalAgent):
    """A global agent whose gradient steps all use replayed transitions, as in SAC and DQN."""

    def __init__(self, config: AgentConfig, spec: EnvironmentSpec, compiler: Compiler) -> None:
        super().__init__(config, spec, compiler)
        own = list(self.variables.values())
        self._replay = compiler.compile("off_policy_update", self._transitions_graph, own)
        self.measure = compiler.compile("measure", self.learner.value_estimates, own)
        """The algorithm's own estimates for the first decisions of some sequences."""

    def update(self, batch: ExperienceBatch, extras: Mapping[str, Any] | None = None) -> Metrics:
        """Only updates the normalisers: fresh steps are learned from once they are stored."""
        self.observe(batch)
        return {}

    def update_from_replay(
        self, stored: Sequences, importance: np.ndarray
    ) -> tuple[Metrics, Reanalysis]:
        """Takes --minibatch_count gradient steps. importance [1, N]."""
        with self.lock:
            scheduled, numbers = self.scheduled(), stored.trajectory.action.numbers
            generator = seeds.generator(self.config.run.seed, "smoothing", self.update_count)
            rows = self.config.algorithm.noise_rows(self.config.returns)
            noise = generator.standard_normal((rows, *numbers.shape[1:]), numbers.dtype)
            packed, estimates = self._replay(stored, importance, noise, scheduled)
            self.count_update(stored)
        # A delayed loss is NaN if no step computed it.
        metrics = {k: v for k, v in unpack_scalars(packed).items() if not math.isnan(v)}
        no_state, is_stale = np.zeros((*importance.shape, 0)), np.zeros(importance.shape, bool)
        return metrics | logged_schedules(scheduled), Reanalysis(estimates, no_state, is_stale)

    def _transitions_graph(
        self, stored: Sequences, importance: tf.Tensor, noise: tf.Tensor, scheduled: Packed
    ) -> tuple[Packed, ValueEstimates]:
        metrics, estimates = self.learner.update_from_transitions(
            stored, importance, noise, in_graph(scheduled)
        )
        return pack_scalars(metrics, tf.stack), estimates

    def _held_out_graph(self, stored: Sequences) -> dict[str, tf.Tensor]:
        return self.learner.held_out_losses(stored)


def make_global_agent(config: AgentConfig, spec: EnvironmentSpec) -> GlobalAgent:
    kind = OffPolicyAgent if config.is_off_policy else GlobalAgent
    return kind(config, spec, make_compiler(config, spec))
