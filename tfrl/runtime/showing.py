"""Decides which episodes reach the recorder."""

import functools
import threading
from collections.abc import Callable
from typing import Any

from tfrl.algorithms.agent import Weights
from tfrl.config.schema import TrainConfig
from tfrl.environment.episodes import EpisodeTrace, is_drawn
from tfrl.environment.spec import EnvironmentSpec
from tfrl.runtime.inspector import Inspector
from tfrl.stats.recorder import EpisodeRecorder


class Projector:
    """Hands episodes to the recorder, with the weights that its heatmaps should use."""

    def __init__(
        self, recorder: EpisodeRecorder, config: TrainConfig, spec: EnvironmentSpec
    ) -> None:
        self.recorder = recorder
        self.mode = recorder.config.show_episodes
        self.probability = recorder.config.chance
        self._inspector = functools.cache(lambda: Inspector(config, spec))

    def show(
        self,
        spec: EnvironmentSpec,
        trace: EpisodeTrace,
        weights: Weights,
        replaces: str | None = None,
    ) -> None:
        self.recorder.show(spec, trace, lambda: self._inspector().load(weights), replaces)


class Selection:
    """Applies --show_episodes to the episodes of one source. Threads may share it."""

    def __init__(
        self,
        projector: Projector,
        spec: EnvironmentSpec,
        source: str,
        weights: Callable[[], Weights],
    ) -> None:
        self.projector = projector
        self._spec = spec
        self._source = source
        self._weights = weights
        self._lock = threading.Lock()
        self._best: tuple[tuple[float, int], dict[str, Any], Callable[[], EpisodeTrace]] | None = (
            None
        )

    def is_candidate(self, key: int) -> bool:
        """Known before the episode starts. The key is its seed, where it has one."""
        return self.projector.mode == "best" or is_drawn(key, self.projector.probability)

    def offer(self, summary: dict[str, Any], order: int, build: Callable[[], EpisodeTrace]) -> None:
        """For candidates. Among equal rewards, the highest `order` is the best."""
        if self.projector.mode != "best":
            self._show(summary, build, None)
            return
        rank = summary["extrinsic_reward"], order
        with self._lock:
            if self._best is None or rank >= self._best[0]:
                self._best = rank, summary, build

    @property
    def best_length(self) -> int | None:
        return self._best[1]["step"] if self._best else None

    def show_best(self, may_be_replaced: bool) -> None:
        if best := self._best:
            self._show(*best[1:], self._source if may_be_replaced else None)

    def forget_best(self) -> None:
        with self._lock:
            self._best = None

    def _show(
        self, summary: dict[str, Any], build: Callable[[], EpisodeTrace], replaces: str | None
    ) -> None:
        trace = build()
        trace.summary = {"source": self._source, **summary}
        self.projector.show(self._spec, trace, self._weights(), replaces)
