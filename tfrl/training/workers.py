"""Workers, which collect rollouts, and how one is built."""

import contextlib
from collections.abc import Sequence
from typing import Any, NamedTuple

from tfrl.agents.agent import Agent
from tfrl.agents.local_agent import LocalAgent
from tfrl.algorithms.replay_layout import composite_rules
from tfrl.environment.backends.base import Backend
from tfrl.environment.backends.choice import open_backend
from tfrl.environment.backends.graph import GraphCollector
from tfrl.environment.episodes import EpisodeSource
from tfrl.environment.manager import Collected, EnvironmentManager
from tfrl.environment.rollout import Collector, LocalRollouts, PythonCollector, RolloutSource
from tfrl.environment.supervisor import Supervisor
from tfrl.experience.composite import Composer
from tfrl.networks.numpy_policy import NumpyPolicy
from tfrl.system import seeds
from tfrl.workers.pool import ProcessRollouts, WorkerProcess


class Worker(NamedTuple):
    """An agent and its environments, on a thread or in a Ray actor behind a `RemoteWorker`."""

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


class WorkerAssignment(NamedTuple):
    """The environments and episodes that one worker runs, and the step at which it starts."""

    thread: int
    environments: range
    backend: str
    source: EpisodeSource
    global_step: int
    keeps_traces: bool
    """Whether it keeps its episodes' steps, so that they can be shown."""


def make_worker(
    agent: Agent,
    assignment: WorkerAssignment,
    supervisor: Supervisor,
    cleanup: contextlib.ExitStack,
    processes: Sequence[WorkerProcess] = (),
) -> Worker:
    """processes: those among which it may divide its environments."""
    thread, indices, backend_name, source, global_step, keeps_traces = assignment
    config, spec, length = agent.config, agent.spec, agent.config.batches.batch_size
    generator = seeds.generator(config.run.seed, "rollouts", thread, global_step)
    noise = config.algorithm.make_noise(config, spec.actions, generator, len(indices), global_step)
    collector: Collector
    if backend_name == "graph":
        collector = GraphCollector(
            spec, agent, (length, len(indices)), noise, config.has_non_episodic_head
        )
    else:

        def open_environments(skipped: int) -> Backend:
            return open_backend(spec, backend_name, indices, source.skipping(skipped), supervisor)

        rollouts: RolloutSource
        if processes and backend_name == "gymnasium":
            policy = NumpyPolicy(agent.network, critic=False)
            rollouts = ProcessRollouts(processes, policy, indices, source)
        else:
            rollouts = LocalRollouts(spec, open_environments, agent.actor(critic=False), supervisor)
            cleanup.callback(rollouts.release)
        collector = PythonCollector(rollouts, (length, len(indices)), noise, agent.network.dtype)
    composer = None
    if config.uses_composites:
        composer = Composer(
            composite_rules(config), indices, source.environment_count, source.plan.first_index
        )
    heads = config.reward_heads, config.value_heads
    visits = agent.network.make_visits(len(indices))
    manager = EnvironmentManager(
        spec, indices, collector, agent, *heads, composer, keeps_traces, visits
    )
    return Worker(thread, len(indices), agent, manager)
