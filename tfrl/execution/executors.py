"""Runs a command's workers on the threads of this process, unless it asks for a Ray cluster."""

import contextlib
import functools
from collections.abc import Iterator, Sequence

from tfrl.algorithms.acting.agent import Agent
from tfrl.algorithms.acting.compiler import load_tensorflow
from tfrl.algorithms.config import LearningConfig
from tfrl.algorithms.learning.replay_layout import make_store
from tfrl.config.run import split_evenly
from tfrl.environment.backends.choice import may_use_vector_form
from tfrl.environment.spec import EnvironmentSpec
from tfrl.environment.supervisor import Supervisor
from tfrl.evaluation.episode import EvalPolicy
from tfrl.evaluation.plan import EvalPlan
from tfrl.evaluation.remote import EvalWorkerLike
from tfrl.evaluation.worker import EvalWorker
from tfrl.execution.processes.count import Processes
from tfrl.execution.processes.pool import (
    ProcessEvalWorker,
    ProcessRollouts,
    WorkerProcess,
    close_processes,
)
from tfrl.experience.replay.store import ReplayStore
from tfrl.networks.numpy_policy import NumpyPolicy
from tfrl.runs.settings.schema import TrainConfig
from tfrl.system.messages import log
from tfrl.training.agents.global_agent import GlobalAgent
from tfrl.training.agents.local_agent import AsynchronousAgent, LocalAgent
from tfrl.training.workers import Executor, Worker, WorkerAssignment, make_worker


@contextlib.contextmanager
def open_executor(
    config: TrainConfig, spec: EnvironmentSpec, supervisor: Supervisor, processes: Processes
) -> Iterator[Executor]:
    """Opens the executor and loads TensorFlow, on Ray once connected. Threads never import Ray."""
    cluster = config.cluster
    if not cluster.ray_address:
        with ThreadExecutor(supervisor) as executor:
            executor.start_processes(spec, processes)  # They start during the import.
            load_tensorflow(config.agent, spec)
            yield executor
        return
    from tfrl.execution.cluster.code_bundle import pack
    from tfrl.execution.cluster.connection import connected

    if config.environment.factory:
        config.environment.factory.check_picklable()
    bundle = pack(config, cluster.ray_files)
    with connected(cluster.ray_address, cluster.worker_count, supervisor.interrupt) as node_ids:
        log.info(f"  Ray: {cluster.worker_count} workers, at {cluster.ray_address}")
        load_tensorflow(config.agent, spec)
        from tfrl.execution.cluster.worker_pool import RayWorkerPool

        with contextlib.closing(RayWorkerPool(config, spec, bundle, node_ids, supervisor)) as pool:
            yield pool


class ThreadExecutor(contextlib.ExitStack):
    """An `Executor` whose workers run on threads, and step their environments there or in worker
    processes.
    """

    def __init__(self, supervisor: Supervisor) -> None:
        super().__init__()
        self._supervisor, self.only_evaluates_elsewhere = supervisor, False
        self._processes: list[WorkerProcess] = []
        self.callback(close_processes, self._processes, supervisor)

    def start_processes(self, spec: EnvironmentSpec, processes: Processes) -> None:
        self.only_evaluates_elsewhere = processes.only_evaluate
        for number in range(processes.number):
            self._processes.append(WorkerProcess(spec, number, self._supervisor))

    def make_workers(
        self, global_agent: GlobalAgent, assignments: list[WorkerAssignment]
    ) -> list[Worker]:
        workers = []
        count = 0 if self.only_evaluates_elsewhere else len(self._processes)
        shares = split_evenly(range(count), len(assignments))
        for each, share in zip(assignments, shares, strict=True):
            agent = _agent_for(global_agent, each.thread, len(assignments))
            processes = self._processes[share.start : share.stop][: len(each.environments)]
            if processes and may_use_vector_form(agent.spec):
                processes = processes[:1]
            elsewhere = functools.partial(ProcessRollouts, processes) if processes else None
            workers.append(make_worker(agent, each, self._supervisor, self, elsewhere))
            workers[-1].sync()
        return workers

    def make_store(self, config: LearningConfig, spec: EnvironmentSpec) -> ReplayStore:
        return make_store(config, spec)

    def make_eval_workers(
        self, agent: Agent, spec: EnvironmentSpec, count: int, max_environments: int
    ) -> Sequence[EvalWorkerLike]:
        total = count * max_environments
        if not self._processes or agent.network.intrinsic:  # Novelty is measured in TensorFlow.
            policy = functools.partial(EvalPolicy.of, agent)
            return [
                EvalWorker(policy, spec, max_environments, self._supervisor) for _ in range(count)
            ]

        def in_numpy(_: EvalPlan) -> EvalPolicy:
            return EvalPolicy.of(agent)._replace(actor=NumpyPolicy(agent.network, critic=True))

        used = self._processes[:total]
        return [ProcessEvalWorker(each.call, in_numpy, spec, total // len(used)) for each in used]


def _agent_for(global_agent: GlobalAgent, thread: int, thread_count: int) -> Agent:
    config = global_agent.config
    if config.is_asynchronous:
        return AsynchronousAgent(global_agent, thread)
    if thread_count == 1 and not config.run.overlap:
        return global_agent
    return LocalAgent(global_agent)
