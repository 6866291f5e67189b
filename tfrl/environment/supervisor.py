"""Supervises a run's environments: stop requests, timeouts and the budget of restarts."""

import functools
import itertools
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from typing import Any, TypeVar

from tfrl.config.environment import EnvironmentConfig
from tfrl.system import watchdog
from tfrl.system.errors import (
    EnvironmentFailure,
    EnvironmentHung,
    Interrupted,
    UserError,
    last_line,
)
from tfrl.system.messages import log
from tfrl.system.processes.parent import ChildProcess
from tfrl.system.signals import exit_at_once
from tfrl.system.tensorflow_setup import owns_process
from tfrl.system.threads import one_blas_thread

FAULTS = (EnvironmentFailure, UserError)
"""The errors that a restart can survive. A wrongly shaped observation raises `UserError`."""

Result = TypeVar("Result")


class Supervisor:
    """Applies --env_timeout and --env_restarts. All of a run's threads share one."""

    def __init__(self, config: EnvironmentConfig, interrupt: threading.Event | None = None) -> None:
        self.interrupt = interrupt or threading.Event()
        self.failed = threading.Event()
        self.isolates = config.env_restarts > 0
        """Whether environments run in child processes, where any fault can be survived."""
        self.timeout = config.env_timeout or float("inf")
        self.restart_count = 0
        self._config = config
        self._lock = threading.Lock()

    @property
    def is_stopping(self) -> bool:
        return self.interrupt.is_set() or self.failed.is_set()

    @contextmanager
    def watch(self) -> Iterator[watchdog.Watchdog]:
        """Watches the environments that run in this process. They get the single BLAS thread that
        they would have in a worker process.
        """
        watching = watchdog.Watchdog(self.timeout, self.interrupt, self.failed, report_hang)
        with one_blas_thread(), watching:
            yield watching

    def count_restart(self, name: str, fault: Exception, remedy: str = "It is restarted") -> None:
        """Counts a restart against --env_restarts, or raises the fault if none is left."""
        most = self._config.env_restarts
        with self._lock:
            if self.restart_count >= most or self.is_stopping:
                if most and not self.is_stopping:
                    log.warning(f"{name} failed, and all --env_restarts={most} are used up.")
                raise fault
            self.restart_count += 1
            log.warning(
                f"{name} failed. {remedy} ({self.restart_count} of --env_restarts={most}). "
                + last_line(fault.__cause__ or fault)
            )

    def wait_for_result(self, child: ChildProcess, name: str, is_starting: bool = False) -> Any:
        """Waits for a child's result, and kills the child if it exceeds the timeout."""
        for ticks in itertools.count(1):
            if child.has_answered(watchdog.TICK):
                break
            if self.is_stopping:
                raise Interrupted
            if ticks * watchdog.TICK > self.timeout + watchdog.SECONDS_TO_START * is_starting:
                child.kill(shows_stack=True)
                raise watchdog.hung(name, (ticks - 1) * watchdog.TICK, is_stopping=False)
        return child.receive(name)

    def run(self, function: Callable[..., Result], *arguments: Any) -> Result:
        """Calls a function that opens its own environment: in a child process if `isolates`."""
        if not self.isolates:
            return function(*arguments)
        with closing(ChildProcess(functools.partial, function, *arguments)) as child:
            child.send("__call__")
            return self.wait_for_result(child, "The environment", is_starting=True)

    def attempt(self, function: Callable[..., Result], *arguments: Any) -> Result | None:
        """As `run`, for a probe that the run can do without. A fault gives None."""
        try:
            return self.run(function, *arguments)
        except FAULTS as fault:
            if isinstance(fault, EnvironmentHung) and not self.isolates:
                raise
            return None


def report_hang(error: EnvironmentHung) -> None:
    """Reports a hang when the stuck thread cannot, and exits if tfrl owns the process."""
    log.error(str(error))
    if owns_process():
        exit_at_once(1)
