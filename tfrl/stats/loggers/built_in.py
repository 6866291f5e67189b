"""The loggers that every run has: metrics.jsonl, TensorBoard's event files and the console."""

import io
import math
import os
import sys
import time
from pathlib import Path
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.summary.writer.record_writer import RecordWriter
from tqdm import tqdm

from tfrl.runs.figures import percent
from tfrl.runs.folder import RunFolder
from tfrl.stats.loggers.base import Logger
from tfrl.system.files import json_line
from tfrl.system.messages import log
from tfrl.system.processes.child import is_child

_SECONDS_BETWEEN_LINES = 10
_LOSSES = ("loss", "policy_loss", "value_loss", "predictor_loss", "replay_loss")
_POLICY_INFO = ("kl", "clip_frequency", "entropy", "explained_variance", "policy_lag")
_COUNTERS = ("update_count", "episode_count", "replay_update_count", "replay_size")


class JsonLinesLogger(Logger):
    """Writes metrics.jsonl, which the report reads."""

    def start(self, config: dict[str, Any], folder: Path) -> None:
        self._folder = RunFolder(folder)

    def log(self, global_step: int, metrics: dict[str, float]) -> None:
        counters = {name: int(metrics[name]) for name in _COUNTERS if name in metrics}
        row = json_line({"global_step": global_step, **metrics, **counters})
        self._folder.append(self._folder.metrics, row.encode())


class TensorBoardLogger(Logger):
    def __init__(self, first_step: int = 0) -> None:
        self._first_step = first_step

    def start(self, config: dict[str, Any], folder: Path) -> None:
        self._folder = RunFolder(folder)
        self._path = self._folder.events / f"events.out.tfevents.{int(time.time())}.{os.getpid()}"
        self._path.parent.mkdir(exist_ok=True)
        self._write(Event(file_version="brain.Event:2"))
        # TensorBoard ignores a run's first START. At a later one, it drops all from that step on.
        # The second is for runs whose earlier files have none.
        start = SessionLog(status=SessionLog.START)
        step = self._first_step + 1 if self._first_step else 0
        for _ in range(2):
            self._write(Event(step=step, session_log=start))

    def log(self, global_step: int, metrics: dict[str, float]) -> None:
        event = Event(step=global_step)
        for name, value in metrics.items():
            event.summary.value.add(tag=name, simple_value=value)
        self._write(event)

    def _write(self, event: Event) -> None:
        event.wall_time = time.time()
        record = io.BytesIO()
        RecordWriter(record).write(event.SerializeToString())
        self._folder.append(self._path, record.getvalue())


class ConsoleLogger(Logger):
    """The progress bar. Without a terminal it becomes an occasional plain line."""

    def __init__(self, first_step: int = 0) -> None:
        self._first_step = first_step
        self._last_line = -math.inf
        self._is_first = True
        self._rating: float | None = None

    def start(self, config: dict[str, Any], folder: Path) -> None:
        self._printed: tuple[str, ...] = _LOSSES if config["print_loss"] else ()
        self._printed += _POLICY_INFO if config["print_policy_info"] else ()
        self._is_rated = bool(config.get("validation_opponents"))
        self._total = config["max_timestep"]
        self._bar = tqdm(
            total=self._total,
            initial=min(self._first_step, self._total),
            # Parallel runs would overwrite each other's bar.
            disable=not sys.stderr.isatty() or is_child(),
            bar_format="{percentage:3.0f}% {bar} {desc}",
            desc="compiling",
            dynamic_ncols=True,
        )

    def log(self, global_step: int, metrics: dict[str, float]) -> None:
        self._rating = metrics.get("validation_rating", self._rating) if self._is_rated else None
        if figures := [f"{name} {metrics[name]:.4g}" for name in self._printed if name in metrics]:
            log.info(f"step {global_step:,}: {', '.join(figures)}")
        is_first, self._is_first = self._is_first, False
        is_last = global_step >= self._total
        if is_first and not is_last:
            return  # Its speed includes the compiling.
        text = self._describe(global_step, metrics)
        if not self._bar.disable:
            self._bar.n = min(global_step, self._total)
            self._bar.set_description_str(text)
        elif is_last or time.monotonic() - self._last_line >= _SECONDS_BETWEEN_LINES:
            self._last_line = time.monotonic()
            log.info(f"{min(global_step / self._total, 1):4.0%} {text}")

    def close(self) -> None:
        self._bar.close()

    def _describe(self, step: int, metrics: dict[str, float]) -> str:
        speed = metrics["steps_per_second"]
        reward = f"{metrics['extrinsic_reward']:.4g}" if "extrinsic_reward" in metrics else "-"
        reward += f" | success {percent(metrics['success'])}" if "success" in metrics else ""
        if not metrics["episode_count"] and "held_out_cloning_loss" in metrics:
            return f"step {step:,} | held-out loss {metrics['held_out_cloning_loss']:.4g}"
        left = tqdm.format_interval(max(self._total - step, 0) / speed) if speed else "?"
        if not metrics["episode_count"] and "rollout_reward_per_step" not in metrics:
            return f"step {step:,} | {speed:,.0f} steps/s | {left} left"
        progress = f"return {reward}" if self._rating is None else f"rating {self._rating:+.0f}"
        return f"step {step:,} | {progress} | {speed:,.0f} steps/s | {left} left"
