"""The worker process's side: it plays whole rollouts and evaluations with the policy it is sent."""

import contextlib
from typing import Any

import numpy as np

from tfrl.environment.contract.generators import with_private_generators
from tfrl.environment.control import EnvironmentCall
from tfrl.environment.episodes import EpisodeSource
from tfrl.environment.opening.factory import import_environment
from tfrl.environment.spec import EnvironmentSpec
from tfrl.environment.stepping.acting import Actor, FixedRows
from tfrl.environment.stepping.collector import LocalRollouts
from tfrl.environment.stepping.rollout import Rollout
from tfrl.environment.supervisor import Supervisor
from tfrl.evaluation.worker import (
    EvalPolicy,
    EvalRequest,
    EvalResults,
    EvalWorker,
    play_for_sending,
)
from tfrl.system.global_generators import global_states, seeded_globals
from tfrl.system.tensorflow_setup import take_over_process
from tfrl.system.watchdog import exit_if_gil_is_stuck


class WorkerHost(contextlib.ExitStack):
    """Holds some of a run's environments for training, and others for evaluation."""

    def __init__(self, spec: EnvironmentSpec) -> None:
        super().__init__()
        take_over_process()
        self._spec, self._supervisor = spec, Supervisor(spec.config)
        self.enter_context(self._supervisor.watch())
        import_environment(spec.config)  # While the learner is still importing TensorFlow.
        if spec.config.env_timeout:
            exit_if_gil_is_stuck(spec.config.env_timeout)
        self._evaluators: dict[bool, EvalWorker] = {}
        """Keyed by whether they play the training split."""

    def open(self, policy: Actor, indices: range, among: range, source: EpisodeSource) -> None:
        """Opens training environments. among: those of the whole batch that they are part of."""
        spec, supervisor = self._spec, self._supervisor
        self.enter_context(seeded_globals(source.plan.start(indices[0]).seed))
        rows = slice(indices.start - among.start, indices.stop - among.start)
        self._actor = FixedRows(policy, spec, len(among), rows)
        self._rollouts = LocalRollouts(spec, "gymnasium", indices, source, self._actor, supervisor)
        self.callback(self._rollouts.release)

    def collect(self, policy: Actor, noise: np.ndarray) -> Rollout:
        self._actor.actor = policy
        return self._rollouts.play(noise)

    def release(self) -> bool:
        return self._rollouts.release()

    def control(self, call: EnvironmentCall) -> list[Any]:
        return self._rollouts.control(call)

    def evaluate(
        self, policy: EvalPolicy, spec: EnvironmentSpec, max_environments: int, request: EvalRequest
    ) -> EvalResults:
        self._policy = policy
        before = global_states()
        if spec.training not in self._evaluators:
            worker = EvalWorker(lambda: self._policy, spec, max_environments, self._supervisor)
            self._evaluators[spec.training] = worker
            self.callback(worker.close)
        results = play_for_sending(self._evaluators[spec.training], request)
        if global_states() == before or spec == (private := with_private_generators(spec)):
            return results
        # An environment drew from a global generator, too rarely for the survey to see it.
        self._evaluators.pop(spec.training).close()
        return self.evaluate(policy, private, max_environments, request)

    def score_dataset(self, spec: EnvironmentSpec, _: int, results: list[Any]) -> dict[str, Any]:
        return self._evaluators[spec.training].score_dataset(results)

    def close_evaluation(self, is_training: bool) -> None:
        if is_training in self._evaluators:
            self._evaluators[is_training].close()

    def stop(self) -> None:
        self._supervisor.interrupt.set()
