"""What scores a checkpoint during training, and the one that does so by playing episodes."""

from collections.abc import Callable
from concurrent.futures import Future
from typing import Protocol

from tfrl.environment.supervisor import FAULTS, Supervisor
from tfrl.evaluation.episode import Rows
from tfrl.evaluation.tester import Showing, Tester
from tfrl.runs.checkpoints import Checkpoint
from tfrl.runs.folder import RunFolder
from tfrl.runs.test_log import describe_test
from tfrl.runs.training_logs import log_validation
from tfrl.stats.loggers.base import Logger
from tfrl.system.messages import log
from tfrl.system.threads import start_future
from tfrl.training.evaluations import Evaluations, Testers

Statistics = dict[str, float]
Playing = Future[tuple[Rows, Statistics]]
"""A validation that is under way in a worker process."""
Judge = Callable[[Statistics, list[float]], None]
"""Keeps the checkpoint if it is the best, given its statistics and its episodes' returns."""


class Validator(Protocol):
    def begin(self, checkpoint: Checkpoint, showing: Showing) -> Playing | None:
        """Starts to validate while training goes on, if it can."""

    def validate(
        self,
        checkpoint: Checkpoint,
        showing: Showing,
        is_last: bool,
        begun: Playing | None,
        judge: Judge,
    ) -> Statistics:
        """Empty if nothing was validated."""


class EpisodeValidator:
    """Plays the episodes of validation, and those of --test_after_saving."""

    def __init__(
        self,
        evaluations: Evaluations,
        testers: Testers,
        folder: RunFolder,
        loggers: Logger,
        supervisor: Supervisor,
        max_timestep: int,
    ) -> None:
        self._evaluations, self._testers, self._supervisor = evaluations, testers, supervisor
        self._folder, self._loggers, self._max_timestep = folder, loggers, max_timestep

    def begin(self, checkpoint: Checkpoint, showing: Showing) -> Playing | None:
        if not self._testers.can_play_during_training:
            return None
        validator = self._testers.validation
        plan = self._evaluations.validation_plan(checkpoint.global_step)
        return start_future(lambda: validator.evaluate(checkpoint.weights, plan, showing))

    def validate(
        self,
        checkpoint: Checkpoint,
        showing: Showing,
        is_last: bool,
        begun: Playing | None,
        judge: Judge,
    ) -> Statistics:
        statistics: Statistics = {}
        try:
            if begun:
                statistics = self._record(checkpoint.global_step, *begun.result(), judge)
            elif self._evaluations.config.validation_episode_count:
                statistics = self._testers.in_turn(self._play, checkpoint, showing, is_last, judge)
            if self._testers.test:
                self._testers.in_turn(self._test, checkpoint, self._testers.test)
        except FAULTS as fault:
            # No retry: its seeds are fixed, so it would likely fail again.
            self._supervisor.count_restart(
                "An evaluated environment", fault, "Its episodes are skipped"
            )
            self._testers.close()
        return statistics

    def _play(
        self, checkpoint: Checkpoint, showing: Showing, is_last: bool, judge: Judge
    ) -> Statistics:
        validator, step = self._testers.validation, checkpoint.global_step
        plan = self._evaluations.validation_plan(step)
        rows, statistics = validator.evaluate(checkpoint.weights, plan, showing)
        self._record(step, rows, statistics, judge)
        if is_last and (baselines := self._evaluations.validation_baselines):
            validator.show_largest_losses(plan, rows, baselines)
        return statistics

    def _record(self, step: int, rows: Rows, statistics: Statistics, judge: Judge) -> Statistics:
        log_validation(self._folder, step, self._evaluations.validation_plan(step).settings, rows)
        judge(statistics, [row["extrinsic_reward"] for row in rows])
        self._evaluations.write_baselines(self._folder, step, rows)
        return statistics

    def _test(self, checkpoint: Checkpoint, tester: Tester) -> None:
        step, played = checkpoint.global_step, self._evaluations.test_baselines
        settings = self._evaluations.test_settings(tester.spec)
        baselines, is_last = (lambda: played) if played else None, step >= self._max_timestep
        line = tester.test(self._folder, checkpoint.weights, step, settings, baselines, is_last)
        self._loggers.log_file(self._folder.results_of(line))
        log.info(f"Test at step {step:,}: {describe_test(line)}")
