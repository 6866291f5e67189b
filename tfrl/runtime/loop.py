"""The training loop. Its three modes differ only in how workers form teams.

A team collects until it has a big batch, learns from it, and syncs. Synchronous training is one
team of all workers. Asynchronous training gives each worker a team, and a thread, of its own.
"""

import contextlib
import functools
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from tfrl import seeds
from tfrl.algorithms.agent import Agent
from tfrl.algorithms.global_agent import GlobalAgent
from tfrl.algorithms.local_agent import (
    AsynchronousAgent,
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
from tfrl.experience.batch import ExperienceBatch
from tfrl.runtime.monitor import Monitor
from tfrl.runtime.threads import run_together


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
        manager = EnvironmentManager(config, spec, indices, collector, agent.score)
        workers.append(Worker(thread, len(indices), agent, manager))
        workers[-1].sync()
    return workers


def _agent_for(master: GlobalAgent, thread: int) -> Agent:
    run = master.config.run
    if master.config.is_asynchronous:
        return (GradientAgent if run.algorithm == "a3c" else WeightChangeAgent)(master, thread)
    return master if run.thread_count == 1 else LocalAgent(master)


class TrainingLoop:
    def __init__(
        self,
        master: GlobalAgent,
        workers: list[Worker],
        monitor: Monitor,
        interrupt: threading.Event,
    ) -> None:
        self._master, self._workers, self._monitor, self._interrupt = (
            master,
            workers,
            monitor,
            interrupt,
        )
        self._failed = threading.Event()

    def run(self) -> None:
        config, workers = self._master.config, self._workers
        with ThreadPoolExecutor(len(workers), "collector") as self._pool:
            self._warm_up(min(config.normalizers.normalizer_warmup_steps, config.run.max_timestep))
            teams = [[worker] for worker in workers] if config.is_asynchronous else [workers]
            run_together([functools.partial(self._train, team) for team in teams], self._failed)

    def _warm_up(self, steps: int) -> None:
        while self._goes_on(steps):
            for batch in self._collect(self._workers, unlearned=0):
                self._master.observe(batch)
            for worker in self._workers:
                worker.sync()

    def _train(self, team: list[Worker]) -> None:
        config = self._master.config
        learn = self._learner(team)
        accumulator = BigBatchAccumulator(
            config.batches.big_batch_size or sum(worker.environment_count for worker in team)
        )
        while self._goes_on(config.run.max_timestep):
            for batch in self._collect(team, accumulator.waiting_steps):
                if big_batch := accumulator.add(batch):
                    start = time.perf_counter()
                    metrics = learn(big_batch)
                    self._monitor.on_update(metrics, time.perf_counter() - start)

    def _learner(self, team: list[Worker]) -> Callable[[ExperienceBatch], dict[str, float]]:
        if isinstance(team[0].agent, AsynchronousAgent):
            return team[0].agent.learn

        def learn_then_sync(batch: ExperienceBatch) -> dict[str, float]:
            metrics = self._master.learn(batch)
            for worker in team:
                worker.sync()
            return metrics

        return learn_then_sync

    def _collect(self, team: list[Worker], unlearned: int) -> list[ExperienceBatch]:
        """One rollout from each worker, in the order of their environments."""
        others = [self._pool.submit(worker.manager.collect) for worker in team[1:]]
        rollouts: list[Collected] = [team[0].manager.collect(), *(each.result() for each in others)]
        global_step = (
            self._master.global_step + unlearned + sum(each.step_count for each in rollouts)
        )
        for worker, collected in zip(team, rollouts, strict=True):
            self._monitor.on_rollout(worker.thread, collected, global_step)
        return [each.batch for each in rollouts]

    def _goes_on(self, until: int) -> bool:
        return self._master.global_step < until and not (
            self._failed.is_set() or self._interrupt.is_set()
        )
