"""What a run's environments share: when to stop, how long to wait, and the restarts left."""

import itertools
import threading
from collections.abc import Callable
from contextlib import closing
from typing import Any, TypeVar

from tfrl import watchdog
from tfrl.config.schema import EnvironmentConfig
from tfrl.errors import EnvironmentFailure, Interrupted, UserError, last_line
from tfrl.notices import log
from tfrl.processes import ChildProcess

FAULTS = (EnvironmentFailure, UserError)
"""An environment that returns a wrong shape raises the second."""

Result = TypeVar("Result")


class Supervision:
    def __init__(self, config: EnvironmentConfig, interrupt: threading.Event | None = None) -> None:
        self.interrupt = interrupt or threading.Event()
        self.failed = threading.Event()
        self.isolates = config.env_restarts > 0
        """Environments live in child processes, the only place where any fault can be survived."""
        self.timeout = config.env_timeout or float("inf")
        self.restart_count = 0
        self._config = config
        self._lock = threading.Lock()

    @property
    def is_stopping(self) -> bool:
        return self.interrupt.is_set() or self.failed.is_set()

    def forgive(self, name: str, fault: Exception, outcome: str = "It is restarted") -> None:
        """Spends a restart, or raises the fault if none is left."""
        most = self._config.env_restarts
        with self._lock:
            if self.restart_count >= most or self.is_stopping:
                if most and not self.is_stopping:
                    log.warning(f"{name} failed, and all --env_restarts={most} are used up.")
                raise fault
            self.restart_count += 1
            log.warning(
                f"{name} failed. {outcome} ({self.restart_count} of --env_restarts={most}). "
                + last_line(fault.__cause__ or fault)
            )

    def answer_of(self, child: ChildProcess, name: str, is_starting: bool = False) -> Any:
        for ticks in itertools.count(1):
            if child.has_answered(watchdog.TICK):
                break
            if not child.is_alive:
                child.kill()  # A process that it has forked holds its pipe open.
            if self.is_stopping:
                raise Interrupted
            if ticks * watchdog.TICK > self.timeout + watchdog.SECONDS_TO_START * is_starting:
                child.kill(shows_stack=True)
                raise watchdog.hung(name, (ticks - 1) * watchdog.TICK, is_stopping=False)
        return child.receive(name)

    def run(self, function: Callable[..., Result], *arguments: Any) -> Result:
        """For a function that plays an environment of its own."""
        if not self.isolates:
            return function(*arguments)
        with closing(ChildProcess(_Errand)) as child:
            child.send("run", function, *arguments)
            return self.answer_of(child, "The environment", is_starting=True)


class _Errand:
    def run(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return function(*arguments)

    def close(self) -> None:
        """Nothing stays open."""
