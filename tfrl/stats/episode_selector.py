"""Applies --show_episodes: decides which episodes reach the recorder."""

import dataclasses
import threading
from collections.abc import Callable, Sequence
from typing import Any

from tfrl.config.outputs import RecordingConfig
from tfrl.environment.episodes import TRACE_BYTES, EpisodeTrace, is_sampled

MAX_CAPTURED_LIVE = 5
"""How many of an evaluation's episodes get frames, if episodes cannot be replayed."""
_MAX_CANDIDATES = 128
_OVERHEAD_BYTES = 200
"""For each step. Episodes that run side by side share their batches' arrays."""

Build = Callable[[], EpisodeTrace]
Show = Callable[[EpisodeTrace, str | None], None]
"""Records an episode. The second argument names the source whose queued episode it may replace."""


class EpisodeSelector:
    """Picks the episodes to record from one source, such as training. It is thread-safe."""

    def __init__(
        self, config: RecordingConfig, captures_live: bool, source: str, show: Show
    ) -> None:
        self.config, self.captures_live = config, captures_live
        self.keeps_best = config.show_episodes == "best"
        self._source, self._show_trace = source, show
        self._lock = threading.Lock()
        self._best: tuple[tuple[float, int], dict[str, Any], Build] | None = None

    def is_candidate(self, key: int) -> bool:
        """Whether an episode may be shown, known before it starts. `key` is its seed, if any."""
        return self.keeps_best or is_sampled(key, self.config.show_probability)

    def offer(self, summary: dict[str, Any], order: int, build: Build) -> None:
        """Shows a candidate, or keeps it if it is the best. The highest `order` breaks ties."""
        if not self.keeps_best:
            self._show(summary, build, None)
            return
        rank = summary["extrinsic_reward"], order
        with self._lock:
            if self._best is None or rank >= self._best[0]:
                self._best = rank, summary, build

    @property
    def best_length(self) -> int | None:
        return self._best[1]["step"] if self._best else None

    def show_best(self) -> None:
        """A later best one takes its place, if it is still waiting to be drawn."""
        if best := self._best:
            self._show(*best[1:], self._source)

    def forget_best(self) -> None:
        with self._lock:
            self._best = None

    def _show(self, summary: dict[str, Any], build: Build, replaces: str | None) -> None:
        trace = build()
        trace.summary = {"source": self._source, **summary}
        self._show_trace(trace, replaces)


class EpisodeCandidates(EpisodeSelector):
    """Holds an evaluation's episodes until its end, when their ranks are known.

    If they outgrow memory, it keeps only the best, the worst, the first and those with frames.
    """

    def __init__(self, config: RecordingConfig, captures_live: bool, step_bytes: int) -> None:
        super().__init__(config, captures_live, "", lambda *_: None)
        self._step_bytes, self._count, self._bytes = step_bytes, 0, 0
        self._kept: dict[int, tuple[dict[str, Any], Build]] = {}

    def offer(self, summary: dict[str, Any], order: int, build: Build) -> None:
        with self._lock:
            self._kept[summary["episode"]] = summary, build
            self._count += 1
            self._bytes += summary["step"] * (self._step_bytes + _OVERHEAD_BYTES)
            if self._count > _MAX_CANDIDATES or self._bytes > TRACE_BYTES:
                numbers = sorted(self._kept)
                ranks = best_median_worst([self._kept[n][0]["extrinsic_reward"] for n in numbers])
                wanted = [numbers[ranks[each]] for each in ("best", "worst")]
                wanted += range(MAX_CAPTURED_LIVE if self.captures_live else 1)
                self._kept = {number: self._kept[number] for number in numbers if number in wanted}

    def trace(self, number: int) -> EpisodeTrace | None:
        if number not in self._kept:
            return None
        summary, build = self._kept[number]
        return dataclasses.replace(build(), summary=summary)

    def traces(self) -> list[EpisodeTrace]:
        return [each for number in self._kept if (each := self.trace(number)) is not None]


def worst_to_best(returns: Sequence[float]) -> list[int]:
    """The episodes' indices. Of equal returns, the first counts as the best."""
    return sorted(range(len(returns)), key=lambda index: (returns[index], -index))


def best_median_worst(returns: Sequence[float]) -> dict[str, int]:
    """Their indices. Of two middle episodes, the lower is the median."""
    ranked = worst_to_best(returns)
    return {"best": ranked[-1], "median": ranked[(len(ranked) - 1) // 2], "worst": ranked[0]}
