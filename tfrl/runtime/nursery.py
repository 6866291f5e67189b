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

from tfrl.errors import EnvironmentFailure, Interrupted, UserError
from tfrl.notices import log
from tfrl.runtime.startup import import_modules
from tfrl.runtime.training import train

_SECONDS_TO_SAVE = 60


class Said(NamedTuple):
    seed: int
    level: int
    text: str


class Ended(NamedTuple):
    seed: int
    error: Exception | None


class Nursery:
    """Lives in a `ChildProcess`."""

    def __init__(self) -> None:
        # Elsewhere, system libraries do not survive a fork, and each run pays for the import.
        self._context: Any = multiprocessing.get_context(
            "fork" if sys.platform == "linux" else "spawn"
        )
        if sys.platform == "linux":
            import_modules()
        self._running: dict[Any, tuple[int, Any]] = {}
        """Seed and process, by the pipe that it speaks through."""

    def start(self, flags: dict[str, Any]) -> None:
        listening, speaking = self._context.Pipe(duplex=False)
        process = self._context.Process(target=_train, args=(flags, speaking, os.getpid()))
        process.start()
        speaking.close()
        self._running[listening] = flags["seed"], process

    def listen(self, seconds: float) -> list[Said | Ended]:
        heard = []
        pipe: Any
        for pipe in wait(list(self._running), seconds):
            seed, process = self._running[pipe]
            try:
                heard.append(pipe.recv())
            except (EOFError, OSError):
                process.join()
                died = EnvironmentFailure(f"Its process ended with status {process.exitcode}.")
                heard.append(Ended(seed, died))
            if isinstance(heard[-1], Ended):
                process.join()
                del self._running[pipe]
                pipe.close()
        return heard

    def stop(self) -> None:
        for _, process in self._running.values():
            process.terminate()

    def close(self) -> None:
        self.stop()


class _Forwarder(logging.Handler):
    def __init__(self, seed: int, pipe: Connection) -> None:
        super().__init__()
        self._seed, self._pipe = seed, pipe

    def emit(self, record: logging.LogRecord) -> None:
        with contextlib.suppress(OSError):
            self._pipe.send(Said(self._seed, record.levelno, record.getMessage()))


def _train(flags: dict[str, Any], pipe: Connection, nursery: int) -> None:
    interrupt = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: interrupt.set())
    threading.Thread(target=_stop_when_orphaned, args=(nursery, interrupt), daemon=True).start()
    log.addHandler(_Forwarder(flags["seed"], pipe))
    log.setLevel(logging.INFO)
    log.propagate = False
    failure: Exception | None = None
    try:
        train(flags, interrupt)
    except (UserError, Interrupted) as error:
        failure = error
    except Exception:
        failure = EnvironmentFailure(traceback.format_exc().rstrip())
    with contextlib.suppress(OSError):
        pipe.send(Ended(flags["seed"], failure))
    os._exit(0)  # An environment's own threads must not hold up the other runs.


def _stop_when_orphaned(nursery: int, interrupt: threading.Event) -> None:
    while os.getppid() == nursery:
        time.sleep(0.5)
    interrupt.set()
    time.sleep(_SECONDS_TO_SAVE)
    os._exit(1)
