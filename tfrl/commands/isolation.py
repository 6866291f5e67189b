"""Runs training in child processes: for parallel seeds, or to free memory after each run."""

import contextlib
import logging
import os
import sys
import threading
from typing import Any

from tfrl.commands.train import train
from tfrl.environment.control import EnvironmentCall
from tfrl.environment.opening.sources import PythonFactory
from tfrl.environment.supervisor import FAULTS
from tfrl.system.errors import Interrupted
from tfrl.system.messages import log
from tfrl.system.processes.child import ask_parent
from tfrl.system.processes.fork_server import ForkServer
from tfrl.system.processes.parent import ChildDied, ChildProcess
from tfrl.system.tensorflow_setup import take_over_process
from tfrl.system.watchdog import TICK
from tfrl.training.caller import COMMAND_LINE, Caller, Control

SECONDS_TO_SAVE = 60
_UPDATE = "update"

_server = ForkServer()
"""Kept until this process ends, so that later runs skip TensorFlow's import."""


class HostedRun:
    """The child process's side of an isolated run."""

    seconds_to_close = SECONDS_TO_SAVE

    def __init__(self, import_path: list[str], variables: dict[str, str]) -> None:
        """Adopts the caller's import path and variables. The fork server's may be old."""
        take_over_process()
        sys.path[:] = import_path
        os.environ.update({k: v for k, v in variables.items() if k != "TF_XLA_FLAGS"})
        log.setLevel(logging.INFO)
        self.interrupt = threading.Event()

    def train(
        self,
        flags: dict[str, Any],
        factory: PythonFactory | None,
        has_listener: bool,
        has_hook: bool = False,
    ) -> None:
        listener = self._report if has_listener else None
        hook = self._hook if has_hook else None
        train(flags, self.interrupt, Caller(factory, listener, hook))

    def stop(self) -> None:
        self.interrupt.set()

    def _report(self, *validation: Any) -> None:
        with contextlib.suppress(EOFError):
            if not ask_parent(*validation):
                return
        self.stop()

    def _hook(self, step: int, metrics: dict[str, float], control: Control) -> dict[str, float]:
        """The hook runs in the parent, which sends its calls of the environments back here."""
        try:
            reply = ask_parent(_UPDATE, step, metrics)
            while isinstance(reply, EnvironmentCall):
                try:
                    outcome: tuple[Any, Any] = None, control(reply)
                except (*FAULTS, Interrupted) as error:
                    outcome = error, None
                reply = ask_parent(*outcome)
        except EOFError:
            reply = {}, True
        logged, should_stop = reply
        if should_stop:
            self.stop()
        return logged


def start_host(kind: type[HostedRun]) -> ChildProcess:
    return ChildProcess(kind, sys.path, dict(os.environ), launcher=_server.launch)


def start_run(flags: dict[str, Any], caller: Caller = COMMAND_LINE) -> ChildProcess:
    child = start_host(HostedRun)
    child.send("train", flags, caller.factory, caller.listener is not None, caller.hook is not None)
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
    """As `train`, in a child process. The listener and the hook run in this one, while it waits."""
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

    def control(call: EnvironmentCall) -> list[Any]:
        error, answers = child.ask_back(call)
        if error:
            raise error
        return answers

    def answer(*question: Any) -> Any:
        if caller.hook and question[0] == _UPDATE:
            return caller.hook(question[1], question[2], control), stop.is_set()
        return should_stop(*question)

    child = start_run(flags, caller)
    child.on_question = answer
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
