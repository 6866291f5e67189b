"""The child's side of a `ChildProcess`: it hosts one object and answers the parent's calls.

The object may define `close()`, which runs when the parent disconnects, and `stop()`, which asks a
long call to end. Its class may set `seconds_to_close`.
"""

import contextlib
import faulthandler
import io
import os
import pickle
import select
import signal
import sys
import threading
import time
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

from tfrl.system import imports
from tfrl.system.files import start_in
from tfrl.system.processes.hosting import Host

SECONDS_TO_CLOSE = 3
DISMISSAL = None
"""The parent's last request, if it will itself kill whatever the child leaves behind."""

_parent: list["Channel"] = []
"""In a child, the channel to its parent."""


class Question(NamedTuple):
    """A request from the child to its parent, in the middle of a call. The child awaits a reply."""

    arguments: tuple[Any, ...]


class Channel(Connection):
    """A connection on which any thread may send, and that finds the classes of users' files."""

    def __init__(self, descriptor: int) -> None:
        super().__init__(descriptor)
        os.set_inheritable(descriptor, False)
        self._sending = threading.Lock()

    def send(self, message: Any) -> None:
        """Drops the message if either side has disconnected, which `recv` then reports."""
        data = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
        with self._sending, contextlib.suppress(ConnectionError):
            if not self.closed:
                self.send_bytes(data)

    def has_message(self, seconds: float) -> bool:
        """As `poll`, which sets up a selector each time and so adds a fifth to a short call.

        `benchmarks/system/processes.py` times such calls.
        """
        poll = select.poll()
        poll.register(self, select.POLLIN)
        return bool(poll.poll(seconds * 1000))

    def recv(self) -> Any:
        """Raises `EOFError` if either side has disconnected, even in the middle of a message."""
        try:
            data = self.recv_bytes()
        except TimeoutError:  # From an alarm that the caller's program has set.
            raise
        except OSError:
            raise EOFError from None
        return _Unpickler(io.BytesIO(data)).load()


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if module in imports.loaded_files and module not in sys.modules:
            imports.load_module(imports.loaded_files[module], "env_type")
        return super().find_class(module, name)


def is_child() -> bool:
    return bool(_parent)


def ask_parent(*arguments: Any) -> Any:
    """Sends a question from within a hosted call, and returns the reply. Raises `EOFError` if the
    parent has disconnected.
    """
    _parent[0].send(Question(arguments))
    return _parent[0].recv()


def serve(descriptor: int) -> None:
    """Builds the hosted object and serves calls until the parent disconnects, then exits.

    If the parent dismisses it first, this returns, so that the interpreter ends in the usual way.
    """
    for inherited in _parent:  # A forked child must not hold the fork server's channel open.
        inherited.close()
    channel = Channel(descriptor)
    _parent[:] = [channel]
    faulthandler.register(signal.SIGUSR1, all_threads=False)
    hosts: list[Host] = []
    parent = os.getppid()
    request: Any = ()
    with contextlib.suppress(EOFError):
        loaded_files, folder = channel.recv()
        imports.loaded_files.update(loaded_files)
        start_in(folder)
        build, arguments = channel.recv()
        seconds = getattr(build, "seconds_to_close", SECONDS_TO_CLOSE)
        watch = threading.Thread(
            target=_exit_when_orphaned, args=(parent, seconds, hosts), daemon=True
        )
        watch.start()
        hosts.append(Host(lambda: build(*arguments), channel.send))
        if hasattr(hosts[0].hosted, "stop"):
            signal.signal(signal.SIGTERM, lambda *_: _stop(hosts))
        while (request := channel.recv()) is not DISMISSAL:
            method, call_arguments = request
            channel.send(hosts[0].call(method, *call_arguments))
    if hosts:
        hosts[0].close()
    hosts.clear()  # Files that it left open are flushed as it is freed.
    if request is not DISMISSAL:
        _exit_with_descendants()


def _stop(hosts: list[Host]) -> None:
    for host in hosts:
        if hasattr(host.hosted, "stop"):
            host.hosted.stop()


def _exit_when_orphaned(parent: int, seconds: float, hosts: list[Host]) -> None:
    """Exits after the parent dies, even if busy or hung code never sees the closed channel."""
    while os.getppid() == parent:
        time.sleep(0.5)
    _stop(hosts)
    time.sleep(seconds)
    _exit_with_descendants()


def _exit_with_descendants() -> None:
    with contextlib.suppress(OSError):
        sys.stdout.flush()
    os.killpg(0, signal.SIGKILL)  # The child leads a group of its own.
