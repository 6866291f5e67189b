"""The global agent: master weights, optimisers, normalisers and the global step."""

import threading
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tfrl import seeds
from tfrl.algorithms.agent import Agent, Weights, assign
from tfrl.algorithms.compiler import Compiler
from tfrl.algorithms.learner import Learner
from tfrl.algorithms.samples import lagging_samples, samples_of
from tfrl.algorithms.schedules import SCHEDULED, scheduled_values
from tfrl.config.schema import TrainConfig
from tfrl.environment.spec import EnvironmentSpec
from tfrl.experience.batch import ExperienceBatch, Reanalysis, Sequences
from tfrl.experience.lessons import Lessons
from tfrl.experience.minibatches import deal

Metrics = dict[str, float]


class Snapshot(NamedTuple):
    global_step: int
    update_count: int
    weights: Weights


class GlobalAgent(Agent):
    def __init__(self, config: TrainConfig, spec: EnvironmentSpec, compiler: Compiler) -> None:
        super().__init__(config, spec, compiler)
        self.learner = Learner(config, self.network)
        self.variables = self.network.variables | self.learner.optimizers.variables
        self.global_step = 0
        """The environment steps that have been learned from."""
        self.update_count = 0
        self.lock = threading.RLock()
        """Held for each write to the variables and counters, and for each consistent read."""
        own = list(self.variables.values())
        self._update = compiler.compile("update", self._update_graph, own)
        self._replay = compiler.compile("replayed_update", self._replay_graph, own)
        self._observe = self.compile("observe", self._observe_graph)

    def learn(self, batch: ExperienceBatch, lessons: Lessons | None = None) -> Metrics:
        """The update of a learner that has no rival."""
        with self.lock:
            scheduled = scheduled_values(self.config, self.global_step)
            metrics = self._update(batch, self.minibatch_order(batch), scheduled, lessons or {})
            self.count_update(batch)
        return self.named_metrics(batch, metrics, scheduled, policy_lag=0)

    def relearn(self, stored: Sequences, importance: np.ndarray) -> tuple[Metrics, Reanalysis]:
        """The synchronous update on replayed data; importance [1, N]."""
        with self.lock:
            scheduled = scheduled_values(self.config, self.global_step)
            order = self.minibatch_order(stored)
            metrics, reanalysis = self._replay(stored, importance, order, scheduled)
            self.count_update(stored)
        return self.named_metrics(stored, metrics, scheduled, policy_lag=0), reanalysis

    def observe(self, batch: ExperienceBatch) -> None:
        """Feeds the normalisers without learning."""
        with self.lock:
            self._observe(batch)
            self.global_step += int(batch.trajectory.steps.sum())

    def count_update(self, batch: ExperienceBatch | Sequences) -> None:
        if isinstance(batch, ExperienceBatch):
            self.global_step += int(batch.trajectory.steps.sum())
        self.update_count += 1

    def minibatch_order(self, batch: ExperienceBatch | Sequences, thread: int = 0) -> np.ndarray:
        batches = self.config.batches
        length, width = batch.log_prob.shape
        sequence = length if self.network.state_size else 1
        most = max(1, (batches.minibatch_size or length * width) // sequence)
        is_newest = batch.mass[0] == 0 if isinstance(batch, Sequences) else [False] * width
        generator = seeds.generator(self.config.run.seed, "minibatches", self.update_count, thread)
        return deal(np.tile(is_newest, length // sequence), most, batches.epoch_count, generator)

    def named_metrics(
        self,
        batch: ExperienceBatch | Sequences,
        metrics: np.ndarray,
        scheduled: np.ndarray,
        policy_lag: int,
    ) -> Metrics:
        names = self.learner.metrics(isinstance(batch, Sequences))
        values = [*metrics.tolist(), *scheduled[: len(SCHEDULED)].tolist(), policy_lag]
        return dict(zip((*names, *SCHEDULED, "policy_lag"), values, strict=True))

    def snapshot(self) -> Snapshot:
        with self.lock:
            weights = {name: np.array(each.numpy()) for name, each in self.variables.items()}
            return Snapshot(self.global_step, self.update_count, weights)

    def restore(self, snapshot: Snapshot) -> None:
        with self.lock:
            assign(self.variables, snapshot.weights)
            self.global_step, self.update_count = snapshot.global_step, snapshot.update_count

    def _update_graph(
        self, batch: ExperienceBatch, order: tf.Tensor, scheduled: tf.Tensor, lessons: Lessons
    ) -> tf.Tensor:
        network, config = self.network, self.config
        if config.is_asynchronous:  # Its workers are actors, which went on with older weights.
            samples = lagging_samples(batch, self.score_graph(batch.trajectory), network, config)
        else:
            samples = samples_of(batch, network, config)
        metrics = self.learner.update(samples, order, scheduled, lessons)
        self._observe_graph(batch)  # Last, so that the update sees the normalisers that acted.
        return metrics

    def _replay_graph(
        self, stored: Sequences, importance: tf.Tensor, order: tf.Tensor, scheduled: tf.Tensor
    ) -> tuple[tf.Tensor, Reanalysis]:
        samples, reanalysis = self.reanalyze(stored, importance)
        return self.learner.update(samples, order, scheduled, {}), reanalysis

    def _observe_graph(self, batch: ExperienceBatch) -> tuple[()]:
        self.learner.merge(self.learner.batch_moments(batch))
        return ()
