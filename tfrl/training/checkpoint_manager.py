"""What happens at each checkpoint: saving, validation, the best checkpoint, and tests."""

import functools
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from tfrl.config.outputs import CheckpointConfig
from tfrl.evaluation.tester import Showing
from tfrl.experience.replay.store import ReplayStore
from tfrl.runs.checkpoints import Checkpoint, Checkpoints
from tfrl.runs.folder import RunFolder
from tfrl.runs.loop_state import State
from tfrl.stats.input_ranges import Ranges
from tfrl.stats.loggers.base import Logger
from tfrl.stats.pictures.inspector import Inspector
from tfrl.stats.pictures.value_maps import ValueMaps
from tfrl.stats.recorder import EpisodeRecorder
from tfrl.system.errors import one_line, suggestion
from tfrl.system.messages import WarnOnce
from tfrl.training.agents.global_agent import GlobalAgent
from tfrl.training.caller import Listener
from tfrl.training.validation import Playing, Validator


def score_of(metric: str, statistics: Mapping[str, float]) -> float:
    """The --best_metric, signed so that higher is better. NaN if the statistics lack it."""
    name = metric.removeprefix("-")
    return statistics.get(name, math.nan) * (1 if name == metric else -1)


class Outputs(NamedTuple):
    """Everything that a run's weights, statistics and pictures go to."""

    folder: RunFolder
    checkpoints: Checkpoints
    loggers: Logger
    recorder: EpisodeRecorder
    value_maps: ValueMaps | None
    listener: Listener | None


class CheckpointManager:
    """Saves checkpoints, validates and tests them, and keeps the best one."""

    def __init__(
        self,
        global_agent: GlobalAgent,
        store: ReplayStore | None,
        interval: int,
        outputs: Outputs,
        config: CheckpointConfig,
        validator: Validator,
    ) -> None:
        """interval: the steps between checkpoints."""
        self._global_agent, self._store, self._interval = global_agent, store, interval
        self._folder, self._checkpoints, self._loggers, _, self._value_maps, self._listener = (
            outputs
        )
        self._config, self._validator = config, validator
        agent_config, spec = global_agent.config, global_agent.spec
        self._inspector = functools.cache(lambda: Inspector(agent_config.make_network(spec)))
        self._saved: tuple[int, int] | None = None
        self._replay_file: str | None = None
        self.saved_step = self.validated_step = global_agent.global_step
        self._begun_step = 0
        self._warnings = WarnOnce()
        self._best_score = -math.inf
        best = self._checkpoints.best_if_intact()
        if best and best.progress["best_metric"] == config.best_metric:
            self._best_score = best.progress["best_score"]

    @property
    def is_due(self) -> bool:
        interval, latest = self._interval, max(self.validated_step, self._begun_step)
        return self._global_agent.global_step // interval > latest // interval

    def save(self, progress: dict[str, Any], state: State, is_interim: bool) -> Checkpoint:
        """Saves the agent, loop state and replay store. is_interim: replay updates are pending."""
        step, updates, weights = self._global_agent.snapshot()
        if (store := self._store) is not None and (step, updates) != self._saved:
            self._replay_file = self._folder.with_disk_space(
                lambda: self._checkpoints.save_replay(store, step, updates if is_interim else 0)
            )
        progress = progress | {"judged_step": self.validated_step}
        checkpoint = Checkpoint(step, updates, weights, progress, state, self._replay_file)
        keep = self._config.checkpoints_to_keep
        path = self._folder.with_disk_space(lambda: self._checkpoints.save(checkpoint, keep))
        if (step, updates) != self._saved:
            self._loggers.log_file(path)
        self.saved_step, self._saved = step, (step, updates)
        return checkpoint

    def begin_validation(self, checkpoint: Checkpoint, showing: Showing) -> Playing | None:
        """Has the episodes played while training goes on, if it can. `validate` takes them."""
        if begun := self._validator.begin(checkpoint, showing):
            self._begun_step = checkpoint.global_step
        return begun

    def validate(
        self, checkpoint: Checkpoint, showing: Showing, is_last: bool, begun: Playing | None = None
    ) -> dict[str, float]:
        """Validates and tests. Returns the validation's statistics."""
        judge = functools.partial(self._keep_if_best, checkpoint)
        statistics = self._validator.validate(checkpoint, showing, is_last, begun, judge)
        self.validated_step = checkpoint.global_step
        return statistics

    def draw_value_map(self, checkpoint: Checkpoint, ranges: Ranges) -> None:
        try:
            if self._value_maps:
                critic = self._inspector().load(checkpoint.weights)
                self._value_maps.add(checkpoint.global_step, critic, ranges)
        except Exception as error:  # A failed picture must not stop the run.
            self._warnings.warn("map", f"A checkpoint's map could not be made. {one_line(error)}")

    def notify_listener(self, global_step: int, statistics: dict[str, float]) -> None:
        if self._listener and statistics:
            self._listener(global_step, self._score(statistics), statistics)

    def _score(self, statistics: dict[str, float]) -> float:
        metric = self._config.best_metric
        name = metric.removeprefix("-")
        if name not in statistics:
            self._warnings.warn(
                "metric",
                f"--best_metric={metric} is not among {', '.join(statistics)}, so this "
                f"checkpoint cannot be the best.{suggestion(name, statistics)}",
            )
        return score_of(metric, statistics)

    def _keep_if_best(
        self, checkpoint: Checkpoint, statistics: dict[str, float], returns: list[float]
    ) -> None:
        score, metric = self._score(statistics), self._config.best_metric
        if score >= self._best_score:
            self._best_score = score
            best = checkpoint.as_best(metric, score, returns)
            path = self._folder.with_disk_space(lambda: self._checkpoints.save_best(best))
            self._loggers.log_file(path)
