"""Workers, each a thread's agent and environments."""

import contextlib
from typing import Any, NamedTuple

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
from tfrl.environment.manager import Collected, EnvironmentManager
from tfrl.environment.rollout import Collector, PythonCollector
from tfrl.environment.supervision import Supervision


class Worker(NamedTuple):
    """On a thread, or inside a Ray actor. For the latter, the loop has a `RemoteWorker`."""

    thread: int
    environment_count: int
    agent: Agent
    manager: EnvironmentManager

    @property
    def uncomposed_steps(self) -> int:
        return self.manager.uncomposed_steps

    def sync(self) -> None:
        if isinstance(self.agent, LocalAgent):
            self.agent.sync()

    def collect(self) -> Collected:
        return self.manager.collect()

    def state(self) -> dict[str, Any] | None:
        return self.manager.state()

    def restore(self, state: dict[str, Any]) -> None:
        self.manager.restore(state)


def hire_workers(
    master: GlobalAgent,
    backend: str,
    season: Season,
    supervision: Supervision,
    cleanup: contextlib.ExitStack,
) -> list[Worker]:
    """On threads."""
    workers = []
    for thread, indices in enumerate(master.config.thread_environments):
        agent, step = _agent_for(master, thread), master.global_step
        workers.append(
            make_worker(agent, thread, indices, backend, season, step, supervision, cleanup)
        )
        workers[-1].sync()
    return workers


def make_worker(
    agent: Agent,
    thread: int,
    indices: range,
    backend: str,
    season: Season,
    global_step: int,
    supervision: Supervision,
    cleanup: contextlib.ExitStack,
) -> Worker:
    config, spec, length = agent.config, agent.spec, agent.config.batches.batch_size
    generator = seeds.generator(config.run.seed, "rollouts", thread, global_step)
    noise = PolicyNoise(spec.actions, generator)
    if config.is_off_policy:
        noise = AdditiveNoise(spec.actions, generator, config, len(indices), global_step)
    collector: Collector
    if backend == "graph":
        collector = GraphCollector(spec, agent, (length, len(indices)), noise)
    else:
        vector = open_vector(spec, backend, indices, season, supervision)
        cleanup.callback(vector.close)
        collector = PythonCollector(
            spec, vector, agent.actor(critic=False), length, noise, supervision
        )
    manager = EnvironmentManager(config, spec, indices, collector, agent, season.plan.first_index)
    return Worker(thread, len(indices), agent, manager)


def _agent_for(master: GlobalAgent, thread: int) -> Agent:
    run = master.config.run
    if master.config.is_asynchronous:
        return (GradientAgent if run.algorithm == "a3c" else WeightChangeAgent)(master, thread)
    return master if run.thread_count == 1 else LocalAgent(master)
