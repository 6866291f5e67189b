"""Lets the tester use an `EvalWorker` in a worker process or a Ray actor."""

import threading
from collections.abc import Callable
from typing import Any

from tfrl.environment.spec import EnvironmentSpec
from tfrl.evaluation.plan import EvalPlan
from tfrl.evaluation.worker import EvalRequest, offer_traces
from tfrl.stats.episode_selector import EpisodeSelector


class EvalProxy:
    """Calls the `evaluate` and `score_dataset` of a `WorkerHost` or a `RayWorker`."""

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
    ) -> dict[int, dict[str, Any]]:
        request = EvalRequest.of(numbers, plan, selector)
        arguments = self._policy(plan), self._spec, self._max_environments, request
        return offer_traces(self._call("evaluate", *arguments), selector)

    def score_dataset(self, results: list[Any]) -> dict[str, Any]:
        return self._call("score_dataset", self._spec, self._max_environments, results)

    def close(self) -> None:
        """Leaves the environments open, until the other side ends."""
