"""Workers, each a thread's agent and environments, and what a team of them shares."""

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tfrl import seeds
from tfrl.algorithms.agent import Agent
from tfrl.algorithms.global_agent import GlobalAgent, Metrics
from tfrl.algorithms.local_agent import (
    GradientAgent,
    LocalAgent,
    WeightChangeAgent,
)
from tfrl.environment.backends.choice import open_vector
from tfrl.environment.backends.graph import GraphCollector
from tfrl.environment.backends.in_process import Season
from tfrl.environment.manager import Collected, EnvironmentManager
from tfrl.environment.rollout import Collector, PythonCollector
from tfrl.experience.accumulator import BigBatchAccumulator
from tfrl.experience.batch import ExperienceBatch, Reanalysis, Sequences
from tfrl.experience.packer import EpisodePacker


class Worker(NamedTuple):
    thread: int
    environment_count: int
    agent: Agent
    manager: EnvironmentManager

    def sync(self) -> None:
        if isinstance(self.agent, LocalAgent):
            self.agent.sync()


def hire_workers(
    master: GlobalAgent, backend: str, season: Season, cleanup: contextlib.ExitStack
) -> list[Worker]:
    config, spec = master.config, master.spec
    length = config.batches.batch_size
    workers = []
    for thread, indices in enumerate(config.thread_environments):
        agent = _agent_for(master, thread)
        generator = seeds.generator(config.run.seed, "rollouts", thread, master.global_step)
        collector: Collector
        if backend == "graph":
            collector = GraphCollector(spec, agent, (length, len(indices)), generator)
        else:
            vector = cleanup.enter_context(
                contextlib.closing(open_vector(spec, backend, indices, season))
            )
            collector = PythonCollector(spec, vector, agent.actor(critic=False), length, generator)
        manager = EnvironmentManager(
            config, spec, indices, collector, agent, season.plan.first_index
        )
        workers.append(Worker(thread, len(indices), agent, manager))
        workers[-1].sync()
    return workers


def _agent_for(master: GlobalAgent, thread: int) -> Agent:
    run = master.config.run
    if master.config.is_asynchronous:
        return (GradientAgent if run.algorithm == "a3c" else WeightChangeAgent)(master, thread)
    return master if run.thread_count == 1 else LocalAgent(master)


class Barrier:
    """Learns for a synchronous team, as an asynchronous agent does for itself."""

    def __init__(self, master: GlobalAgent, team: list[Worker]) -> None:
        self._master, self._team = master, team
        self.held_out_losses = master.held_out_losses

    def learn(self, batch: ExperienceBatch) -> Metrics:
        metrics = self._master.learn(batch)
        self._sync()
        return metrics

    def relearn(self, stored: Sequences, importance: np.ndarray) -> tuple[Metrics, Reanalysis]:
        result = self._master.relearn(stored, importance)
        self._sync()
        return result

    def _sync(self) -> None:
        for worker in self._team:
            worker.sync()


class Intake:
    """Turns a team's rollouts into fresh big batches."""

    def __init__(self, team: list[Worker], big_batch_size: int) -> None:
        config, self._team = team[0].agent.config, team
        self._accumulator = BigBatchAccumulator[ExperienceBatch](big_batch_size)
        self._packer = None
        if config.loss.episode_return:
            self._packer = EpisodePacker(config.batches.batch_size, big_batch_size)

    @property
    def waiting_steps(self) -> int:
        if not self._packer:
            return self._accumulator.waiting_steps
        return self._packer.waiting_steps + sum(w.manager.uncomposed_steps for w in self._team)

    def add(self, rollouts: list[Collected]) -> Iterator[ExperienceBatch]:
        if not self._packer:
            return filter(None, (self._accumulator.add(each.batch) for each in rollouts))
        episodes = [each for rollout in rollouts for each in rollout.composites]
        return self._packer.add(episodes, float(self._team[0].agent.network.reward_scale()))
