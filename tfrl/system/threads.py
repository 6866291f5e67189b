"""Runs jobs side by side, so that one's failure stops them all.

The threads are daemons, unlike the standard pool's, so one that hangs can be left behind.
"""

import contextlib
import functools
import os
import queue
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, InvalidStateError
from typing import Any, TypeVar

import threadpoolctl

from tfrl.system.watchdog import current_watchdog

BLAS_VARIABLES = ("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "OMP_NUM_THREADS")

Job = Callable[[], None]
Result = TypeVar("Result")

_idle: list[queue.SimpleQueue[Job]] = []
"""The inboxes of threads that wait for work. TensorFlow sets up state for each new thread."""


def run_together(jobs: Sequence[Job], stop: threading.Event) -> None:
    """Runs jobs in parallel, the first on this thread. The first error sets `stop`, which jobs must
    watch, and is raised once all have ended.
    """
    errors: list[BaseException] = []

    def fail(error: BaseException) -> None:
        errors.append(error)
        stop.set()

    others = [start_job(job, fail) for job in jobs[1:]]
    try:
        jobs[0]()
    except BaseException as error:
        fail(error)
    for is_over in others:
        is_over.wait()
    if errors:
        raise errors[0]


def start_job(job: Job, fail: Callable[[BaseException], None]) -> threading.Event:
    """Runs a job on a pooled thread, and returns an event that is set when it ends or hangs."""
    is_over = threading.Event()
    watchdog = current_watchdog()
    try:
        inbox = _idle.pop()
    except IndexError:
        inbox = queue.SimpleQueue()
        threading.Thread(target=_serve, args=(inbox,), name="worker", daemon=True).start()

    def report_hang(error: BaseException) -> None:
        fail(error)
        is_over.set()

    def guarded() -> None:
        try:
            with watchdog.watching_thread(report_hang) if watchdog else contextlib.nullcontext():
                job()
        except BaseException as error:
            fail(error)
        _idle.append(inbox)
        is_over.set()

    inbox.put(guarded)
    return is_over


def start_future(function: Callable[[], Result]) -> Future[Result]:
    """As `start_job`, for a function whose result or error is wanted later."""
    future: Future[Result] = Future()

    def settle(method: Callable[[Any], None], outcome: object) -> None:
        with contextlib.suppress(InvalidStateError):  # It had been given up as hung.
            method(outcome)

    start_job(
        lambda: settle(future.set_result, function()),
        lambda error: settle(future.set_exception, error),
    )
    return future


def one_blas_thread() -> contextlib.AbstractContextManager[object]:
    """Keeps NumPy's products on the calling thread, unless the user has set a number of threads.

    A policy's are too small to divide: on a busy machine, each would wait for a second core.
    """
    is_chosen = any(name in os.environ for name in BLAS_VARIABLES)
    return (
        contextlib.nullcontext() if is_chosen else _thread_pools().limit(limits=1, user_api="blas")
    )


_thread_pools = functools.cache(threadpoolctl.ThreadpoolController)


def _serve(inbox: queue.SimpleQueue[Job]) -> None:
    while True:
        inbox.get()()
