"""The global agent of an algorithm that learns from replayed transitions alone."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from tfrl.algorithms.acting.compiler import Compiler, Packed, pack_scalars, unpack_scalars
from tfrl.algorithms.acting.setup import make_compiler
from tfrl.algorithms.agent_config import AgentConfig
from tfrl.algorithms.feature import Metrics
from tfrl.environment.spec import EnvironmentSpec
from tfrl.experience.batch import ExperienceBatch, Reanalysis, Sequences, ValueEstimates
from tfrl.system import seeds
from tfrl.system.lazy import tf
from tfrl.training.agents.global_agent import GlobalAgent, in_graph, logged_schedules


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
