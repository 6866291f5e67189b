"""The driver's side of Ray: proxies that let the loop and the tester use actors like threads."""

import collections
import functools
import itertools
import threading
from collections.abc import Callable
from typing import Any

import ray

from tfrl.algorithms.acting.agent import Agent
from tfrl.algorithms.config import LearningConfig
from tfrl.algorithms.learning.replay_layout import make_store
from tfrl.environment.control import EnvironmentCall
from tfrl.environment.manager import Collected
from tfrl.environment.spec import EnvironmentSpec
from tfrl.environment.supervisor import FAULTS, Supervisor
from tfrl.evaluation.remote import EvalProxy
from tfrl.execution.cluster.code_bundle import CodeBundle
from tfrl.execution.cluster.ray_worker import RayWorker, VersionedWeights
from tfrl.execution.cluster.remote_store import RemoteStore, StoreHost
from tfrl.execution.cluster.restarting_actor import RestartingActor, close_actors
from tfrl.networks.variables import values_of
from tfrl.runs.loop_state import State
from tfrl.runs.settings.schema import TrainConfig
from tfrl.system.errors import Interrupted
from tfrl.training.agents.global_agent import GlobalAgent
from tfrl.training.workers import Worker, WorkerAssignment


class RayWorkerPool:
    """An `Executor` of Ray actors."""

    only_evaluates_elsewhere = False

    def __init__(
        self,
        config: TrainConfig,
        spec: EnvironmentSpec,
        bundle: CodeBundle,
        node_ids: list[str],
        supervisor: Supervisor,
    ) -> None:
        """node_ids: for each worker, the node on which a CPU is reserved for it."""
        self._config, self._spec = config, spec
        self._node_ids, self._supervisor = node_ids, supervisor
        self._bundle = ray.put(bundle)
        self._workers: list[RestartingActor] = []
        self._stores: list[RestartingActor] = []
        self._versions = itertools.count()
        self._lock = threading.Lock()
        self._latest: tuple[object, VersionedWeights] | None = None

    def make_workers(
        self, global_agent: GlobalAgent, assignments: list[WorkerAssignment]
    ) -> list[Worker]:
        workers = []
        for each in assignments:
            remote: Any = RemoteManager(self, global_agent, each)
            count = len(each.environments)
            workers.append(Worker(each.thread, count, global_agent, remote, remote.sync))
        return workers

    def make_store(self, config: LearningConfig, spec: EnvironmentSpec) -> Any:
        if not self._config.cluster.ray_replay_actor:
            return make_store(config, spec)
        recipe = StoreHost, self._config, spec
        name = "The replay store, with the steps that it held,"
        node_id = ray.get_runtime_context().get_node_id()
        self._stores.append(
            RestartingActor(name, self._bundle, lambda: recipe, node_id, self._supervisor)
        )
        return RemoteStore(self._stores[-1])

    def make_eval_workers(
        self, agent: Agent, spec: EnvironmentSpec, count: int, max_environments: int
    ) -> list[EvalProxy]:
        """Evaluation workers on the training actors, or on new actors if there are none."""
        while len(self._workers) < count:
            self.start_worker(lambda: None)
        weights = functools.partial(self.publish, agent)
        return [
            EvalProxy(each.call, weights, spec, max_environments) for each in self._workers[:count]
        ]

    def start_worker(self, assignment: Callable[[], WorkerAssignment | None]) -> RestartingActor:
        """Starts a worker's actor. `assignment` is called again for each replacement."""

        def recipe() -> tuple[Any, ...]:
            return RayWorker, self._config, self._spec, assignment()

        name, node_id = f"Worker {len(self._workers)}", self._node_ids[len(self._workers)]
        self._workers.append(RestartingActor(name, self._bundle, recipe, node_id, self._supervisor))
        return self._workers[-1]

    def publish(self, agent: Agent, key: object) -> VersionedWeights:
        """Puts the agent's weights in the object store, unless `key` equals the previous one."""
        with self._lock:
            if self._latest is None or self._latest[0] != key:
                weights = ray.put(values_of(agent.network.variables))
                self._latest = key, VersionedWeights(next(self._versions), weights)
            return self._latest[1]

    def close(self) -> None:
        close_actors(self._workers + self._stores)


class RemoteManager:
    """The driver's proxy for an `EnvironmentManager` in an actor."""

    def __init__(
        self, pool: RayWorkerPool, global_agent: GlobalAgent, assignment: WorkerAssignment
    ) -> None:
        self._agent = global_agent
        self.uncomposed_steps = 0
        self._pool, self._first_assignment = pool, assignment
        self._episode_counts: collections.Counter[int] = collections.Counter()
        self._is_idle = True
        self._actor = pool.start_worker(self._assignment)
        self.sync()

    def sync(self) -> None:
        """Publishes the global agent's current weights for the next rollout."""
        agent = self._agent
        self._weights = self._pool.publish(agent, (agent.global_step, agent.update_count))

    def collect(self) -> Collected:
        self._is_idle = False
        collected, self.uncomposed_steps = self._actor.call("collect", self._weights)
        self._episode_counts.update(each.environment for each in collected.episodes)
        self._is_idle = True
        return collected

    def control(self, call: EnvironmentCall) -> list[Any]:
        answers, first = self._actor.call("manager.control", call), self._first_assignment
        self._first_assignment = first._replace(source=first.source.with_call(call))
        return answers

    def state(self) -> State | None:
        """The worker's state. None if its actor has failed or is in an abandoned rollout."""
        try:
            return self._actor.call("manager.state") if self._is_idle else None
        except (*FAULTS, Interrupted):
            return None

    def restore(self, state: State) -> None:
        self.uncomposed_steps = self._actor.call("restore", state)

    def _assignment(self) -> WorkerAssignment:
        """The assignment for a new actor. A replacement starts at episodes not yet played."""
        played = max(self._episode_counts.values(), default=-1) + 1
        source = self._first_assignment.source.skipping(played)
        return self._first_assignment._replace(source=source, global_step=self._agent.global_step)
