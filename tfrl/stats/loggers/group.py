"""A run's loggers, called as one: the built-in ones, and those of `--loggers`."""

import inspect
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from tfrl.stats.loggers.base import Logger
from tfrl.stats.loggers.built_in import ConsoleLogger, JsonLinesLogger, TensorBoardLogger
from tfrl.stats.loggers.tracker import TRACKERS, Tracker
from tfrl.system.errors import UserError, describe_user_error
from tfrl.system.files import jsonable
from tfrl.system.imports import load_class
from tfrl.system.masking import masked
from tfrl.system.messages import WarnOnce

LOGGERS: dict[str, type[Logger]] = {
    "jsonl": JsonLinesLogger,
    "tensorboard": TensorBoardLogger,
    "console": ConsoleLogger,
}


class LoggerGroup(Logger):
    """Forwards each call to all loggers. After `start`, a user's logger that fails only warns."""

    def __init__(self, references: Sequence[str]) -> None:
        kinds = dict.fromkeys(
            load_class(each, "loggers", LOGGERS | TRACKERS) for each in references
        )
        self._users = [
            Tracker(kind) if kind in TRACKERS.values() else _make(kind)
            for kind in kinds
            if kind not in LOGGERS.values()
        ]
        self._built_in: list[Logger] = []
        self._started: list[Any] = []
        self._lock = threading.RLock()
        self._warnings = WarnOnce()

    def start(self, config: dict[str, Any], folder: Path, first_step: int = 0) -> None:
        config = masked(config)
        for logger in self._users:
            try:
                if hasattr(logger, "start"):
                    logger.start(jsonable(config), folder)
            except Exception as error:
                raise UserError(describe_user_error(type(logger), "start", error)) from error
            self._started.append(logger)
        for logger in (JsonLinesLogger(), TensorBoardLogger(first_step), ConsoleLogger(first_step)):
            logger.start(config, folder)
            self._built_in.append(logger)

    def log(self, global_step: int, metrics: dict[str, float]) -> None:
        self._call("log", lambda: (global_step, {k: float(v) for k, v in metrics.items()}))

    def log_file(self, path: Path) -> None:
        if path.exists():
            self._call("log_file", lambda: (path,))

    def close(self) -> None:
        with self._lock:
            self._call("close", tuple)
            self._built_in, self._started = [], []

    def _call(self, hook: str, arguments: Callable[[], tuple[Any, ...]]) -> None:
        """Calls a hook of every logger, each with new arguments that it may keep or change."""
        with self._lock:
            for logger in self._built_in:
                getattr(logger, hook)(*arguments())
            for logger in (each for each in self._started if hasattr(each, hook)):
                try:
                    getattr(logger, hook)(*arguments())
                except Exception as error:
                    message = f"{describe_user_error(type(logger), hook, error)} The run goes on."
                    self._warnings.warn(f"{id(logger)} {hook}", message)


def _make(kind: type) -> Any:
    """Builds a user's logger, and checks the signatures of its hooks."""
    if getattr(kind, "log", Logger.log) is Logger.log:
        raise UserError(f"--loggers: {kind.__name__} must define log(self, global_step, metrics).")
    try:
        logger = kind()
    except Exception as error:
        raise UserError(describe_user_error(kind, "__init__", error)) from error
    for hook in ("log", "start", "log_file", "close"):
        names = list(inspect.signature(getattr(Logger, hook)).parameters)
        try:
            if hasattr(logger, hook):
                inspect.signature(getattr(logger, hook)).bind(*names[1:])
        except TypeError:
            raise UserError(
                f"--loggers: {kind.__name__}.{hook} must be a method {hook}({', '.join(names)})."
            ) from None
    return logger
