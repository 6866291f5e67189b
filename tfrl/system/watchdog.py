"""Detects an environment that hangs in this process.

It samples the threads' stacks, so a step costs nothing for being watched. It counts its own
samples rather than the clock, so a suspended process does not look hung when it wakes.
"""

import contextlib
import faulthandler
import gc
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from types import CodeType, FrameType
from typing import Any, TypeVar

from tfrl.system.errors import EnvironmentHung

SECONDS_TO_START = 60.0
"""Added to the timeout while an environment is made, which may import large packages."""
SECONDS_WHEN_STOPPING = 3.0
TICK = 0.2
_SECONDS_OF_GRACE = 10.0

HangHandler = Callable[[EnvironmentHung], None]
Function = TypeVar("Function", bound=Callable[..., Any])

_extra_seconds: dict[CodeType, float] = {}
_thread_local = threading.local()
_WAKE_SIGNAL = signal.SIGURG
"""Interrupts a stuck main thread. It is ignored by default, so a late one does no harm."""


def watched(extra_seconds: float = 0.0) -> Callable[[Function], Function]:
    """Marks a function that runs an environment's code, so that the watchdog times its calls."""

    def mark(function: Function) -> Function:
        _extra_seconds[function.__code__] = extra_seconds
        return function

    return mark


def current_watchdog() -> "Watchdog | None":
    return getattr(_thread_local, "watchdog", None)


def hung(name: str, seconds: float, is_stopping: bool, place: str = "") -> EnvironmentHung:
    """The error for an environment that has not responded for this long."""
    advice = "" if is_stopping else " If it is only slow, raise --env_timeout."
    return EnvironmentHung(f"{place}{name} gave no answer for {seconds:.3g} s.{advice}")


def exit_if_gil_is_stuck(timeout: float) -> None:
    """For a process that will be replaced: ends it if native code keeps the GIL for that long.

    No Python thread could notice that, but faulthandler's timer needs no GIL.
    """

    def keep_alive() -> None:
        while True:
            faulthandler.dump_traceback_later(timeout + _SECONDS_OF_GRACE, exit=True, file=2)
            time.sleep(1)

    threading.Thread(target=keep_alive, name="pulse", daemon=True).start()


class Watchdog(contextlib.ExitStack):
    """Times the `watched` calls of the thread that enters it, and of threads in `watching_thread`.

    On the main thread, `EnvironmentHung` is raised where it is stuck. Other threads are abandoned.
    """

    def __init__(
        self,
        timeout: float,
        interrupt: threading.Event,
        failed: threading.Event,
        on_unrecoverable_hang: HangHandler,
    ) -> None:
        """The handler runs on the watchdog's thread, if the hung one cannot be interrupted."""
        super().__init__()
        self.on_unrecoverable_hang = on_unrecoverable_hang
        self._timeout, self._interrupt, self._failed = timeout, interrupt, failed
        self._threads: dict[int, HangHandler] = {}
        self._stuck: tuple[FrameType, EnvironmentHung] | None = None
        self._signalled_thread: int | None = None
        self._closed = threading.Event()

    def __enter__(self) -> "Watchdog":
        is_main = threading.current_thread() is threading.main_thread()
        # A handler that native code has set reads as None, and could not be put back.
        if is_main and signal.getsignal(_WAKE_SIGNAL) is not None:
            before = signal.signal(_WAKE_SIGNAL, self._raise_if_stuck)
            self.callback(signal.signal, _WAKE_SIGNAL, before)
            self._signalled_thread = threading.get_ident()
        self.enter_context(self.watching_thread(lambda error: self.on_unrecoverable_hang(error)))
        thread = threading.Thread(target=self._watch, name="watchdog", daemon=True)
        thread.start()
        self.callback(thread.join)
        self.callback(self._closed.set)
        return self

    @contextlib.contextmanager
    def watching_thread(self, on_hang: HangHandler) -> Iterator[None]:
        """Watches the calling thread, and calls `on_hang` if it has to be abandoned."""
        before = current_watchdog()
        _thread_local.watchdog = self
        self._threads[threading.get_ident()] = on_hang
        try:
            yield
        finally:
            del self._threads[threading.get_ident()]
            _thread_local.watchdog = before

    def _watch(self) -> None:
        waits: dict[FrameType, float] = {}
        signalled: dict[FrameType, tuple[float, EnvironmentHung]] = {}
        while not self._closed.wait(TICK):
            # In Python 3.11, a collection here may let a thread free the frame that is being read.
            with paused_garbage_collection():
                tops = sys._current_frames()
                calls = {thread: _watched_call(tops.get(thread)) for thread in list(self._threads)}
            before, waits = waits, {}
            for thread, on_hang in list(self._threads.items()):
                if not (call := calls.get(thread)):
                    continue
                waited = waits[call] = before.get(call, 0.0) + TICK
                if call in signalled:
                    since, error = signalled[call]
                    if waited > since + SECONDS_WHEN_STOPPING:
                        waits[call] = -float("inf")
                        on_hang(error)
                elif waited > self._limit(call):
                    error = self._hung_error(tops[thread], call, waited - TICK)
                    if thread == self._signalled_thread:
                        self._stuck = call, error
                        signalled = {call: (waited, error)}
                        signal.pthread_kill(thread, _WAKE_SIGNAL)
                    else:
                        waits[call] = -float("inf")
                        on_hang(error)
            del tops, calls  # Frames hold their variables.

    def _limit(self, call: FrameType) -> float:
        limit = self._timeout + _extra_seconds[call.f_code]
        is_stopping = self._failed.is_set() or self._interrupt.is_set()
        return min(limit, SECONDS_WHEN_STOPPING) if is_stopping else limit

    def _hung_error(self, top: FrameType, call: FrameType, waited: float) -> EnvironmentHung:
        depth = len(traceback.extract_stack(top)) - len(traceback.extract_stack(call)) + 1
        place = "Stuck at (most recent call last):\n" + "".join(traceback.format_stack(top, depth))
        name = getattr(call.f_locals.get("self"), "name", "The environment")
        return hung(name, waited, self._interrupt.is_set(), place)

    def _raise_if_stuck(self, _: int, top: FrameType | None) -> None:
        if self._stuck and _watched_call(top) is self._stuck[0]:
            raise self._stuck[1]


@contextlib.contextmanager
def paused_garbage_collection() -> Iterator[None]:
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _watched_call(frame: FrameType | None) -> FrameType | None:
    while frame and frame.f_code not in _extra_seconds:
        frame = frame.f_back
    return frame
