"""An object that lives in a freshly spawned interpreter and is called over pipes.

Unlike `multiprocessing`, the child never imports the parent's main script, so it stays free of
TensorFlow and needs no `__main__` guard from users.
"""

import contextlib
import os
import pickle
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Callable
from typing import Any

from tfrl import imports
from tfrl.errors import EnvironmentFailure, UserError

_SECONDS_TO_CLOSE = 5


class ChildFailed(EnvironmentFailure):
    """The hosted object raised, and the message is its traceback."""


class ChildDied(EnvironmentFailure):
    """The process ended without an answer."""


class ChildProcess:
    def __init__(self, build: Callable[..., Any], *arguments: Any, silent: bool = False) -> None:
        """Hosts `build(*arguments)`, whose `close()` runs when the parent closes or dies."""
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-c", "from tfrl.processes import serve; serve()"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL if silent else None,
            env={**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
            # Ctrl-C goes to the parent alone, which then closes its children in order.
            start_new_session=True,
        )
        self._write(imports.loaded_files)
        self._write((build, arguments))

    def send(self, method: str, *arguments: Any) -> None:
        self._write((method, arguments))

    def receive(self) -> Any:
        assert self._process.stdout is not None
        try:
            error, result = pickle.load(self._process.stdout)
        except (EOFError, pickle.UnpicklingError, ValueError):
            raise ChildDied(f"A child process ended with status {self._process.wait()}.") from None
        if error is not None:
            raise error
        return result

    def call(self, method: str, *arguments: Any) -> Any:
        self.send(method, *arguments)
        return self.receive()

    def kill(self) -> None:
        self._process.kill()

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def close(self, seconds: float = _SECONDS_TO_CLOSE) -> None:
        for pipe in (self._process.stdin, self._process.stdout):
            assert pipe is not None
            with contextlib.suppress(OSError):
                pipe.close()
        try:
            self._process.wait(seconds)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()

    def _write(self, message: Any) -> None:
        assert self._process.stdin is not None
        # A dead child is reported by `receive`, which can still read its last words.
        with contextlib.suppress(BrokenPipeError):
            pickle.dump(message, self._process.stdin, pickle.HIGHEST_PROTOCOL)
            self._process.stdin.flush()


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if module in imports.loaded_files:
            imports.load_module(imports.loaded_files[module], "env_type")
        return super().find_class(module, name)


def serve() -> None:
    requests, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # The hosted code may print.
    threading.Thread(target=_exit_when_orphaned, args=(os.getppid(),), daemon=True).start()
    hosted = None
    with contextlib.suppress(EOFError, BrokenPipeError):
        imports.loaded_files.update(pickle.load(requests))
        build, build_arguments = _Unpickler(requests).load()
        failure, hosted = _attempt(build, *build_arguments)
        while True:
            method, arguments = _Unpickler(requests).load()
            answer = (failure, None) if failure else _attempt(getattr(hosted, method), *arguments)
            pickle.dump(answer, answers, pickle.HIGHEST_PROTOCOL)
            answers.flush()
    if hosted is not None:
        hosted.close()
    os._exit(0)


def _attempt(function: Callable[..., Any], *arguments: Any) -> tuple[Exception | None, Any]:
    try:
        return None, function(*arguments)
    except UserError as error:
        return UserError(str(error)), None
    except Exception:
        return ChildFailed(traceback.format_exc().rstrip()), None


def _exit_when_orphaned(parent: int) -> None:
    """Covers hosted code that hangs, and so never sees the closed pipe."""
    while os.getppid() == parent:
        time.sleep(1)
    time.sleep(_SECONDS_TO_CLOSE)
    os._exit(1)
