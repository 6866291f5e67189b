"""What happens at each checkpoint: saving, validation, the best checkpoint, and tests."""

import dataclasses
import functools
import math
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tfrl.algorithms.agent import Agent
from tfrl.algorithms.global_agent import GlobalAgent
from tfrl.environment.episodes import EpisodePlan
from tfrl.environment.supervision import FAULTS, Supervision
from tfrl.errors import one_line, suggestion
from tfrl.experience.replay_store import ReplayStore
from tfrl.notices import OnceEach, log
from tfrl.runtime.caller import Onlookers
from tfrl.runtime.checkpoints import Checkpoint, Checkpoints
from tfrl.runtime.evaluation import evaluate, run_test
from tfrl.runtime.inspector import Inspector
from tfrl.runtime.loop_state import State
from tfrl.runtime.showing import Projector
from tfrl.runtime.table import Schedule
from tfrl.runtime.test_log import TestSettings, describe_test
from tfrl.runtime.tester import Tester
from tfrl.seeds import Purpose
from tfrl.stats.disk import with_room

if TYPE_CHECKING:
    from tfrl.cluster.crew import Crew


class Milestones:
    def __init__(
        self,
        folder: Path,
        master: GlobalAgent,
        store: ReplayStore | None,
        projector: Projector,
        onlookers: Onlookers,
        supervision: Supervision,
        crew: "Crew | None",
    ) -> None:
        test_spec, self._value_maps, self._listener = onlookers
        self._inspector = functools.cache(lambda: Inspector(master.config, master.spec))
        self._folder = folder
        self._with_room: Callable[..., Any] = functools.partial(with_room, folder)
        self._master, self._store = master, store
        self._projector = projector
        self._config = master.config.checkpoints
        self._checkpoints = Checkpoints(folder)
        self._supervision = supervision
        self._saved: tuple[int, int] | None = None
        self._replay_file: str | None = None
        self.saved_step = self.judged_step = master.global_step
        judge = Agent(master.config, master.spec, master.compiler)
        threads, most = master.config.worker_total, master.config.run.environment_count
        self._validator = Tester(judge, master.spec, threads, most, supervision, crew)
        self._tester = (
            Tester(judge, test_spec, threads, most, supervision, crew) if test_spec else None
        )
        self._warnings = OnceEach()
        self._best_score = -math.inf
        best = self._checkpoints.best_if_whole()
        if best and best.progress["best_metric"] == self._config.best_metric:
            self._best_score = best.progress["best_score"]

    @property
    def is_due(self) -> bool:
        interval = self._master.config.save_interval
        return self._master.global_step // interval > self.judged_step // interval

    def save(self, progress: dict[str, Any], state: State, is_interim: bool) -> Checkpoint:
        """is_interim: replayed updates of this step are still to come."""
        step, updates, weights = self._master.snapshot()
        if (store := self._store) is not None and (step, updates) != self._saved:
            self._replay_file = self._with_room(
                lambda: self._checkpoints.save_replay(store, step, updates * is_interim)
            )
        progress = progress | {"judged_step": self.judged_step}
        checkpoint = Checkpoint(step, updates, weights, progress, state, self._replay_file)
        keep = self._config.checkpoints_to_keep
        self._with_room(lambda: self._checkpoints.save(checkpoint, keep))
        self.saved_step, self._saved = step, (step, updates)
        return checkpoint

    def judge(self, checkpoint: Checkpoint, show: bool) -> dict[str, float]:
        """Returns the validation statistics, named for the metrics."""
        statistics: dict[str, float] = {}
        self._draw_value_map(checkpoint)
        try:
            if self._config.validation_episode_count:
                statistics = self._validate(checkpoint, show)
            if self._tester:
                self._test(checkpoint, self._tester)
        except FAULTS as fault:
            # Not played again: its seeds are fixed, so it would likely fail again.
            self._supervision.forgive("An evaluated environment", fault, "Its episodes are skipped")
            self.close()
        self.judged_step = checkpoint.global_step
        return {f"validation_{name}": value for name, value in statistics.items()}

    def announce(self, global_step: int, validation: dict[str, float]) -> None:
        """Tells the listener what `judge` returned."""
        if self._listener and validation:
            statistics = {k.removeprefix("validation_"): v for k, v in validation.items()}
            self._listener(global_step, self._score(statistics), statistics)

    def close(self) -> None:
        self._validator.close()
        if self._tester:
            self._tester.close()

    def _validate(self, checkpoint: Checkpoint, show: bool) -> dict[str, float]:
        config, master = self._config, self._master
        plan = EpisodePlan(master.config.run.seed, Purpose.VALIDATION, master.spec.dataset_size)
        count, cap = config.validation_episode_count, config.episode_step_cap
        schedule = Schedule(plan, count, config.greedy, cap, checkpoint.global_step)
        projector = self._projector if show else None
        _, statistics = evaluate(self._validator, checkpoint.weights, schedule, projector)
        self._keep_if_best(checkpoint, statistics)
        return statistics

    def _test(self, checkpoint: Checkpoint, tester: Tester) -> None:
        config, step, seed = self._config, checkpoint.global_step, self._master.config.run.seed
        settings = TestSettings.of(
            tester.spec, config.episode_count, config.greedy, seed, config.episode_step_cap
        )
        line = run_test(self._folder, tester, checkpoint.weights, step, settings, self._projector)
        log.info(f"Test at step {step:,}: {describe_test(line)}")

    def _draw_value_map(self, checkpoint: Checkpoint) -> None:
        try:
            if self._value_maps:
                critic = self._inspector().load(checkpoint.weights)
                self._value_maps.add(checkpoint.global_step, critic)
        except Exception as error:  # A picture never costs the run.
            self._warnings.warn("map", f"A checkpoint's map could not be made. {one_line(error)}")

    def _score(self, statistics: dict[str, float]) -> float:
        """NaN if --best_metric is not among the statistics."""
        metric = self._config.best_metric
        name = metric.removeprefix("-")
        if name not in statistics:
            self._warnings.warn(
                "metric",
                f"--best_metric={metric} is not among {', '.join(statistics)}, so this "
                f"checkpoint cannot be the best.{suggestion(name, statistics)}",
            )
            return math.nan
        return statistics[name] if name == metric else -statistics[name]

    def _keep_if_best(self, checkpoint: Checkpoint, statistics: dict[str, float]) -> None:
        score, metric = self._score(statistics), self._config.best_metric
        if score >= self._best_score:
            self._best_score = score
            progress = checkpoint.progress | {"best_metric": metric, "best_score": score}
            best = dataclasses.replace(checkpoint, progress=progress, state={}, replay_file=None)
            self._with_room(lambda: self._checkpoints.save_best(best))
