"""An object that lives in a freshly spawned interpreter and is called over pipes.

Unlike `multiprocessing`, the child never imports the parent's main script, so it stays free of
TensorFlow and needs no `__main__` guard from users.
"""

import contextlib
import faulthandler
import os
import pickle
import select
import signal
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Callable, Sequence
from typing import Any

import psutil

from tfrl import imports
from tfrl.errors import EnvironmentFailure, UserError, one_line

_SECONDS_TO_CLOSE = 3
_IS_POSIX = os.name == "posix"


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
        self._is_gone = False
        self._write(imports.loaded_files)
        self._write((build, arguments))

    def send(self, method: str, *arguments: Any) -> None:
        self._write((method, arguments))

    def has_answered(self, seconds: float) -> bool:
        """Or has died. Where pipes cannot be polled, it says yes and `receive` waits."""
        assert self._process.stdout is not None
        if not _IS_POSIX:
            return True
        poll = select.poll()
        poll.register(self._process.stdout, select.POLLIN)
        return bool(poll.poll(seconds * 1000))

    def receive(self, name: str = "A child process") -> Any:
        assert self._process.stdout is not None
        try:
            error, result = pickle.load(self._process.stdout)
        except (EOFError, pickle.UnpicklingError, ValueError):
            raise ChildDied(f"{name} ended with status {self._process.wait()}.") from None
        if error is not None:
            raise error
        return result

    def call(self, method: str, *arguments: Any) -> Any:
        self.send(method, *arguments)
        return self.receive()

    def kill(self, shows_stack: bool = False) -> None:
        """With any processes that it has started itself, such as a simulator."""
        if self._is_gone:
            return
        if not _IS_POSIX:
            self._process.kill()
            return
        with contextlib.suppress(OSError):
            if shows_stack:
                self._process.send_signal(signal.SIGUSR1)
                time.sleep(0.2)
            os.killpg(self._process.pid, signal.SIGKILL)

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def hang_up(self) -> None:
        for pipe in (self._process.stdin, self._process.stdout):
            assert pipe is not None
            with contextlib.suppress(OSError):
                pipe.close()

    def close(self, seconds: float = _SECONDS_TO_CLOSE) -> None:
        self.hang_up()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(seconds)
        self.kill()
        self._process.wait()
        self._is_gone = True  # Its number may now be another's.

    def _write(self, message: Any) -> None:
        assert self._process.stdin is not None
        # A dead child is reported by `receive`, which can still read its last words.
        with contextlib.suppress(BrokenPipeError):
            pickle.dump(message, self._process.stdin, pickle.HIGHEST_PROTOCOL)
            self._process.stdin.flush()


def close_together(children: Sequence[ChildProcess]) -> None:
    for child in children:
        child.hang_up()
    deadline = time.monotonic() + _SECONDS_TO_CLOSE
    for child in children:
        child.close(max(0, deadline - time.monotonic()))


def kill_descendants() -> None:
    """Also those that environments have started."""
    for process in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            process.kill()


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if module in imports.loaded_files:
            imports.load_module(imports.loaded_files[module], "env_type")
        return super().find_class(module, name)


def serve() -> None:
    requests, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # The hosted code may print.
    if _IS_POSIX:
        faulthandler.register(signal.SIGUSR1, all_threads=False)
    parent, hosted = os.getppid(), None
    with contextlib.suppress(EOFError, BrokenPipeError):
        imports.loaded_files.update(pickle.load(requests))
        build, build_arguments = _Unpickler(requests).load()
        seconds = getattr(build, "seconds_to_close", _SECONDS_TO_CLOSE)
        threading.Thread(target=_exit_when_orphaned, args=(parent, seconds), daemon=True).start()
        failure, hosted = attempt(build, *build_arguments)
        while True:
            method, arguments = _Unpickler(requests).load()
            answer = (failure, None) if failure else attempt(getattr(hosted, method), *arguments)
            pickle.dump(answer, answers, pickle.HIGHEST_PROTOCOL)
            answers.flush()
    if hosted is not None:
        hosted.close()
    _exit_with_descendants()


def attempt(function: Callable[..., Any], *arguments: Any) -> tuple[Exception | None, Any]:
    try:
        return None, function(*arguments)
    except UserError as error:
        return UserError(str(error)), None
    except Exception as error:
        cause = f"\n{error} {one_line(error.__cause__)}" if error.__cause__ else ""
        return ChildFailed(
            "".join(traceback.format_exception(error.__cause__ or error)).rstrip() + cause
        ), None


def _exit_when_orphaned(parent: int, seconds: float) -> None:
    """Covers hosted code that hangs, and so never sees the closed pipe."""
    while os.getppid() == parent:
        time.sleep(1)
    time.sleep(seconds)
    _exit_with_descendants()


def _exit_with_descendants() -> None:
    if _IS_POSIX:
        os.killpg(0, signal.SIGKILL)  # The child leads a group of its own.
    os._exit(0)
