"""Workers, each a thread's agent and environments."""

import contextlib
from typing import NamedTuple

from tfrl import seeds
from tfrl.algorithms.agent import Agent
from tfrl.algorithms.global_agent import GlobalAgent
from tfrl.algorithms.local_agent import (
    GradientAgent,
    LocalAgent,
    WeightChangeAgent,
)
from tfrl.environment.backends.choice import open_vector
from tfrl.environment.backends.graph import GraphCollector
from tfrl.environment.backends.in_process import Season
from tfrl.environment.exploration import AdditiveNoise, PolicyNoise
from tfrl.environment.manager import EnvironmentManager
from tfrl.environment.rollout import Collector, PythonCollector
from tfrl.environment.supervision import Supervision


class Worker(NamedTuple):
    thread: int
    environment_count: int
    agent: Agent
    manager: EnvironmentManager

    def sync(self) -> None:
        if isinstance(self.agent, LocalAgent):
            self.agent.sync()


def hire_workers(
    master: GlobalAgent,
    backend: str,
    season: Season,
    supervision: Supervision,
    cleanup: contextlib.ExitStack,
) -> list[Worker]:
    config, spec = master.config, master.spec
    length = config.batches.batch_size
    workers = []
    for thread, indices in enumerate(config.thread_environments):
        agent = _agent_for(master, thread)
        generator = seeds.generator(config.run.seed, "rollouts", thread, master.global_step)
        noise = PolicyNoise(spec.actions, generator)
        if config.is_off_policy:
            noise = AdditiveNoise(spec.actions, generator, config, len(indices), master.global_step)
        collector: Collector
        if backend == "graph":
            collector = GraphCollector(spec, agent, (length, len(indices)), noise)
        else:
            vector = cleanup.enter_context(
                contextlib.closing(open_vector(spec, backend, indices, season, supervision))
            )
            collector = PythonCollector(
                spec, vector, agent.actor(critic=False), length, noise, supervision
            )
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
