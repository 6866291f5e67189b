"""Writes the statistics to metrics.jsonl, which the report reads."""

from pathlib import Path
from typing import Any

from tfrl.runs.folder import RunFolder
from tfrl.stats.loggers.base import Logger
from tfrl.system.files import json_line

_COUNTERS = ("update_count", "episode_count", "replay_update_count", "replay_size")


class JsonLinesLogger(Logger):
    def start(self, config: dict[str, Any], folder: Path) -> None:
        self._folder = RunFolder(folder)

    def log(self, global_step: int, metrics: dict[str, float]) -> None:
        counters = {name: int(metrics[name]) for name in _COUNTERS if name in metrics}
        row = json_line({"global_step": global_step, **metrics, **counters})
        self._folder.append(self._folder.metrics, row.encode())
