"""The `Logger` base class, which users extend to send statistics elsewhere."""

from pathlib import Path
from typing import Any


class Logger:
    """Receives a run's statistics and finished files. Add one with `--loggers=file.py:Class`.

    It is made without arguments, and needs only `log`. Calls never overlap, though they may come
    from several threads. docs/extending.md is the guide.
    """

    def start(self, config: dict[str, Any], folder: Path) -> None:
        """Called before training, and again on each resume.

        config: the run's flags, by name, with their secrets masked.
        """

    def log(self, global_step: int, metrics: dict[str, float]) -> None:
        """Called with the latest metrics about once a second, and at each checkpoint."""
        raise NotImplementedError

    def log_file(self, path: Path) -> None:
        """Called after a checkpoint, a test's results, a picture or the report is written."""

    def close(self) -> None:
        """Called when the run ends, even after an error or an interruption."""
