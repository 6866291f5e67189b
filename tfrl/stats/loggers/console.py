"""The progress bar. Without a terminal it becomes an occasional plain line."""

import math
import sys
import time
from pathlib import Path
from typing import Any

from tqdm import tqdm

from tfrl.runs.figures import percent
from tfrl.stats.loggers.base import Logger
from tfrl.system.messages import log
from tfrl.system.processes.child import is_child

_SECONDS_BETWEEN_LINES = 10
_LOSSES = ("loss", "policy_loss", "value_loss", "predictor_loss", "replay_loss")
_POLICY_INFO = ("kl", "clip_frequency", "entropy", "explained_variance", "policy_lag")


class ConsoleLogger(Logger):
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
        is_first, self._is_first, is_last = self._is_first, False, global_step >= self._total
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
        progress = f"return {reward}" if self._rating is None else f"rating {self._rating:+.0f}"
        return f"step {step:,} | {progress} | {speed:,.0f} steps/s | {left} left"
