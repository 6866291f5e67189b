"""What happens at each checkpoint: saving, validation, the best checkpoint, and tests."""

import functools
import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from tfrl.algorithms.acting.agent import Agent
from tfrl.config.outputs import CheckpointConfig
from tfrl.environment.spec import EnvironmentSpec
from tfrl.environment.supervisor import FAULTS, Supervisor
from tfrl.evaluation.tester import Showing, Tester
from tfrl.experience.replay.store import ReplayStore
from tfrl.runs.checkpoints import Checkpoint, Checkpoints
from tfrl.runs.folder import RunFolder
from tfrl.runs.loop_state import State
from tfrl.runs.test_log import TestSettings, describe_test
from tfrl.runs.training_logs import log_validation
from tfrl.stats.input_ranges import Ranges
from tfrl.stats.loggers.base import Logger
from tfrl.stats.pictures.inspector import Inspector
from tfrl.stats.pictures.value_maps import ValueMaps
from tfrl.system.errors import CannotOpen, one_line, suggestion
from tfrl.system.messages import WarnOnce, log
from tfrl.training.agents.global_agent import GlobalAgent
from tfrl.training.baselines import TrainingBaselines, plan_of_validation

TAKING_TURNS = "Training closes its environments for each validation, and then starts new episodes."

Listener = Callable[[int, float, dict[str, float]], None]
"""A callback that takes a checkpoint's step, validation score and validation statistics."""


def score_of(metric: str, statistics: Mapping[str, float]) -> float:
    """The --best_metric, signed so that higher is better. NaN if the statistics lack it."""
    name = metric.removeprefix("-")
    return statistics.get(name, math.nan) * (1 if name == metric else -1)


class CheckpointObservers(NamedTuple):
    """The optional consumers of each checkpoint, and the loggers that are told of its files."""

    validation_spec: EnvironmentSpec
    test_spec: EnvironmentSpec | None
    value_maps: ValueMaps | None
    listener: Listener | None
    loggers: Logger
    baselines: TrainingBaselines | None


class CheckpointManager:
    """Saves checkpoints, validates and tests them, and keeps the best one."""

    def __init__(
        self,
        folder: RunFolder,
        config: CheckpointConfig,
        interval: int,
        global_agent: GlobalAgent,
        store: ReplayStore | None,
        observers: CheckpointObservers,
        make_tester: Callable[[Agent, EnvironmentSpec], Tester],
        release_environments: Callable[[], None] | None,
        supervisor: Supervisor,
    ) -> None:
        """interval: the steps between checkpoints. release_environments: closes those of training
        until its next rollout, if training pauses for checkpoints.
        """
        validation_spec, test_spec, self._value_maps, self._listener = observers[:4]
        self._loggers, self._baselines = observers.loggers, observers.baselines
        agent_config, spec = global_agent.config, global_agent.spec
        self._inspector = functools.cache(lambda: Inspector(agent_config.make_network(spec)))
        self._folder, self._config, self._interval = folder, config, interval
        self._global_agent, self._store, self._seed = global_agent, store, agent_config.run.seed
        self._checkpoints = Checkpoints(folder)
        self._supervisor, self._release_environments = supervisor, release_environments
        self._takes_turns = bool(spec.interference)
        self._saved: tuple[int, int] | None = None
        self._replay_file: str | None = None
        self.saved_step = self.validated_step = global_agent.global_step
        evaluated = Agent(agent_config, spec, global_agent.compiler)
        self._validator = make_tester(evaluated, validation_spec)
        self._tester = make_tester(evaluated, test_spec) if test_spec else None
        self._warnings = WarnOnce()
        self._best_score = -math.inf
        best = self._checkpoints.best_if_intact()
        if best and best.progress["best_metric"] == config.best_metric:
            self._best_score = best.progress["best_score"]

    @property
    def is_due(self) -> bool:
        interval = self._interval
        return self._global_agent.global_step // interval > self.validated_step // interval

    def save(self, progress: dict[str, Any], state: State, is_interim: bool) -> Checkpoint:
        """Saves the agent, loop state and replay store. is_interim: replay updates are pending."""
        step, updates, weights = self._global_agent.snapshot()
        if (store := self._store) is not None and (step, updates) != self._saved:
            self._replay_file = self._folder.with_disk_space(
                lambda: self._checkpoints.save_replay(store, step, updates * is_interim)
            )
        progress = progress | {"judged_step": self.validated_step}
        checkpoint = Checkpoint(step, updates, weights, progress, state, self._replay_file)
        keep = self._config.checkpoints_to_keep
        path = self._folder.with_disk_space(lambda: self._checkpoints.save(checkpoint, keep))
        if (step, updates) != self._saved:
            self._loggers.log_file(path)
        self.saved_step, self._saved = step, (step, updates)
        return checkpoint

    def validate(self, checkpoint: Checkpoint, showing: Showing, is_last: bool) -> dict[str, float]:
        """Validates and tests. Returns the `validation_*` metrics."""
        statistics: dict[str, float] = {}
        try:
            if self._config.validation_episode_count:
                statistics = self._in_turn(self._play_validation, checkpoint, showing, is_last)
            if self._tester:
                self._in_turn(self._test, checkpoint, self._tester)
        except FAULTS as fault:
            # No retry: its seeds are fixed, so it would likely fail again.
            self._supervisor.count_restart(
                "An evaluated environment", fault, "Its episodes are skipped"
            )
            self.close()
        self.validated_step = checkpoint.global_step
        return {f"validation_{name}": value for name, value in statistics.items()}

    def draw_value_map(self, checkpoint: Checkpoint, ranges: Ranges) -> None:
        try:
            if self._value_maps:
                critic = self._inspector().load(checkpoint.weights)
                self._value_maps.add(checkpoint.global_step, critic, ranges)
        except Exception as error:  # A failed picture must not stop the run.
            self._warnings.warn("map", f"A checkpoint's map could not be made. {one_line(error)}")

    def notify_listener(self, global_step: int, validation: dict[str, float]) -> None:
        """Passes the metrics that `validate` returned to the listener."""
        if self._listener and validation:
            statistics = {k.removeprefix("validation_"): v for k, v in validation.items()}
            self._listener(global_step, self._score(statistics), statistics)

    def close(self) -> None:
        self._validator.close()
        if self._tester:
            self._tester.close()

    def _in_turn(self, evaluate: Callable[..., Any], *arguments: Any) -> Any:
        """Evaluates beside training's environments or, if that is impossible, in their place."""
        if not self._takes_turns or not self._release_environments:
            try:
                return evaluate(*arguments)
            except CannotOpen as error:
                if not self._release_environments:
                    raise CannotOpen(
                        f"{error} Validation opens its environments beside training's. They cannot "
                        "take turns under --overlap, on Ray, or on several asynchronous threads."
                    ) from error.__cause__
        self.close()
        self._release_environments()
        try:
            result = evaluate(*arguments)
        finally:
            self.close()
        if not self._takes_turns:
            log.info(f"No more environments could be opened. {TAKING_TURNS}")
        self._takes_turns = True
        return result

    def _play_validation(
        self, checkpoint: Checkpoint, showing: Showing, is_last: bool
    ) -> dict[str, float]:
        validator, step = self._validator, checkpoint.global_step
        plan = plan_of_validation(validator.spec, self._config, self._seed, step)
        rows, statistics = validator.evaluate(checkpoint.weights, plan, showing)
        log_validation(self._folder, step, plan.settings, rows)
        self._keep_if_best(checkpoint, statistics, [row["extrinsic_reward"] for row in rows])
        if self._baselines:
            self._baselines.note_validation(step, rows)
        if self._baselines and is_last:
            validator.show_largest_losses(
                checkpoint.weights, plan, rows, self._baselines.validation
            )
        return statistics

    def _test(self, checkpoint: Checkpoint, tester: Tester) -> None:
        config, step, seed = self._config, checkpoint.global_step, self._seed
        settings = TestSettings.of(
            tester.spec, config.episode_count, config.greedy, seed, config.episode_step_cap
        )
        played = self._baselines.test if self._baselines else None
        is_last = step >= self._global_agent.config.run.max_timestep
        baselines = (lambda: played) if played else None
        line = tester.test(self._folder, checkpoint.weights, step, settings, baselines, is_last)
        self._loggers.log_file(self._folder.results_of(line))
        log.info(f"Test at step {step:,}: {describe_test(line)}")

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
            self._loggers.log_file(
                self._folder.with_disk_space(lambda: self._checkpoints.save_best(best))
            )
