"""The worker process's side: it plays whole rollouts and evaluations with the policy it is sent."""

import numpy as np

from tfrl.environment.contract.generators import with_private_generators
from tfrl.environment.episodes import EpisodeSource
from tfrl.environment.opening.factory import import_environment
from tfrl.environment.spec import EnvironmentSpec
from tfrl.environment.stepping.acting import Actor, FixedRows
from tfrl.environment.stepping.collector import LocalRollouts
from tfrl.environment.stepping.rollout import Rollout
from tfrl.evaluation.episode import EvalPolicy
from tfrl.evaluation.remote import EvalHost, EvalRequest, EvalResults
from tfrl.system.global_generators import global_states, seeded_globals
from tfrl.system.watchdog import exit_if_gil_is_stuck


class WorkerHost(EvalHost):
    """Holds some of a run's environments for training, and others for evaluation."""

    def __init__(self, spec: EnvironmentSpec) -> None:
        super().__init__(spec)
        self._spec = spec
        import_environment(spec.config)  # While the learner is still importing TensorFlow.
        if spec.config.env_timeout:
            exit_if_gil_is_stuck(spec.config.env_timeout)

    def open(self, policy: Actor, indices: range, among: range, source: EpisodeSource) -> None:
        """Opens training environments. among: those of the whole batch that they are part of."""
        spec, supervisor = self._spec, self._supervisor
        self.enter_context(seeded_globals(source.plan.start(indices[0]).seed))
        rows = slice(indices.start - among.start, indices.stop - among.start)
        self._actor = FixedRows(policy, spec, len(among), rows)
        self.rollouts = LocalRollouts(spec, "gymnasium", indices, source, self._actor, supervisor)
        self.callback(self.rollouts.release)

    def collect(self, policy: Actor, noise: np.ndarray) -> Rollout:
        self._actor.actor = policy
        return self.rollouts.play(noise)

    def evaluate(self, policy: EvalPolicy, request: EvalRequest) -> EvalResults:
        spec, before = request.spec, global_states()
        results = self._play(policy, request)
        if global_states() == before or spec == (private := with_private_generators(spec)):
            return results
        # An environment drew from a global generator, too rarely for the survey to see it.
        self._evaluators.pop(spec.training).close()
        return self._play(policy, request._replace(spec=private))

    def close_evaluation(self, is_training: bool) -> None:
        if is_training in self._evaluators:
            self._evaluators[is_training].close()

    def stop(self) -> None:
        self._supervisor.interrupt.set()
