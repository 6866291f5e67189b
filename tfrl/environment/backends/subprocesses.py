"""Steps environments side by side in spawned processes, and restarts those that fail."""

from typing import Any

import numpy as np
from optree import tree_map

from tfrl.config.run import split_evenly
from tfrl.environment.backends.base import VectorStep, View, step_result_dtype
from tfrl.environment.contract.generators import with_private_generators
from tfrl.environment.control import EnvironmentCall
from tfrl.environment.episodes import Ending, EpisodeSource
from tfrl.environment.spec import EnvironmentSpec
from tfrl.environment.stepping.parts import open_in_process
from tfrl.environment.supervisor import FAULTS, Supervisor
from tfrl.experience.batch import concatenate
from tfrl.spaces.actions import Action
from tfrl.system.processes.parent import ChildProcess, close_together

MAX_PROCESSES = 16
"""The limit for one thread. Beyond it, environments share processes."""


class SubprocessBackend:
    """A `SeededBackend` that hosts an `InProcessBackend` in each child process."""

    def __init__(
        self, spec: EnvironmentSpec, indices: range, source: EpisodeSource, supervisor: Supervisor
    ) -> None:
        self.count, self.source = len(indices), source
        spec = with_private_generators(spec)  # It costs little beside a round trip.
        self._columns = split_evenly(range(self.count), min(self.count, MAX_PROCESSES))
        self._processes = [
            _EnvironmentProcess(spec, indices[columns.start : columns.stop], source, supervisor)
            for columns in self._columns
        ]

    def reset(self) -> View:
        for process in self._processes:
            process.begin_reset(self.source)
        return concatenate([process.first_view() for process in self._processes], axis=0)

    def step(self, action: Action) -> VectorStep:
        for process, columns in zip(self._processes, self._columns, strict=True):
            process.child.send("step", tree_map(lambda values: values[columns], action))  # noqa: B023
        steps = [process.receive_step() for process in self._processes]
        placed = list(zip(self._columns, steps, strict=True))
        return VectorStep(
            concatenate([step.view for step in steps], axis=0),
            np.concatenate([step.result for step in steps]),
            {columns[i]: flags for columns, step in placed for i, flags in step.active.items()},
            {columns[i]: final for columns, step in placed for i, final in step.finals.items()},
            {columns[i]: x for columns, step in placed for i, x in (step.events or {}).items()},
        )

    def control(self, call: EnvironmentCall) -> list[Any]:
        return [answer for process in self._processes for answer in process.control(call)]

    def call_for_dict(self, hook: str, *arguments: Any) -> dict[Any, Any]:
        return self._processes[0].call("call_for_dict", hook, *arguments)

    def close(self) -> None:
        close_together([process.child for process in self._processes])


class _EnvironmentProcess:
    """A child process with some of the environments. It is replaced when it fails."""

    def __init__(
        self, spec: EnvironmentSpec, indices: range, source: EpisodeSource, supervisor: Supervisor
    ) -> None:
        self._spec, self._indices, self._source = spec, indices, source
        self._supervisor = supervisor
        self._name = f"Environment {' or '.join(map(str, indices))}"
        self._episode_counts = np.zeros(len(indices), int)
        self._open()

    def begin_reset(self, source: EpisodeSource) -> None:
        self._source = source
        self._episode_counts[:] = 0
        self.child.send("reset", None, source)

    def call(self, method: str, *arguments: Any) -> Any:
        self.child.send(method, *arguments)
        return self._supervisor.wait_for_result(self.child, self._name)

    def control(self, call: EnvironmentCall) -> list[Any]:
        answers = self.call("control", call)
        self._source = self._source.with_call(call)
        return answers

    def first_view(self) -> View:
        while True:
            try:
                self._view: View = self._supervisor.wait_for_result(self.child, self._name, True)
                return self._view
            except FAULTS as fault:
                self._restart(fault)

    def receive_step(self) -> VectorStep:
        try:
            step: VectorStep = self._supervisor.wait_for_result(self.child, self._name)
        except FAULTS as fault:
            self._restart(fault)
            return self._failed_step()
        self._view = step.view
        for column in step.finals:
            self._episode_counts[column] += 1
        return step

    def _open(self) -> None:
        self.child = ChildProcess(open_in_process, self._spec, self._indices, self._source)

    def _restart(self, fault: Exception) -> None:
        if self._source.is_evaluation:  # Its episodes are fixed, so none can be skipped.
            raise fault
        self._supervisor.count_restart(self._name, fault)
        self.child.close()
        self._episode_counts += 2  # Past the lost episode, and the one that it may have begun.
        self._open()
        self.child.send("reset", self._episode_counts.tolist())

    def _failed_step(self) -> VectorStep:
        """The result after a restart: 0 steps, truncated at the last good observation."""
        count, last = len(self._indices), self._view.observation
        result = np.zeros(count, step_result_dtype(self._spec))
        result["truncated"] = result["is_over"] = True
        finals = {
            column: ({name: each[column] for name, each in last.items()}, Ending(None, {}))
            for column in range(count)
        }
        return VectorStep(self.first_view(), result, {}, finals)
