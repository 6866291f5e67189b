"""Workers, which collect rollouts: how one is built, and the interface of where they run."""

import contextlib
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

from tfrl.algorithms.acting.agent import Agent
from tfrl.algorithms.acting.pool_actor import PoolNoise, training_actor
from tfrl.algorithms.config import LearningConfig
from tfrl.algorithms.learning.replay_layout import composite_rules
from tfrl.environment.backends.choice import ORIGINALS, is_controllable
from tfrl.environment.backends.graph import GraphCollector
from tfrl.environment.episodes import EpisodeSource
from tfrl.environment.manager import EnvironmentManager
from tfrl.environment.spec import EnvironmentSpec
from tfrl.environment.stepping.collector import (
    Collector,
    LocalRollouts,
    PythonCollector,
    RolloutSource,
)
from tfrl.environment.supervisor import Supervisor
from tfrl.evaluation.remote import EvalWorkerLike
from tfrl.experience.composite import Composer
from tfrl.experience.replay.store import ReplayStore
from tfrl.networks.numpy_policy import NumpyPolicy
from tfrl.system import seeds
from tfrl.system.messages import log
from tfrl.training.agents.global_agent import GlobalAgent
from tfrl.training.agents.local_agent import LocalAgent


class Worker(NamedTuple):
    """An agent and its environments, on a thread or in a Ray actor."""

    thread: int
    environment_count: int
    agent: Agent
    manager: EnvironmentManager
    """On Ray, a `RemoteManager`."""
    sync: Callable[[], None]
    """Gives it the global agent's current weights."""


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
    in_processes: Callable[..., RolloutSource] | None = None,
) -> Worker:
    """in_processes: gives the rollouts of worker processes, for a policy, indices and episodes."""
    thread, indices, backend_name, source, global_step, keeps_traces = assignment
    config, spec, length = agent.config, agent.spec, agent.config.batches.batch_size
    generator = seeds.generator(config.run.seed, "rollouts", thread, global_step)
    start = generator, len(indices), global_step
    noise = config.algorithm.make_noise(config.settings, spec.actions, *start)
    if pool := agent.network.opponent_pool:
        noise = PoolNoise(noise, pool, spec.actions)
    shape = length * spec.turns_per_round, len(indices)

    def open_collector(backend: str) -> Collector:
        if backend == "graph":
            return GraphCollector(
                spec, agent, shape, noise, config.has_non_episodic_head, source.calls
            )
        rollouts: RolloutSource
        if in_processes and backend == "gymnasium":
            policy = training_actor(agent, lambda each: NumpyPolicy(each.network, critic=False))
            rollouts = in_processes(policy, indices, source)
        else:
            actor = training_actor(agent, lambda each: each.actor(critic=False))
            rollouts = LocalRollouts(spec, backend, indices, source, actor, supervisor)
            cleanup.callback(rollouts.release)
        return PythonCollector(rollouts, shape, noise, agent.network.dtype)

    def open_originals() -> Collector:
        if not thread:
            log.info(
                "  The environments themselves now take the steps, so that a hook reaches them."
            )
        return open_collector(ORIGINALS)

    is_imitation = not is_controllable(spec, backend_name)
    collector = open_originals() if is_imitation and source.calls else open_collector(backend_name)
    fallback = open_originals if is_imitation and not source.calls else None
    composer = None
    if config.uses_composites:
        counts = source.environment_count, source.plan.first_index, spec.turns_per_round
        composer = Composer(composite_rules(config), indices, *counts)
    heads = config.reward_heads, config.value_heads
    visits = agent.network.make_visits(len(indices) * spec.turns_per_round)
    manager = EnvironmentManager(
        spec, indices, collector, agent, *heads, composer, keeps_traces, visits, fallback
    )
    sync = agent.sync if isinstance(agent, LocalAgent) else lambda: None
    return Worker(thread, len(indices), agent, manager, sync)


class Executor(Protocol):
    """Hides from training and tests whether workers run on threads or on a Ray cluster."""

    only_evaluates_elsewhere: bool
    """Whether its worker processes take no part in training."""

    def make_workers(
        self, global_agent: GlobalAgent, assignments: list[WorkerAssignment]
    ) -> list[Worker]: ...

    def make_store(self, config: LearningConfig, spec: EnvironmentSpec) -> ReplayStore: ...

    def make_eval_workers(
        self, agent: Agent, spec: EnvironmentSpec, count: int, max_environments: int
    ) -> Sequence[EvalWorkerLike]: ...
