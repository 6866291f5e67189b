"""The progress bar. Without a terminal it becomes an occasional plain line."""

import math
import multiprocessing
import sys
import time
from typing import Any

from tqdm import tqdm

from tfrl.config.schema import StatisticsConfig
from tfrl.notices import log

_SECONDS_BETWEEN_LINES = 10
_LOSSES = ("loss", "policy_loss", "value_loss", "predictor_loss", "replay_loss")
_POLICY_INFO = ("kl", "clip_frequency", "entropy", "explained_variance", "policy_lag")


class Progress:
    def __init__(self, config: StatisticsConfig, start: int, total: int) -> None:
        self._printed = _LOSSES * config.print_loss + _POLICY_INFO * config.print_policy_info
        self._total = total
        self._last_line = -math.inf
        self._is_first = True
        self._bar = tqdm(
            total=total,
            initial=min(start, total),
            # Runs in processes side by side would fight over the line.
            disable=not sys.stderr.isatty() or multiprocessing.parent_process() is not None,
            bar_format="{percentage:3.0f}% {bar} {desc}",
            desc="compiling",
            dynamic_ncols=True,
        )

    def show(self, report: dict[str, Any], is_last: bool) -> None:
        step = report["global_step"]
        if figures := [f"{name} {report[name]:.4g}" for name in self._printed if name in report]:
            log.info(f"step {step:,}: {', '.join(figures)}")
        is_first, self._is_first = self._is_first, False
        if is_first and not is_last:
            return  # Its speed includes the compiling.
        text = self._describe(report)
        if not self._bar.disable:
            self._bar.n = min(step, self._total)
            self._bar.set_description_str(text)
        elif is_last or time.monotonic() - self._last_line >= _SECONDS_BETWEEN_LINES:
            self._last_line = time.monotonic()
            log.info(f"{min(step / self._total, 1):4.0%} {text}")

    def close(self) -> None:
        self._bar.close()

    def _describe(self, report: dict[str, Any]) -> str:
        step, speed = report["global_step"], report["steps_per_second"]
        reward = f"{report['extrinsic_reward']:.4g}" if "extrinsic_reward" in report else "-"
        reward += f" | success {report['success']:.0%}" if "success" in report else ""
        left = tqdm.format_interval(max(self._total - step, 0) / speed) if speed else "?"
        return f"step {step:,} | return {reward} | {speed:,.0f} steps/s | {left} left"
