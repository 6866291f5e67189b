"""Writes the statistics to metrics.jsonl, which the report reads."""

from pathlib import Path
from typing import Any

from tfrl.runs.layout import METRICS_FILE
from tfrl.runs.training_logs import append_to_log
from tfrl.stats.loggers.base import Logger
from tfrl.system.files import json_line

_COUNTERS = ("update_count", "episode_count", "replay_update_count", "replay_size")


class JsonLinesLogger(Logger):
    def start(self, config: dict[str, Any], folder: Path) -> None:
        self._folder = folder

    def log(self, global_step: int, metrics: dict[str, float]) -> None:
        counters = {name: int(metrics[name]) for name in _COUNTERS if name in metrics}
        row = json_line({"global_step": global_step, **metrics, **counters})
        append_to_log(self._folder, self._folder / METRICS_FILE, row.encode())
