"""Runs training in child processes: for parallel seeds, or to free memory after each run."""

import contextlib
import logging
import os
import sys
import threading
from typing import Any

from tfrl.commands.caller import COMMAND_LINE, Caller
from tfrl.commands.train import train
from tfrl.environment.python_factory import PythonFactory
from tfrl.system.child import ask_parent
from tfrl.system.errors import Interrupted
from tfrl.system.fork_server import ForkServer
from tfrl.system.messages import log
from tfrl.system.processes import ChildDied, ChildProcess
from tfrl.system.tensorflow_setup import take_over_process
from tfrl.system.watchdog import TICK

SECONDS_TO_SAVE = 60

_server = ForkServer()
"""Kept until this process ends, so that later runs skip TensorFlow's import."""


class HostedRun:
    """The child process's side of an isolated run."""

    seconds_to_close = SECONDS_TO_SAVE

    def __init__(self, folder: str, import_path: list[str], variables: dict[str, str]) -> None:
        """Adopts the caller's current folder, path and variables. The fork server's may be old."""
        take_over_process()
        os.chdir(folder)
        sys.path[:] = import_path
        os.environ.update({k: v for k, v in variables.items() if k != "TF_XLA_FLAGS"})
        log.setLevel(logging.INFO)
        self.interrupt = threading.Event()

    def train(
        self, flags: dict[str, Any], factory: PythonFactory | None, has_listener: bool
    ) -> None:
        train(flags, self.interrupt, Caller(factory, self._report if has_listener else None))

    def stop(self) -> None:
        self.interrupt.set()

    def _report(self, *validation: Any) -> None:
        with contextlib.suppress(EOFError):
            if not ask_parent(*validation):
                return
        self.stop()


def start_host(kind: type[HostedRun]) -> ChildProcess:
    return ChildProcess(kind, os.getcwd(), sys.path, dict(os.environ), launcher=_server.launch)


def start_run(flags: dict[str, Any], caller: Caller = COMMAND_LINE) -> ChildProcess:
    child = start_host(HostedRun)
    child.send("train", flags, caller.factory, caller.listener is not None)
    return child


def finish_run(child: ChildProcess, is_stopping: bool) -> None:
    """Closes a child that has answered, and raises what its run raised."""
    try:
        child.receive("The run's process")
    except ChildDied:
        if is_stopping:  # The signal came before the child could handle it.
            raise Interrupted from None
        raise
    finally:
        child.close()


def stop_run(child: ChildProcess) -> None:
    """Stops a child's run, gives it time to save, and ends its process."""
    child.stop()
    child.close(SECONDS_TO_SAVE)


def train_isolated(flags: dict[str, Any], stop: threading.Event, caller: Caller) -> None:
    """As `train`, in a child process. The listener runs in this one, while the child waits."""
    if caller.factory:
        caller.factory.check_picklable()
    failures: list[Exception] = []

    def should_stop(*validation: Any) -> bool:
        assert caller.listener
        try:
            caller.listener(*validation)
        except Exception as error:
            failures.append(error)
        return stop.is_set() or bool(failures)

    child = start_run(flags, caller)
    child.on_question = should_stop
    try:
        while not child.has_answered(TICK):
            if stop.is_set():
                child.stop()
    except BaseException:
        stop_run(child)
        raise
    try:
        finish_run(child, stop.is_set())
    finally:
        if failures:
            raise failures[0] from None
