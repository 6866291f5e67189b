"""An object that lives in a child process and is called over a `multiprocessing` connection.

Unlike a `multiprocessing.Process`, the child never imports the parent's main script, so it stays
free of TensorFlow and needs no `__main__` guard from users.
"""

import contextlib
import math
import os
import signal
import socket
import subprocess
import sys
import textwrap
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

from tfrl.system import imports
from tfrl.system.errors import EnvironmentFailure
from tfrl.system.files import start_folder
from tfrl.system.messages import log
from tfrl.system.processes.child import DISMISSAL, SECONDS_TO_CLOSE, Channel, Question
from tfrl.system.processes.hosting import Answer


class ChildDied(EnvironmentFailure):
    """The child process exited without returning a result."""


class Process(Protocol):
    """The part of `subprocess.Popen` that a forked process offers too."""

    pid: int

    def poll(self) -> int | None: ...


Launcher = Callable[[int], Process]
"""Starts a child process that calls `serve` with this file descriptor."""


def spawn(
    descriptor: int,
    silent: bool = False,
    shared: tuple[int, ...] = (),
    variables: Mapping[str, str] | None = None,
) -> Process:
    """A `Launcher` that starts a fresh interpreter. shared: further descriptors to inherit."""
    script = f"from tfrl.system.processes.child import serve; serve({descriptor})"
    output = subprocess.DEVNULL if silent else 2  # What the hosted code prints goes to stderr.
    return subprocess.Popen(
        [sys.executable, "-P", "-c", script],
        stdin=subprocess.DEVNULL,
        stdout=output,
        stderr=output,
        env={
            **os.environ,
            **(variables or {}),
            "PYTHONPATH": os.pathsep.join(filter(None, sys.path)),
        },
        pass_fds=(descriptor, *shared),
        # Ctrl-C goes to the parent alone, which then closes its children in order. Linux shares
        # the cores out evenly among sessions, so `nice` works only within the parent's. But there,
        # a child that used the terminal could be stopped.
        start_new_session=not silent,
        process_group=0 if silent else None,
    )


class ChildProcess:
    """The parent's handle on an object that is hosted in a child process."""

    def __init__(
        self,
        build: Callable[..., Any],
        *arguments: Any,
        silent: bool = False,
        launcher: Launcher | None = None,
    ) -> None:
        """Hosts `build(*arguments)`. silent: its output and its log messages are dropped."""
        self.log_prefix = ""
        self.on_question: Callable[..., Any] = lambda *_: None
        """Replies to the child's `ask_parent`."""
        self._silent = silent
        self._is_gone = False
        self._answer: Answer | None = None
        ours, theirs = socket.socketpair()
        ours.setblocking(True)  # The caller's program may have set a default timeout.
        theirs.setblocking(True)
        self._channel = Channel(ours.detach())
        with theirs:
            self._process = (
                launcher(theirs.fileno()) if launcher else spawn(theirs.fileno(), silent)
            )
        self._channel.send((imports.loaded_files, start_folder()))
        self._channel.send((build, arguments))

    def send(self, method: str, *arguments: Any) -> None:
        """Starts a call without waiting. `receive` returns its result."""
        self._channel.send((method, arguments))

    def has_answered(self, seconds: float) -> bool:
        """Waits for a result or the child's death, handling its log messages and questions."""
        while self._answer is None and self._channel.has_message(seconds):
            self._take_message()
            seconds = 0
        if self._answer is None and seconds > 0 and not self.is_alive:
            self.kill()  # A process that it has forked holds its channel open.
        return self._answer is not None

    def receive(self, name: str = "A child process") -> Any:
        """Waits for the pending call, and returns its result or raises its error."""
        while self._answer is None:
            self._take_message()
        error, result = self._answer
        self._answer = None
        if isinstance(error, EOFError):
            self._wait(math.inf)
            raise ChildDied(f"{name} ended with status {self._process.poll()}.")
        if error is not None:
            raise error
        return result

    def call(self, method: str, *arguments: Any) -> Any:
        self.send(method, *arguments)
        return self.receive()

    def ask_back(self, request: Any) -> tuple[Any, ...]:
        """Within `on_question`: replies with a request, and returns the child's next question."""
        questions: list[tuple[Any, ...]] = []
        self._channel.send(request)
        while self._answer is None and not questions:
            self._take_message(questions.append)
        if not questions:
            raise ChildDied("The run's process has ended.")
        return questions[0]

    def stop(self) -> None:
        """Calls the hosted object's `stop()`, even in the middle of another call."""
        self._signal(signal.SIGTERM)

    def kill(self, shows_stack: bool = False) -> None:
        """Kills the child and any processes that it has started, such as a simulator."""
        if not self._is_gone:
            if shows_stack:
                self._signal(signal.SIGUSR1)
                time.sleep(0.2)
            with contextlib.suppress(OSError):
                os.killpg(self._process.pid, signal.SIGKILL)

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def dismiss(self) -> None:
        """Lets a spawned child exit in the usual way, which flushes files and runs `atexit`."""
        self._channel.send(DISMISSAL)
        self._channel.close()

    def close(self, seconds: float = SECONDS_TO_CLOSE) -> None:
        self._channel.close()
        self._wait(seconds)
        self.kill()
        self._wait(math.inf)
        self._is_gone = True  # Its process id may now be reused.

    def _take_message(self, keep_question: Callable[[Any], None] | None = None) -> None:
        try:
            message = self._channel.recv()
        except EOFError:
            message = Answer(EOFError())
        if isinstance(message, Answer):
            self._answer = message
        elif isinstance(message, Question) and keep_question:
            keep_question(message.arguments)
        elif isinstance(message, Question):
            self._channel.send(self.on_question(*message.arguments))
        elif not self._silent:
            log.log(message.level, textwrap.indent(message.text, self.log_prefix))

    def _signal(self, number: int) -> None:
        if self.is_alive:
            with contextlib.suppress(OSError):
                os.kill(self._process.pid, number)

    def _wait(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while self.is_alive and time.monotonic() < deadline:
            time.sleep(0.005)


def close_together(children: Sequence[ChildProcess]) -> None:
    """Closes spawned children in parallel, under one deadline."""
    for child in children:
        child.dismiss()
    deadline = time.monotonic() + SECONDS_TO_CLOSE
    for child in children:
        child.close(max(0, deadline - time.monotonic()))
