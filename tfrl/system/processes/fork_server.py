"""Starts child processes that have TensorFlow already imported, which saves seconds for each.

A fork is safe only before TensorFlow starts its threads. So the server is a fresh interpreter,
which imports the modules and never runs them.

The standard library's fork server runs the user's main script again in every child, so scripts
would need a `__main__` guard. `benchmarks/system/processes.py` shows that, and what forking saves.
"""

import functools
import os
import socket
import sys
import threading

from tfrl.system.processes.child import serve
from tfrl.system.processes.parent import ChildDied, ChildProcess, Process, spawn
from tfrl.system.tensorflow_setup import import_modules, take_over_process


class ForkServer:
    """Forks children from a server process. Its `launch` is a thread-safe `Launcher`."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._server: ChildProcess | None = None

    def launch(self, descriptor: int) -> Process:
        if sys.platform == "darwin":  # Its system libraries do not survive a fork.
            return spawn(descriptor)
        with self._lock:
            if self._server is None or not self._server.is_alive:
                self._server = self._start()
            socket.send_fds(self._socket, [b"."], [descriptor])
            return _Forked(self._server.call("fork"), self._server, self._lock)

    def close(self) -> None:
        if self._server:
            self._server.close()
            self._socket.close()

    def _start(self) -> ChildProcess:
        self.close()
        self._socket, theirs = socket.socketpair()
        with theirs:
            launcher = functools.partial(spawn, shared=(theirs.fileno(),))
            return ChildProcess(_Forker, theirs.fileno(), launcher=launcher)


class _Forker:
    """The object hosted in the server process: it forks children and reports their exit status."""

    def __init__(self, descriptor: int) -> None:
        self._socket = socket.socket(fileno=descriptor)
        take_over_process()
        import_modules()

    def fork(self) -> int:
        (descriptor,) = socket.recv_fds(self._socket, 1, 1)[1]
        if pid := os.fork():
            os.close(descriptor)
            return pid
        try:
            os.setsid()
            self._socket.close()
            serve(descriptor)
        finally:
            os._exit(1)

    def status(self, pid: int) -> int | None:
        ended, status = os.waitpid(pid, os.WNOHANG)
        return os.waitstatus_to_exitcode(status) if ended else None


class _Forked:
    """A forked `Process`. Only the server, its parent, can read its exit status."""

    def __init__(self, pid: int, server: ChildProcess, lock: threading.Lock) -> None:
        self.pid, self._server, self._lock = pid, server, lock
        self._status: int | None = None

    def poll(self) -> int | None:
        with self._lock:
            if self._status is None:
                try:
                    self._status = self._server.call("status", self.pid)
                except ChildDied:  # Its children end with it.
                    self._status = -1
            return self._status
