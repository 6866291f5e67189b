"""Loggers for experiment trackers. Their clients run in a process of their own, behind a queue, so
that a slow or dead server costs training nothing.
"""

import collections
import contextlib
import sys
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from tfrl.environment.opening.extras import require_extra
from tfrl.runs.folder import TEST_RESULTS, RunFolder
from tfrl.stats.loggers.base import Logger
from tfrl.stats.loggers.mlflow_run import MlflowRun
from tfrl.stats.loggers.tracked_run import Row, TrackedRun
from tfrl.stats.loggers.wandb_run import WandbRun
from tfrl.system.errors import UserError, last_line
from tfrl.system.files import last_json_line, read_json_lines
from tfrl.system.masking import masked
from tfrl.system.messages import WarnOnce, log
from tfrl.system.processes.parent import ChildProcess

TRACKERS: dict[str, type[TrackedRun]] = {"mlflow": MlflowRun, "wandb": WandbRun}
SECONDS_TO_FINISH = 30.0
_SECONDS_TO_FINISH_AFTER_TROUBLE = 5.0
_SECONDS_BETWEEN_TRIES = 30.0
_MAX_WAITING_ROWS, _MAX_WAITING_FILES, _ROWS_PER_CALL = 20_000, 200, 200


class Tracker(Logger):
    """Queues metrics and pictures, which a thread hands to the client's process."""

    def __init__(self, run_type: type[TrackedRun]) -> None:
        self._run_type, self._name = run_type, run_type.name
        require_extra(self._name, self._name, f"--loggers={self._name}")
        self._rows: collections.deque[Row] = collections.deque(maxlen=_MAX_WAITING_ROWS)
        self._files: collections.deque[Path] = collections.deque(maxlen=_MAX_WAITING_FILES)
        self._has_news, self._is_closing = threading.Event(), threading.Event()
        self._is_failing = self._was_interrupted = self._is_finished = False
        self._warnings = WarnOnce()

    def start(self, config: dict[str, Any], folder: Path, is_training: bool = True) -> None:
        """is_training: if false, it only adds to an existing tracked run, and leaves its status."""
        self._folder = RunFolder(folder)
        mapped = last_json_line(self._folder.value_maps).get("global_step", -1)
        arguments = self._run_type, masked(config), self._folder, mapped, is_training
        self._start_client = lambda: ChildProcess(*arguments, silent=True)
        self._client = self._start_client()
        self._thread = threading.Thread(target=self._work, name=self._name, daemon=True)
        self._thread.start()

    def log(self, global_step: int, metrics: dict[str, float]) -> None:
        self._rows.append(Row(global_step, metrics, time.time()))
        self._has_news.set()

    def log_file(self, path: Path) -> None:
        is_test = path.name.startswith(TEST_RESULTS)
        for line in read_json_lines(self._folder.test_statistics) if is_test else ():
            if line.get("file") == path.name:
                self.log(line["global_step"], _test_metrics(line))
        if (is_test or path.suffix in (".gif", ".png")) and path not in self._files.copy():
            self._files.append(path)
            self._has_news.set()

    def close(self) -> None:
        """Waits a limited time for the queue to empty."""
        self._was_interrupted = sys.exception() is not None
        is_hurried = self._was_interrupted or self._is_failing
        self._is_closing.set()
        self._has_news.set()
        self._thread.join(_SECONDS_TO_FINISH_AFTER_TROUBLE if is_hurried else SECONDS_TO_FINISH)
        if not self._is_finished:
            self._warn("It has not taken everything in time.")
            self._client.kill()
            self._thread.join()
        self._client.close()

    def _work(self) -> None:
        while True:
            is_last = self._is_closing.is_set()
            self._has_news.clear()
            try:
                self._send()
                if is_last:
                    self._client.call("finish", self._was_interrupted)
                    self._is_finished = True
                self._is_failing = False
            except Exception as error:
                self._is_failing = True
                self._warn(last_line(error))
            if is_last:
                return
            if self._is_failing:
                if not self._is_closing.wait(_SECONDS_BETWEEN_TRIES) and not self._client.is_alive:
                    self._client.close()
                    self._client = self._start_client()
            elif not self._is_closing.is_set():
                self._has_news.wait()

    def _send(self) -> None:
        """Metrics go first, and wait if they fail. A file is dropped if the server takes metrics
        but not that, since it would hold up all others.
        """
        self._client.call("connect")
        while self._rows or self._files:
            rows = [self._rows.popleft() for _ in range(min(_ROWS_PER_CALL, len(self._rows)))]
            try:
                if rows:
                    self._client.call("add_rows", rows)
                else:
                    self._upload("add_file", self._files[0])
                    self._files.popleft()
            except Exception:
                self._rows.extendleft(reversed(rows))
                raise
        self._upload("add_value_maps")

    def _upload(self, method: str, *arguments: Any) -> None:
        try:
            self._client.call(method, *arguments)
        except Exception as error:
            self._client.call("put_config")  # It raises if the whole server is down.
            self._warn(last_line(error))

    def _warn(self, cause: str) -> None:
        message = f"--loggers={self._name} is behind or failing. The run's folder stays complete."
        self._warnings.warn("behind", f"{message} {cause[:300]}")


def _test_metrics(line: dict[str, Any]) -> dict[str, float]:
    metrics = {f"test_{name}": value for name, value in line.items() if isinstance(value, float)}
    leads = {f"test_lead_over_{k}": v["difference"] for k, v in line.get("baselines", {}).items()}
    return metrics | leads


@contextlib.contextmanager
def reopened_trackers(
    config: dict[str, Any], folder: RunFolder
) -> Iterator[Callable[[Path], None]]:
    """For a command after training: yields a function that gives a file to the run's trackers."""
    trackers: list[Tracker] = []

    def log_file(path: Path) -> None:
        for each in trackers if path.exists() else ():
            each.log_file(path)

    with contextlib.ExitStack() as cleanup:
        for name in (each for each in TRACKERS if each in config["loggers"]):
            try:
                trackers.append(Tracker(TRACKERS[name]))
            except UserError as error:
                log.warning(f"The results are not sent on. {error}")
                continue
            trackers[-1].start(config, folder.path, is_training=False)
            cleanup.callback(trackers[-1].close)
        yield log_file
