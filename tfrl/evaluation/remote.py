"""Plays an evaluation's share in another process, and brings back the episodes to show."""

import copy
import functools
import threading
from typing import Any, NamedTuple

from tfrl.config.outputs import RecordingConfig
from tfrl.environment.episodes import EpisodeTrace
from tfrl.evaluation.plan import EvalPlan
from tfrl.evaluation.worker import EvalWorker
from tfrl.stats.episode_selector import EpisodeCandidates, EpisodeSelector


class EvalRequest(NamedTuple):
    numbers: list[int]
    plan: EvalPlan
    recording: tuple[RecordingConfig, bool] | None
    """What the other process needs to pick episodes as the caller's selector would."""

    @classmethod
    def of(
        cls, numbers: list[int], plan: EvalPlan, selector: EpisodeSelector | None
    ) -> "EvalRequest":
        return cls(numbers, plan, (selector.config, selector.captures_live) if selector else None)


class EvalResults(NamedTuple):
    rows: dict[int, dict[str, Any]]
    traces: list[EpisodeTrace]


def play_for_sending(worker: EvalWorker, request: EvalRequest) -> EvalResults:
    traces: list[EpisodeTrace] = []
    selector: EpisodeSelector | None = None
    if request.recording and request.recording[0].show_episodes == "best":
        selector = EpisodeCandidates(*request.recording, worker.spec.observations.bytes_per_step)
    elif request.recording:
        selector = EpisodeSelector(*request.recording, "", lambda trace, _: traces.append(trace))
    try:
        rows = worker.play(request.numbers, request.plan, selector, threading.Event())
    except BaseException:
        worker.close()
        raise
    return EvalResults(
        rows, selector.traces() if isinstance(selector, EpisodeCandidates) else traces
    )


def offer_traces(
    results: EvalResults, selector: EpisodeSelector | None
) -> dict[int, dict[str, Any]]:
    """Passes the traces on to the selector, and returns the rows."""
    for trace in results.traces:
        assert selector is not None
        summary = {name: each for name, each in trace.summary.items() if name != "source"}
        selector.offer(summary, -summary["episode"], functools.partial(copy.copy, trace))
    return results.rows
