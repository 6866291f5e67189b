"""Turns the loop's rollouts and updates into logs, pictures and checkpoints."""

import contextlib
import math
import threading
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tfrl.config.outputs import StatisticsConfig
from tfrl.environment.manager import Collected, Episode
from tfrl.environment.supervisor import FAULTS
from tfrl.evaluation.tester import FIRST, Showing
from tfrl.experience.batch import Trajectory
from tfrl.networks.variables import Weights
from tfrl.runs.checkpoints import Checkpoint
from tfrl.runs.folder import RunFolder
from tfrl.runs.loop_state import State
from tfrl.runs.training_logs import EpisodeRows, drop_lost_rows
from tfrl.stats.recorder import Pictures
from tfrl.stats.statistics import TrainingStatistics
from tfrl.system.errors import Interrupted, UserError
from tfrl.system.files import drop_last_rows, last_json_line
from tfrl.system.messages import WarnOnce, log
from tfrl.training.agents.global_agent import GlobalAgent
from tfrl.training.caller import HookRunner
from tfrl.training.checkpoint_manager import CheckpointManager, Outputs
from tfrl.training.validation import Playing

SECONDS_BETWEEN_REPORTS = 1.0
SECONDS_BETWEEN_PICTURES = 10.0
_SECONDS_BETWEEN_VALIDATION_PICTURES = 120.0
_LONG_EPISODE = 200
"""In steps. A shorter episode is quicker to draw, so the pause after it shrinks in proportion."""
_SECONDS_BETWEEN_PAGES = 3.0
_MAX_NON_FINITE_UPDATES = 5
_TINY_REWARD = 1e-3

Row = tuple[int, dict[str, float]]
"""A global step, and what is logged at it."""


class Diverged(UserError):
    """Gradients were not finite in several updates in a row, so no checkpoint is saved."""


class _Validating(NamedTuple):
    """A checkpoint whose row waits for its validation, while training goes on."""

    playing: Playing
    checkpoint: Checkpoint
    showing: Showing
    row: Row
    draws: bool


class Monitor:
    """Receives the loop's events from all threads, and decides when to report, draw and save."""

    def __init__(
        self,
        config: StatisticsConfig,
        global_agent: GlobalAgent,
        outputs: Outputs,
        checkpoints: CheckpointManager,
        hook: HookRunner,
        loop_state: Callable[[], tuple[State, bool]],
        resumed: Checkpoint | None,
    ) -> None:
        """loop_state: returns the loop's state, and whether replay updates are pending."""
        progress, state = (resumed.progress, resumed.state) if resumed else ({}, {})
        folder, recorder = outputs.folder, outputs.recorder
        self._global_agent, self._recorder, self._checkpoints = global_agent, recorder, checkpoints
        self._loggers, self._loop_state, self._hook = outputs.loggers, loop_state, hook
        self._title = f"{global_agent.spec.title} · {global_agent.config.name}"
        self._statistics = TrainingStatistics(
            config.episode_count_for_evaluation,
            progress.get("episode_count", 0),
            state.get("latest_episodes", []),
        )
        self._collected_step = resumed.collected_step if resumed else 0
        self._watches_rewards = not global_agent.config.normalizers.normalize_rewards
        self._largest_reward = progress.get("largest_reward", 0.0)
        """The size of the largest reward or return, until one is known not to be tiny."""
        self._episode_rows = EpisodeRows(folder)
        drop_lost_rows(folder, global_agent.global_step, self._collected_step)
        self._catch_up_on_validation(folder, progress)
        self._selector = recorder.selector(global_agent.spec, "train", self._current_weights)
        self._ranges = recorder.input_ranges
        self._warnings = WarnOnce()
        self._lock = threading.RLock()
        self._saving = threading.Lock()
        self._non_finite_updates = {"fresh": 0, "replayed": 0}
        self._had_showable = False
        self._next_picture_time = -math.inf
        self._next_validation_picture_time: float | None = None
        now = time.monotonic()
        self._start_time = now - progress.get("wall_time", 0.0)
        self._reported = now, global_agent.global_step
        self._page_time = -math.inf
        self._validating: _Validating | None = None
        recorder.refresh_report()

    def on_rollout(self, thread: int, collected: Collected, global_step: int) -> None:
        """Records a rollout's episodes. `global_step` already includes its unlearned steps."""
        start = time.perf_counter()
        rows = [{"global_step": global_step, **episode.summary} for episode in collected.episodes]
        with self._lock:
            self._collected_step = max(self._collected_step, global_step)
            self._statistics.add_rollout(rows, collected.step_count, collected.raw_reward)
            self._statistics.add_seconds(collected.seconds)
            if self._watches_rewards and self._largest_reward < _TINY_REWARD:
                sizes = [abs(row["manipulated_reward"]) for row in rows]
                sizes.append(float(np.abs(collected.batch.reward[..., 0]).max()))
                self._largest_reward = max(self._largest_reward, *sizes)
            self._add_inputs_and_actions(collected.batch.trajectory)
            for episode, row in zip(collected.episodes, rows, strict=True):
                self._episode_rows.add(thread, episode.environment, row)
        for index, episode in enumerate(collected.episodes):
            if episode.trace and self._may_show(episode):
                summary = rows[index] | {"environment": episode.environment}
                self._selector.offer(summary, global_step, episode.trace.build)
        self._count_as_recording(start)

    def on_update(self, metrics: dict[str, float], seconds: float) -> None:
        with self._lock:
            self._statistics.add_seconds({"learning": seconds})
            if metrics:  # An off-policy learner has only replay metrics.
                self._statistics.add_update(metrics)
                self._count_non_finite("fresh", metrics.get("skipped_steps", 0), metrics)

    def on_replay(self, metrics: dict[str, float] | None, seconds: float) -> None:
        """Records a replay update, or only its time if steps were just stored or sampled."""
        with self._lock:
            self._statistics.add_seconds({"learning": seconds})
            if metrics:
                self._statistics.add_replay(metrics)
                self._count_non_finite("replayed", metrics["replay_skipped_steps"], metrics)

    def on_round(self, is_last: bool = False) -> None:
        """After an update and its replay: runs the hook, and saves or reports if one is due."""
        if logged := self._hook.run(self._observe):
            with self._lock:
                self._statistics.add_own(logged)
        if is_last or self._global_agent.global_step >= self._global_agent.config.run.max_timestep:
            return  # `finish` reports and saves, once all threads have stopped.
        if self._validating and self._validating.playing.done():
            self._await_validation()
        # Other threads train on while one saves.
        if self._checkpoints.is_due and self._saving.acquire(blocking=False):
            try:
                self._checkpoint(is_last=False)
            finally:
                self._saving.release()
        elif not self._validating and self._is_report_due:  # That one's row comes first.
            self._report()

    def finish(self, has_converged: bool = False) -> None:
        """Saves and validates the final checkpoint, and marks the run as finished.

        has_converged: it has stopped early, so a larger --max_timestep would change nothing.
        """
        config = self._global_agent.config
        if config.replays and not self._statistics.has_replayed:
            log.warning(
                "Nothing was replayed. The store had less than --replay_start, or no step that "
                "the --replay_only_* flags allow. It takes steps only as whole composite batches."
            )
        self._checkpoint(is_last=True)
        marks = {"converged_under": config.demonstrations.stopping_rule} if has_converged else {}
        # Marked only now, so that a run stopped during its last validation is resumed for it.
        self._save(is_finished=True, **marks)

    def save_now(self) -> None:
        """Saves and reports the latest steps of an interrupted run, without validating."""
        self.settle_validation()
        if self._global_agent.global_step > self._checkpoints.saved_step:
            self._save()
        if self._global_agent.global_step > self._reported[1]:
            self._report(is_last=True)

    def settle_validation(self) -> None:
        """As a run fails or stops: records a validation under way, unless that is cut off too."""
        with contextlib.suppress(*FAULTS, Interrupted, OSError):
            self._await_validation()

    def _await_validation(self) -> None:
        if not self._validating:
            return
        (playing, checkpoint, showing, row, draws), self._validating = self._validating, None
        validation = {}
        try:
            validation = self._checkpoints.validate(checkpoint, showing, False, playing)
        finally:
            self._log(row, validation, is_last=False)
        if draws:
            self._recorder.draw_curve(self._title)

    def _add_inputs_and_actions(self, trajectory: Trajectory) -> None:
        is_live, spec = trajectory.steps > 0, self._global_agent.spec
        self._ranges.add_turns(spec, trajectory.observation, is_live)
        if len(bounded := spec.actions.bounded_numbers):
            numbers = trajectory.action.numbers[is_live][:, bounded]
            is_taken = trajectory.active[is_live][:, spec.actions.choice_count + bounded]
            self._statistics.add_numbers(numbers, is_taken)

    def _current_weights(self) -> tuple[Weights, dict[str, Any]]:
        step, _, weights = self._global_agent.snapshot()
        return weights, {"weights_step": step}

    def _observe(self) -> tuple[int, dict[str, float]]:
        with self._lock:
            return self._global_agent.global_step, self._statistics.latest()

    def _count_non_finite(self, kind: str, skipped_steps: float, metrics: dict[str, float]) -> None:
        self._non_finite_updates[kind] = self._non_finite_updates[kind] + 1 if skipped_steps else 0
        if not skipped_steps:
            return
        losses = [k for k, v in metrics.items() if k.endswith("_loss") and not math.isfinite(v)]
        cause = f" Not finite: {', '.join(losses)}." if losses else ""
        self._warnings.warn(
            "gradient", f"A gradient was not finite, and its step was skipped.{cause}"
        )
        if self._non_finite_updates[kind] >= _MAX_NON_FINITE_UPDATES:
            raise Diverged(
                f"Gradients were not finite in {_MAX_NON_FINITE_UPDATES} updates in a row.{cause} "
                "Lower --learning_rate, or turn the normalisers on."
            )

    def _count_as_recording(self, start: float) -> None:
        with self._lock:
            self._statistics.add_seconds({"recording": time.perf_counter() - start})

    def _may_show(self, episode: Episode) -> bool:
        assert episode.trace is not None
        captured = episode.trace.ending.captured
        if self._recorder.captures_live:
            self._had_showable |= captured is not None
            return captured is not None
        # A fresh environment would not repeat an episode of one that a hook has changed.
        if not episode.trace.can_be_shown or self._hook.calls:
            return False
        self._had_showable = True
        return self._selector.is_candidate(episode.key)

    def _checkpoint(self, is_last: bool) -> None:
        start = time.perf_counter()
        self._await_validation()
        checkpoint = self._save()
        self._check_reward_scale()
        # Drawing at every checkpoint of a quick run would take as long as the run.
        is_due = time.monotonic() >= self._next_picture_time and not self._recorder.is_behind
        if draws := is_last or is_due:
            share = min(1, (self._selector.best_length or _LONG_EPISODE) / _LONG_EPISODE)
            self._next_picture_time = time.monotonic() + SECONDS_BETWEEN_PICTURES * max(share, 0.1)
        self._checkpoints.draw_value_map(checkpoint, self._ranges.ranges)
        if draws:
            self._selector.show_best()
        self._selector.forget_best()
        pictures = self._validation_pictures(is_last) if draws else {}
        if draws and not self._had_showable:  # Validation's episodes stand in for training's.
            pictures["best"] = Pictures.GIF
        showing = Showing(pictures, samples=not self._had_showable)
        self._had_showable = False
        if not is_last and (begun := self._checkpoints.begin_validation(checkpoint, showing)):
            self._count_as_recording(start)
            self._validating = _Validating(begun, checkpoint, showing, self._take_row(), draws)
            return
        validation = self._checkpoints.validate(checkpoint, showing, is_last)
        self._count_as_recording(start)
        with self._lock:
            self._log(self._take_row(), validation, is_last)
        if draws:
            self._recorder.draw_curve(self._title)
        self._checkpoints.notify_listener(checkpoint.global_step, validation)

    def _validation_pictures(self, is_last: bool) -> dict[str, Pictures]:
        """Few get any, since they take the other core. The first is for the early comparison."""
        now, due = time.monotonic(), self._next_validation_picture_time
        if due is not None and now < due and not is_last:
            return {}
        self._next_validation_picture_time = now + _SECONDS_BETWEEN_VALIDATION_PICTURES
        is_early = due is None and not is_last
        return dict.fromkeys([FIRST] if is_early else ["worst", FIRST], Pictures.PLAYER)

    def _check_reward_scale(self) -> None:
        """Stops a run whose rewards, too rare for the start-up check, have turned out tiny."""
        if 0 < self._largest_reward < _TINY_REWARD:
            self._global_agent.config.environment.refuse(
                f"No reward or return so far exceeds {_TINY_REWARD} in size, which is too little "
                "to learn from. Train a new run with --normalize_rewards."
            )

    def _save(self, **marks: Any) -> Checkpoint:
        with self._lock:
            self._episode_rows.flush()
            progress: dict[str, Any] = marks | {
                "wall_time": time.monotonic() - self._start_time,
                "episode_count": self._statistics.episode_count,
                "collected_step": self._collected_step,
                "largest_reward": self._largest_reward,
            }
            state: State = {"latest_episodes": list(self._statistics.latest_episodes)}
        loop_state, is_interim = self._loop_state()
        saved = self._checkpoints.save(
            progress, state | loop_state | self._hook.state(), is_interim
        )
        with contextlib.suppress(OSError):  # Only the report needs them.
            self._ranges.save()
        return saved

    def _catch_up_on_validation(self, folder: RunFolder, progress: dict[str, Any]) -> None:
        """Makes validation due again if the run stopped between a save and its validation."""
        step, checkpoints = self._global_agent.global_step, self._checkpoints
        last = last_json_line(folder.metrics)
        if last.get("global_step") == step and any(k.startswith("validation_") for k in last):
            return
        checkpoints.validated_step = progress.get("judged_step", step)
        if checkpoints.is_due or step >= self._global_agent.config.run.max_timestep:
            drop_last_rows(folder.metrics, lambda row: row["global_step"] < step)

    @property
    def _is_report_due(self) -> bool:
        return time.monotonic() - self._reported[0] >= SECONDS_BETWEEN_REPORTS

    def _report(self, is_last: bool = False) -> None:
        with self._lock:
            self._log(self._take_row(), {}, is_last)

    def _take_row(self) -> Row:
        with self._lock:
            now, step = time.monotonic(), self._global_agent.global_step
            own = {
                "wall_time": now - self._start_time,
                "steps_per_second": (step - self._reported[1]) / max(now - self._reported[0], 1e-9),
                "update_count": self._global_agent.update_count,
            }
            self._reported = now, step
            return step, own | self._statistics.take_report() | own

    def _log(self, row: Row, validation: dict[str, float], is_last: bool) -> None:
        with self._lock:
            self._episode_rows.flush()
            self._loggers.log(
                row[0], row[1] | {f"validation_{k}": v for k, v in validation.items()}
            )
            if time.monotonic() - self._page_time >= _SECONDS_BETWEEN_PAGES and not is_last:
                self._page_time = time.monotonic()
                self._recorder.refresh_report()
