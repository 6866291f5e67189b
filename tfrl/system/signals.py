"""Turns Ctrl-C and SIGTERM into a request to stop at the next point where all can be saved."""

import contextlib
import os
import signal
import threading
from collections.abc import Callable, Iterator
from typing import Any

import psutil

INTERRUPTED = 130
_SIGNALS = (signal.SIGINT, signal.SIGTERM)


@contextlib.contextmanager
def command_interruption() -> Iterator[threading.Event]:
    """Yields an event that the first Ctrl-C or SIGTERM sets. A second one ends the process."""
    interrupt = threading.Event()

    def on_signal(*_: Any) -> None:
        if interrupt.is_set():
            exit_at_once(INTERRUPTED)
        interrupt.set()
        with contextlib.suppress(OSError):
            os.write(2, b"\nStopping. Interrupt again to exit at once, without saving.\n")

    with _handling(_SIGNALS, on_signal):
        yield interrupt


@contextlib.contextmanager
def deferred_signals(interrupt: threading.Event) -> Iterator[None]:
    """Defers a Python caller's first signal until the run is saved. A second acts at once.

    Handlers that the caller has set stay as they are.
    """
    is_main = threading.current_thread() is threading.main_thread()
    untouched = (signal.SIG_DFL, signal.default_int_handler)
    ours = {n: was for n in _SIGNALS if is_main and (was := signal.getsignal(n)) in untouched}
    held: list[int] = []

    def on_signal(number: int, _: Any) -> None:
        if held:
            held.clear()
            signal.signal(number, ours[signal.Signals(number)])
            signal.raise_signal(number)
        held.append(number)
        interrupt.set()

    try:
        with _handling(tuple(ours), on_signal):
            yield
    finally:
        if held:
            signal.raise_signal(held[0])


def exit_at_once(status: int) -> None:
    """Kills this process's descendants, including those that environments started, and exits."""
    for process in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            process.kill()
    os._exit(status)


@contextlib.contextmanager
def _handling(numbers: tuple[int, ...], handler: Callable[[int, Any], None]) -> Iterator[None]:
    before = {number: signal.signal(number, handler) for number in numbers}
    try:
        yield
    finally:
        for number, earlier in before.items():
            signal.signal(number, earlier)
