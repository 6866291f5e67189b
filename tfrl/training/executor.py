"""What training and tests need from the place where their workers run."""

from collections.abc import Sequence
from typing import Any, Protocol

from tfrl.algorithms.acting.agent import Agent
from tfrl.algorithms.config import LearningConfig
from tfrl.environment.spec import EnvironmentSpec
from tfrl.evaluation.worker import EvalWorkerLike
from tfrl.experience.replay.store import ReplayStore
from tfrl.training.agents.global_agent import GlobalAgent
from tfrl.training.workers import WorkerAssignment


class Executor(Protocol):
    """Hides from training and tests whether workers run on threads or on a Ray cluster."""

    def make_workers(
        self, global_agent: GlobalAgent, assignments: list[WorkerAssignment]
    ) -> list[Any]:
        """One `Worker`, or an object with the same interface, for each assignment."""

    def make_store(self, config: LearningConfig, spec: EnvironmentSpec) -> ReplayStore: ...

    def make_eval_workers(
        self, agent: Agent, spec: EnvironmentSpec, count: int, max_environments: int
    ) -> Sequence[EvalWorkerLike]: ...

    def close(self) -> None: ...
