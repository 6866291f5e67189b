"""Lets the tester use an `EvalWorker` in a worker process or a Ray actor.

An `EvalProxy` sends an `EvalRequest` to the `EvalHost` there, and gets back the episodes to show.
"""

import contextlib
import copy
import functools
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

from tfrl.config.outputs import RecordingConfig
from tfrl.environment.episodes import EpisodeTrace
from tfrl.environment.spec import EnvironmentSpec
from tfrl.environment.supervisor import Supervisor
from tfrl.evaluation.episode import EvalPolicy
from tfrl.evaluation.plan import EvalPlan
from tfrl.evaluation.worker import EvalWorker, RowsByNumber
from tfrl.stats.episode_selector import EpisodeCandidates, EpisodeSelector
from tfrl.system.tensorflow_setup import take_over_process

EvalResults = tuple[RowsByNumber, list[EpisodeTrace]]


class EvalRequest(NamedTuple):
    spec: EnvironmentSpec
    max_environments: int
    numbers: list[int]
    plan: EvalPlan
    recording: tuple[RecordingConfig, bool] | None
    """What the other process needs to pick episodes as the caller's selector would."""


class EvalProxy:
    """Has the interface of an `EvalWorker`, and calls a `WorkerHost` or a `RayWorker`."""

    def __init__(
        self,
        call: Callable[..., Any],
        policy: Callable[[EvalPlan], Any],
        spec: EnvironmentSpec,
        max_environments: int,
    ) -> None:
        """policy: gives an evaluation's policy, in the form that the other side takes."""
        self._call, self._policy = call, policy
        self._spec, self._max_environments = spec, max_environments

    def play(
        self,
        numbers: list[int],
        plan: EvalPlan,
        selector: EpisodeSelector | None,
        failed: threading.Event,
    ) -> RowsByNumber:
        recording = (selector.config, selector.captures_live) if selector else None
        request = EvalRequest(self._spec, self._max_environments, numbers, plan, recording)
        rows, traces = self._call("evaluate", self._policy(plan), request)
        for trace in traces:
            assert selector is not None
            summary = {name: each for name, each in trace.summary.items() if name != "source"}
            selector.offer(summary, -summary["episode"], functools.partial(copy.copy, trace))
        return rows

    def score_dataset(self, results: list[Any]) -> dict[str, Any]:
        return self._call("score_dataset", self._spec.training, results)

    def close(self) -> None:
        """Leaves the environments open, until the other side ends."""


EvalWorkerLike = EvalWorker | EvalProxy


class EvalHost(contextlib.ExitStack):
    """Owns a process and watches its environments. A subclass's `evaluate` supplies the policy."""

    def __init__(self, spec: EnvironmentSpec) -> None:
        super().__init__()
        take_over_process()
        self._supervisor = Supervisor(spec.config)
        self.enter_context(self._supervisor.watch())
        self._evaluators: dict[bool, EvalWorker] = {}
        """Keyed by whether they play the training split."""

    def score_dataset(self, is_training: bool, results: list[Any]) -> dict[str, Any]:
        return self._evaluators[is_training].score_dataset(results)

    def _play(self, policy: EvalPolicy, request: EvalRequest) -> EvalResults:
        spec, max_environments, numbers, plan, recording = request
        self._policy = policy
        if not (worker := self._evaluators.get(spec.training)):
            worker = EvalWorker(lambda: self._policy, spec, max_environments, self._supervisor)
            self._evaluators[spec.training] = worker
            self.callback(worker.close)
        traces: list[EpisodeTrace] = []
        selector: EpisodeSelector | None = None
        if recording and recording[0].show_episodes == "best":
            selector = EpisodeCandidates(*recording, spec.observations.bytes_per_step)
        elif recording:
            selector = EpisodeSelector(*recording, "", lambda trace, _: traces.append(trace))
        try:
            rows = worker.play(numbers, plan, selector, threading.Event())
        except BaseException:
            worker.close()
            raise
        return rows, selector.traces() if isinstance(selector, EpisodeCandidates) else traces
