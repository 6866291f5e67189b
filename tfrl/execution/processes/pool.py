"""The learner's side of the worker processes: one message and one answer for each rollout."""

import contextlib
import functools
import os
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np

from tfrl.config.run import split_evenly
from tfrl.environment.control import EnvironmentCall
from tfrl.environment.episodes import EpisodeSource
from tfrl.environment.spec import EnvironmentSpec
from tfrl.environment.stepping.acting import Actor
from tfrl.environment.stepping.rollout import Rollout, side_by_side
from tfrl.environment.supervisor import FAULTS, Supervisor
from tfrl.evaluation.remote import EvalProxy
from tfrl.execution.processes.host import WorkerHost
from tfrl.system import watchdog
from tfrl.system.errors import Interrupted
from tfrl.system.processes import parent as processes
from tfrl.system.threads import BLAS_VARIABLES


class WorkerProcess:
    """A handle on a `WorkerHost`. The process watches its own environments for hangs."""

    def __init__(self, spec: EnvironmentSpec, number: int, supervisor: Supervisor) -> None:
        # The processes fill the cores between them, so more threads would only compete.
        variables = {name: "1" for name in BLAS_VARIABLES if name not in os.environ}
        launcher = functools.partial(processes.spawn, variables=variables)
        self.child = processes.ChildProcess(WorkerHost, spec, launcher=launcher)
        self.lock = threading.Lock()
        self.is_busy = False
        """True between a call and its answer. It stays so if the call was abandoned."""
        self._name, self._supervisor = f"Worker process {number}", supervisor

    def send(self, method: str, *arguments: Any) -> None:
        if self.is_busy:
            raise Interrupted
        self.is_busy = True
        self.child.send(method, *arguments)

    def receive(self) -> Any:
        while not self.child.has_answered(watchdog.TICK):
            if self._supervisor.is_stopping:
                raise Interrupted
        self.is_busy = False
        return self.child.receive(self._name)

    def call(self, method: str, *arguments: Any) -> Any:
        return call_together([self], method, [arguments])[0]


def call_together(
    workers: Sequence[WorkerProcess], method: str, arguments: Sequence[tuple[Any, ...]]
) -> list[Any]:
    with contextlib.ExitStack() as locks:
        for worker, own in zip(workers, arguments, strict=True):
            locks.enter_context(worker.lock)
            worker.send(method, *own)
        return [worker.receive() for worker in workers]


def close_processes(workers: Sequence[WorkerProcess], supervisor: Supervisor) -> None:
    """An environment may take as long to close as in the learner: its own watchdog times it."""
    for worker in workers:
        if worker.is_busy:
            worker.child.stop()
        else:
            worker.child.send("close")
    try:
        for worker in workers:
            while not (worker.is_busy or worker.child.has_answered(watchdog.TICK)):
                if supervisor.is_stopping:
                    worker.child.stop()
    finally:
        processes.close_together([worker.child for worker in workers])


class ProcessRollouts:
    """A `RolloutSource` whose environments are divided among worker processes."""

    def __init__(
        self, workers: Sequence[WorkerProcess], policy: Actor, indices: range, source: EpisodeSource
    ) -> None:
        self._workers, self._policy = workers, policy
        parts = split_evenly(indices, len(workers))
        self._columns = [slice(p.start - indices.start, p.stop - indices.start) for p in parts]
        call_together(workers, "open", [(policy, part, indices, source) for part in parts])

    def play(self, noise: np.ndarray) -> Rollout:
        self._policy.refresh()
        arguments = [(self._policy, noise[:, columns]) for columns in self._columns]
        return side_by_side(call_together(self._workers, "collect", arguments))

    def release(self) -> bool:
        return any(call_together(self._workers, "rollouts.release", [()] * len(self._workers)))

    def control(self, call: EnvironmentCall) -> list[Any]:
        # One by one, so that an error in the first leaves no other with an unread answer.
        return [answer for each in self._workers for answer in each.call("rollouts.control", call)]


class ProcessEvalWorker(EvalProxy):
    """Closes its environments, since its process goes on to train or to test."""

    def close(self) -> None:
        with contextlib.suppress(*FAULTS, Interrupted):  # It must not hide an earlier error.
            self._call("close_evaluation", self._spec.training)
