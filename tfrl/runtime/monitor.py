"""Hears of every rollout and update, and turns them into logs, pictures and checkpoints."""

import math
import threading
import time
from pathlib import Path
from typing import Any

from tfrl.algorithms.global_agent import GlobalAgent
from tfrl.environment.manager import Collected, Episode
from tfrl.errors import UserError
from tfrl.files import drop_last_rows, last_json_line
from tfrl.notices import OnceEach, log
from tfrl.runtime.checkpoints import Checkpoint
from tfrl.runtime.loop_state import State
from tfrl.runtime.milestones import Milestones
from tfrl.runtime.showing import Projector, Selection
from tfrl.runtime.team import Team, state_of
from tfrl.stats.progress import Progress
from tfrl.stats.statistics import TrainingStatistics
from tfrl.stats.writers import METRICS_FILE, TrainingLogs

SECONDS_BETWEEN_REPORTS = 1.0
SECONDS_BETWEEN_PICTURES = 10.0
_LONG_EPISODE = 200
"""A shorter one is quicker to draw, and shortens the pause after it in proportion."""
_SECONDS_BETWEEN_PAGES = 3.0
_MOST_FAULTY_UPDATES = 5


class Diverged(UserError):
    """The weights are not worth a checkpoint."""


class Monitor:
    def __init__(
        self,
        folder: Path,
        master: GlobalAgent,
        projector: Projector,
        milestones: Milestones,
        teams: list[Team],
        resumed: Checkpoint | None,
    ) -> None:
        config, self._teams = master.config, teams
        progress, state = (resumed.progress, resumed.state) if resumed else ({}, {})
        self._master, self._projector, self._milestones = master, projector, milestones
        self._title = f"{config.environment.env_type} · {config.run.algorithm.upper()}"
        window = config.statistics.episode_count_for_evaluation
        self._statistics = TrainingStatistics(
            window, progress.get("episode_count", 0), state.get("latest_episodes", [])
        )
        self._collected_step = resumed.collected_step if resumed else 0
        self._logs = TrainingLogs(folder, master.global_step, self._collected_step)
        self._reopen_milestone(folder, progress)
        self._selection = Selection(
            projector, master.spec, "train", lambda: master.snapshot().weights
        )
        self._progress = Progress(config.statistics, master.global_step, config.run.max_timestep)
        self._warnings = OnceEach()
        self._lock = threading.Lock()
        self._saving = threading.Lock()
        self._faulty_updates = {"fresh": 0, "replayed": 0}
        self._had_showable = False
        self._next_picture_time = -math.inf
        now = time.monotonic()
        self._start_time = now - progress.get("wall_time", 0.0)
        self._reported = now, master.global_step
        self._page_time = -math.inf
        projector.recorder.refresh_report()

    def on_rollout(self, thread: int, collected: Collected, global_step: int) -> None:
        """global_step counts this rollout, although it has not been learned from yet."""
        start = time.perf_counter()
        rows = [{"global_step": global_step, **episode.summary} for episode in collected.episodes]
        with self._lock:
            self._collected_step = max(self._collected_step, global_step)
            self._statistics.add_rollout(rows, collected.step_count, collected.raw_reward)
            self._statistics.add_seconds(collected.seconds)
            for episode, row in zip(collected.episodes, rows, strict=True):
                self._logs.add_episode(thread, episode.environment, row)
        for index, episode in enumerate(collected.episodes):
            if episode.trace and self._may_show(episode):
                summary = rows[index] | {"environment": episode.environment}
                self._selection.offer(summary, global_step, episode.trace.build)
        self._count_as_recording(start)

    def on_update(self, metrics: dict[str, float], seconds: float) -> None:
        with self._lock:
            self._statistics.add_seconds({"learning": seconds})
            if metrics:  # An off-policy learner has only replayed ones.
                self._statistics.add_update(metrics)
                self._count_faults("fresh", metrics["skipped_steps"])

    def on_replay(self, metrics: dict[str, float] | None, seconds: float) -> None:
        """Without metrics, steps were only stored or drawn."""
        with self._lock:
            self._statistics.add_seconds({"learning": seconds})
            if metrics:
                self._statistics.add_replay(metrics)
                self._count_faults("replayed", metrics["replay_skipped_steps"])

    def on_round(self) -> None:
        """After a fresh update and the replayed ones that followed it."""
        if self._master.global_step >= self._master.config.run.max_timestep:
            return  # `finish` reports and saves, once all threads have stopped.
        # Other threads train on while one saves.
        if self._milestones.is_due and self._saving.acquire(blocking=False):
            try:
                self._checkpoint(is_last=False)
            finally:
                self._saving.release()
        elif time.monotonic() - self._reported[0] >= SECONDS_BETWEEN_REPORTS:
            self._report({})

    def finish(self) -> None:
        config = self._master.config
        if (
            config.replay.replay_mean or config.is_off_policy
        ) and not self._statistics.has_replayed:
            log.warning(
                "Nothing was replayed. The store had less than --replay_start, or no step that "
                "the --replay_only_* flags allow. It takes steps only as whole composite batches."
            )
        self._checkpoint(is_last=True)
        # Marked only now, so that a run stopped during its last validation is resumed for it.
        self._save(is_finished=True)

    def save_now(self) -> None:
        """For a run that is cut short."""
        if self._master.global_step > self._milestones.saved_step:
            self._save()
        if self._master.global_step > self._reported[1]:
            self._report({}, is_last=True)

    def close(self) -> None:
        self._progress.close()

    def _count_faults(self, kind: str, skipped_steps: float) -> None:
        self._faulty_updates[kind] = self._faulty_updates[kind] + 1 if skipped_steps else 0
        if skipped_steps:
            self._warnings.warn("gradient", "A gradient was not finite, and its step was skipped.")
        if self._faulty_updates[kind] >= _MOST_FAULTY_UPDATES:
            raise Diverged(
                f"Gradients were not finite in {_MOST_FAULTY_UPDATES} updates in a row. "
                "Lower --learning_rate, or turn the normalisers on."
            )

    def _count_as_recording(self, start: float) -> None:
        with self._lock:
            self._statistics.add_seconds({"recording": time.perf_counter() - start})

    def _may_show(self, episode: Episode) -> bool:
        assert episode.trace is not None
        footage = episode.trace.ending.footage
        if self._projector.recorder.films_live:
            self._had_showable |= footage is not None
            return footage is not None
        if not episode.trace.can_be_shown:
            return False
        self._had_showable = True
        return self._selection.is_candidate(episode.key)

    def _checkpoint(self, is_last: bool) -> None:
        start = time.perf_counter()
        checkpoint = self._save()
        # Drawing at every checkpoint of a quick run would take as long as the run.
        draws = is_last or time.monotonic() >= self._next_picture_time
        if draws:
            share = min(1, (self._selection.best_length or _LONG_EPISODE) / _LONG_EPISODE)
            self._next_picture_time = time.monotonic() + SECONDS_BETWEEN_PICTURES * max(share, 0.1)
            self._selection.show_best(may_be_replaced=True)
        self._selection.forget_best()
        # Validation episodes stand in where training had none that could be shown.
        stand_in = not self._had_showable and (draws or self._projector.mode != "best")
        self._had_showable = False
        validation = self._milestones.judge(checkpoint, show=stand_in)
        self._count_as_recording(start)
        self._report(validation, is_last)
        if draws:
            self._projector.recorder.draw_curve(self._title)
        self._milestones.announce(checkpoint.global_step, validation)

    def _save(self, **marks: bool) -> Checkpoint:
        with self._lock:
            self._logs.flush()
            progress: dict[str, Any] = marks | {
                "wall_time": time.monotonic() - self._start_time,
                "episode_count": self._statistics.episode_count,
                "collected_step": self._collected_step,
            }
            state: State = {"latest_episodes": list(self._statistics.latest_episodes)}
        state |= state_of(self._master.config, self._teams)
        is_interim = "team" in state and bool((own := self._teams[0].rehearsal) and own.is_owing)
        return self._milestones.save(progress, state, is_interim)

    def _reopen_milestone(self, folder: Path, progress: dict[str, Any]) -> None:
        """A run that stopped between a save and its validation makes up for that."""
        step, milestones = self._master.global_step, self._milestones
        last = last_json_line(folder / METRICS_FILE)
        if last.get("global_step") == step and any(k.startswith("validation_") for k in last):
            return
        milestones.judged_step = progress.get("judged_step", step)
        if milestones.is_due or step >= self._master.config.run.max_timestep:
            drop_last_rows(folder / METRICS_FILE, lambda row: row["global_step"] < step)

    def _report(self, extra: dict[str, float], is_last: bool = False) -> None:
        with self._lock:
            now, step = time.monotonic(), self._master.global_step
            own = {
                "global_step": step,
                "wall_time": now - self._start_time,
                "steps_per_second": (step - self._reported[1]) / max(now - self._reported[0], 1e-9),
                "update_count": self._master.update_count,
            }
            self._reported = now, step
            report = own | self._statistics.take_report() | extra | own
            self._logs.write_report(report)
            self._progress.show(report, is_last)
            if now - self._page_time >= _SECONDS_BETWEEN_PAGES and not is_last:
                self._page_time = now
                self._projector.recorder.refresh_report()
