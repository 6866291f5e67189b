"""Trains runs side by side, each in a fork of one interpreter that has imported TensorFlow.

A fork is safe only before TensorFlow starts its threads. So the interpreter is a fresh one, which
imports the modules and never runs them.
"""

import contextlib
import logging
import multiprocessing
import os
import signal
import sys
import threading
import time
import traceback
from multiprocessing.connection import Connection, wait
from typing import Any, NamedTuple

from tfrl.environment.given import GivenFactory
from tfrl.errors import EnvironmentFailure, Interrupted, UserError
from tfrl.notices import log
from tfrl.runtime.caller import COMMAND_LINE, Caller
from tfrl.runtime.startup import import_modules, take_over_process
from tfrl.runtime.training import train

SECONDS_TO_SAVE = 60


class Job(NamedTuple):
    key: int
    flags: dict[str, Any]
    factory: GivenFactory | None
    reports_validations: bool
    folder: str
    import_path: list[str]
    variables: dict[str, str]
    """These three as the caller has them now. The nursery may be older."""

    @classmethod
    def of(cls, key: int, flags: dict[str, Any], caller: Caller = COMMAND_LINE) -> "Job":
        listens = caller.listener is not None
        return cls(key, flags, caller.factory, listens, os.getcwd(), sys.path, dict(os.environ))


class Said(NamedTuple):
    key: int
    level: int
    text: str


class Validated(NamedTuple):
    """The run waits for an `answer`."""

    key: int
    validation: tuple[int, float, dict[str, float]]


class Ended(NamedTuple):
    key: int
    error: Exception | None


class Nursery:
    """Lives in a `ChildProcess`."""

    seconds_to_close = SECONDS_TO_SAVE

    def __init__(self) -> None:
        # Elsewhere, system libraries do not survive a fork, and each run pays for the import.
        self._context: Any = multiprocessing.get_context(
            "fork" if sys.platform == "linux" else "spawn"
        )
        if sys.platform == "linux":
            take_over_process()
            import_modules()
        self._running: dict[int, tuple[Connection, Any]] = {}

    def start(self, job: Job) -> None:
        ours, theirs = self._context.Pipe()
        process = self._context.Process(target=_train, args=(job, theirs, os.getpid()))
        process.start()
        theirs.close()
        self._running[job.key] = ours, process

    def listen(self, seconds: float) -> list[Said | Validated | Ended]:
        heard = []
        ready = wait([pipe for pipe, _ in self._running.values()], seconds)
        for key, (pipe, process) in list(self._running.items()):
            # A process that the run has forked may hold the pipe open after its death.
            if pipe not in ready and process.is_alive():
                continue
            message = None
            with contextlib.suppress(EOFError, OSError):
                message = pipe.recv() if pipe.poll() else None
            if message is None or isinstance(message, Ended):
                process.join()
                pipe.close()
                del self._running[key]
            died = EnvironmentFailure(f"The run's process ended with status {process.exitcode}.")
            heard.append(message or Ended(key, died))
        return heard

    def answer(self, key: int, should_stop: bool) -> None:
        with contextlib.suppress(OSError):  # `listen` reports a death.
            self._running[key][0].send(should_stop)

    def stop(self) -> None:
        for _, process in self._running.values():
            process.terminate()

    def close(self) -> None:
        self.stop()
        for _, process in self._running.values():
            process.join(SECONDS_TO_SAVE)


class _Line(logging.Handler):
    """A run's end of its pipe."""

    def __init__(self, key: int, pipe: Connection, interrupt: threading.Event) -> None:
        super().__init__()
        self._key, self._pipe, self._interrupt = key, pipe, interrupt
        self._sending = threading.Lock()

    def emit(self, record: logging.LogRecord) -> None:
        self.send(Said(self._key, record.levelno, record.getMessage()))

    def ask(self, *validation: Any) -> None:
        self.send(Validated(self._key, validation))
        while not self._pipe.poll(0.2):
            if self._interrupt.is_set():
                return
        if self._pipe.recv():
            self._interrupt.set()

    def send(self, message: Said | Validated | Ended) -> None:
        with self._sending, contextlib.suppress(OSError):
            self._pipe.send(message)


def _train(job: Job, pipe: Connection, nursery: int) -> None:
    take_over_process()
    interrupt = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: interrupt.set())
    threading.Thread(target=_stop_when_orphaned, args=(nursery, interrupt), daemon=True).start()
    os.chdir(job.folder)
    sys.path[:] = job.import_path
    os.environ.update({k: v for k, v in job.variables.items() if k != "TF_XLA_FLAGS"})
    line = _Line(job.key, pipe, interrupt)
    log.addHandler(line)
    log.setLevel(logging.INFO)
    log.propagate = False
    failure: Exception | None = None
    try:
        train(
            job.flags, interrupt, Caller(job.factory, line.ask if job.reports_validations else None)
        )
    except (UserError, Interrupted) as error:
        failure = error
    except Exception:
        failure = EnvironmentFailure(traceback.format_exc().rstrip())
    line.send(Ended(job.key, failure))
    sys.stdout.flush()
    os._exit(0)  # An environment's own threads must not hold up the other runs.


def _stop_when_orphaned(nursery: int, interrupt: threading.Event) -> None:
    while os.getppid() == nursery:
        time.sleep(0.5)
    interrupt.set()
    time.sleep(SECONDS_TO_SAVE)
    os._exit(1)
