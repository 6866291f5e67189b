"""The child's side of a `ChildProcess`: it hosts one object and answers the parent's calls.

The object may define `close()`, which runs when the parent disconnects, and `stop()`, which asks a
long call to end. Its class may set `seconds_to_close`.
"""

import contextlib
import faulthandler
import functools
import io
import os
import pickle
import select
import signal
import struct
import sys
import threading
import time
from typing import Any, NamedTuple

from tfrl.system import imports
from tfrl.system.processes.hosting import Host
from tfrl.system.working_folder import start_in

SECONDS_TO_CLOSE = 3
DISMISSAL = None
"""The parent's last request, if it will itself kill whatever the child leaves behind."""
IS_POSIX = os.name == "posix"
_LENGTH = struct.Struct("Q")

_parent: list["Channel"] = []
"""In a child, the channel to its parent."""


class Question(NamedTuple):
    """A request from the child to its parent, in the middle of a call. The child awaits a reply."""

    arguments: tuple[Any, ...]


class Channel:
    """Pickled messages over two pipes. Nothing is buffered, so polling sees every message."""

    def __init__(self, reader: int, writer: int) -> None:
        self._reader, self._writer = io.FileIO(reader), os.fdopen(writer, "wb")
        self._sending = threading.Lock()

    def send(self, message: Any) -> None:
        data = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
        with self._sending:
            self._writer.writelines([_LENGTH.pack(len(data)), data])
            self._writer.flush()

    def has_message(self, seconds: float) -> bool:
        """Whether a message, or the pipe's end, arrives in time. Always True without `poll`."""
        if not IS_POSIX:
            return True
        poll = select.poll()
        poll.register(self._reader, select.POLLIN)
        return bool(poll.poll(seconds * 1000))

    def receive(self) -> Any:
        (size,) = _LENGTH.unpack(self._read(_LENGTH.size))
        return _Unpickler(io.BytesIO(self._read(size))).load()

    def close(self) -> None:
        for pipe in (self._writer, self._reader):
            with contextlib.suppress(OSError):
                pipe.close()

    def _read(self, size: int) -> bytes:
        parts = []
        while size:
            parts.append(self._reader.read(size))
            if not parts[-1]:
                raise EOFError
            size -= len(parts[-1])
        return b"".join(parts)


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
    try:
        _parent[0].send(Question(arguments))
    except BrokenPipeError:
        raise EOFError from None
    return _parent[0].receive()


def serve_standard_streams() -> None:
    """The entry point of a spawned child."""
    channel = Channel(os.dup(0), os.dup(1))
    # The hosted code, and programs that it starts, may print and read.
    os.dup2(2, 1)
    with open(os.devnull) as nothing:
        os.dup2(nothing.fileno(), 0)
    serve(channel)


def serve(channel: Channel) -> None:
    """Builds the hosted object and serves calls until the parent disconnects, then exits.

    If the parent dismisses it first, this returns, so that the interpreter ends in the usual way.
    """
    for inherited in _parent:  # A forked child must not hold the fork server's pipes open.
        inherited.close()
    _parent[:] = [channel]
    if IS_POSIX:
        faulthandler.register(signal.SIGUSR1, all_threads=False)
    hosts: list[Host] = []
    parent, request = os.getppid(), ()
    with contextlib.suppress(EOFError, BrokenPipeError):
        loaded_files, folder = channel.receive()
        imports.loaded_files.update(loaded_files)
        start_in(folder)
        build, arguments = channel.receive()
        seconds = getattr(build, "seconds_to_close", SECONDS_TO_CLOSE)
        watch = functools.partial(_exit_when_orphaned, parent, seconds, hosts)
        threading.Thread(target=watch, daemon=True).start()
        hosts.append(Host(lambda: build(*arguments), channel.send))
        if hasattr(hosts[0].hosted, "stop"):
            signal.signal(signal.SIGTERM, lambda *_: _stop(hosts))
        while (request := channel.receive()) is not DISMISSAL:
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
    """Exits after the parent dies, even if busy or hung code never sees the closed pipe."""
    while os.getppid() == parent:
        time.sleep(0.5)
    _stop(hosts)
    time.sleep(seconds)
    _exit_with_descendants()


def _exit_with_descendants() -> None:
    with contextlib.suppress(OSError):
        sys.stdout.flush()
    if IS_POSIX:
        os.killpg(0, signal.SIGKILL)  # The child leads a group of its own.
    os._exit(0)
