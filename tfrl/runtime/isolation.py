"""A Python caller's run in a process of its own, whose memory all returns when it ends."""

import contextlib
import threading
from typing import Any

from tfrl.notices import log
from tfrl.processes import ChildProcess
from tfrl.runtime.caller import Caller
from tfrl.runtime.nursery import SECONDS_TO_SAVE, Ended, Job, Nursery, Said

_idle: list[ChildProcess] = []
"""Nurseries stay for the next run, which then skips TensorFlow's import. They end with us."""


def train_isolated(flags: dict[str, Any], stop: threading.Event, caller: Caller) -> None:
    """As `training.train`. The listener still runs here, while the run waits for it."""
    if caller.factory:
        caller.factory.check_can_travel()
    nursery = _take_nursery()
    try:
        nursery.call("start", Job.of(0, flags, caller))
        error = _attend(nursery, stop, caller)
    except BaseException:
        nursery.close(SECONDS_TO_SAVE)  # The run saves and stops.
        raise
    _idle.append(nursery)
    if error:
        raise error


def _take_nursery() -> ChildProcess:
    with contextlib.suppress(IndexError):
        while not (nursery := _idle.pop()).is_alive:
            nursery.close()
        return nursery
    return ChildProcess(Nursery)


def _attend(nursery: ChildProcess, stop: threading.Event, caller: Caller) -> Exception | None:
    failure = None
    while True:
        if stop.is_set():
            nursery.call("stop")
        for message in nursery.call("listen", 0.2):
            if isinstance(message, Ended):
                return failure or message.error
            if isinstance(message, Said):
                log.log(message.level, message.text)
                continue
            assert caller.listener
            try:
                caller.listener(*message.validation)
            except Exception as error:
                failure = error
            nursery.call("answer", message.key, stop.is_set() or failure is not None)
