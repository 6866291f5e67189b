"""The actor's side of a Ray worker: the same `Worker` and `EvalWorker` that a thread has."""

import copy
import dataclasses
from typing import Any, NamedTuple

import ray

from tfrl.algorithms.acting.agent import Agent
from tfrl.algorithms.acting.compiler import load_tensorflow, make_compiler
from tfrl.algorithms.learning.replay_layout import measures_new_steps
from tfrl.environment.contract.generators import with_private_generators
from tfrl.environment.episodes import Ending, EpisodeTrace, is_sampled
from tfrl.environment.manager import Collected, Episode
from tfrl.environment.spec import EnvironmentSpec
from tfrl.evaluation.episode import EvalPolicy
from tfrl.evaluation.remote import EvalHost, EvalRequest, EvalResults
from tfrl.execution.cluster.code_bundle import CodeBundle
from tfrl.runs.settings.schema import TrainConfig
from tfrl.system.global_generators import seeded_globals
from tfrl.system.watchdog import exit_if_gil_is_stuck
from tfrl.training.workers import WorkerAssignment, make_worker


class VersionedWeights(NamedTuple):
    """Weights in the object store. A node fetches them once, and only for a new version."""

    version: int
    weights: ray.ObjectRef


class SentTrace(NamedTuple):
    """Replaces a `PendingTrace` for sending, since that would carry whole rollouts with it."""

    ending: Ending
    can_be_shown: bool
    trace: Any

    def build(self) -> EpisodeTrace:
        return self.trace


class RayWorker(EvalHost):
    """Collects rollouts and plays evaluations in an actor, with the weights the driver sends."""

    def __init__(
        self,
        bundle: CodeBundle,
        config: TrainConfig,
        spec: EnvironmentSpec,
        assignment: WorkerAssignment | None,
    ) -> None:
        """Without an assignment, it only evaluates."""
        super().__init__(spec)
        self._bundle, self._recording = bundle, config.recording
        spec = self._with_local_paths(spec)
        run = dataclasses.replace(config.run, thread_count=1, device="cpu")
        agent_config = dataclasses.replace(config, run=run, environment=spec.config).agent
        load_tensorflow(agent_config, spec)
        self._agent = Agent(agent_config, spec, make_compiler(agent_config, spec))
        self._version: int | None = None
        if assignment:
            first = assignment.source.plan.start(assignment.environments[0])
            self.enter_context(seeded_globals(first.seed))
            self.manager = make_worker(self._agent, assignment, self._supervisor, self).manager
        # Shipped composite batches reach the store's actor by reference, bypassing the driver.
        driver_reads_them = config.returns.episode_return or config.updates.update_at_episode_end
        driver_reads_them = driver_reads_them or measures_new_steps(agent_config)
        self._ships_composites = config.cluster.ray_replay_actor and not driver_reads_them
        if spec.config.env_timeout:
            exit_if_gil_is_stuck(spec.config.env_timeout)

    def collect(self, weights: VersionedWeights) -> tuple[Collected, int]:
        """Returns one rollout, and the worker's `uncomposed_steps`."""
        self._load(weights)
        collected = self.manager.collect()
        collected = collected._replace(episodes=self._for_sending(collected.episodes))
        if self._ships_composites:
            collected = collected._replace(composites=[ray.put(collected.composites)])  # type: ignore[list-item]
        return collected, self.manager.uncomposed_steps

    def restore(self, state: dict[str, Any]) -> int:
        self.manager.restore(copy.deepcopy(state))  # Arrays from the object store are read-only.
        return self.manager.uncomposed_steps

    def evaluate(self, weights: VersionedWeights, request: EvalRequest) -> EvalResults:
        self._load(weights)
        local = with_private_generators(self._with_local_paths(request.spec))
        return self._play(EvalPolicy.of(self._agent), request._replace(spec=local))

    def _load(self, weights: VersionedWeights) -> None:
        if weights.version != self._version:
            self._agent.load(ray.get(weights.weights))
            self._version = weights.version

    def _with_local_paths(self, spec: EnvironmentSpec) -> EnvironmentSpec:
        kwargs = self._bundle.with_local_paths(spec.config.env_kwargs)
        return dataclasses.replace(spec, config=dataclasses.replace(spec.config, env_kwargs=kwargs))

    def _for_sending(self, episodes: list[Episode]) -> list[Episode]:
        """Drops the traces of episodes that the driver cannot choose to show."""
        recording = self._recording
        traced = [each for each in episodes if each.trace]
        best = max(
            reversed(traced), key=lambda each: each.summary["extrinsic_reward"], default=None
        )
        sent = []
        for episode in episodes:
            trace: Any = None
            if (pending := episode.trace) and (
                recording.show_episodes != "best" or episode is best
            ):
                is_wanted = episode is best or is_sampled(episode.key, recording.show_probability)
                built = pending.build() if is_wanted or pending.ending.captured else None
                trace = SentTrace(pending.ending, pending.can_be_shown, built)
            sent.append(episode._replace(trace=trace))
        return sent
