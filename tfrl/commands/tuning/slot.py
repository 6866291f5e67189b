"""Runs a search's runs one after another, each in a process forked with TensorFlow imported."""

import contextlib
import logging
import math
import shutil
import time
from pathlib import Path
from typing import Any, NamedTuple

from tfrl.commands.isolation import SECONDS_TO_SAVE, HostedRun, start_host, stop_run
from tfrl.commands.test import test_run
from tfrl.environment.supervisor import FAULTS
from tfrl.runs.folder import RunFolder
from tfrl.runs.search_file import State
from tfrl.system.errors import Interrupted, UserError, last_line
from tfrl.system.messages import log
from tfrl.system.processes.parent import ChildDied, ChildProcess
from tfrl.system.watchdog import TICK
from tfrl.training.monitor import Diverged


class Job(NamedTuple):
    """What a slot is to run."""

    flags: dict[str, Any]
    """For `tfrl train`."""
    test_flags: dict[str, Any] | None
    """For a `tfrl test` that follows, if one does."""
    may_resume: bool
    """If false, anything in its folder is from a start that left no result."""


class Outcome(NamedTuple):
    state: State
    message: str = ""
    test: dict[str, Any] | None = None
    was_killed: bool = False
    """Its process died, as when memory runs out, so it may get further on another try."""


class News(NamedTuple):
    """What has happened in a slot since it was last asked."""

    validations: list[tuple[int, float]]
    outcome: Outcome | None
    is_lost: bool = False
    """The slot's machine has died, and its job with it."""


class _HostedJob(HostedRun):
    """The child process's side of a job."""

    def run(self, job: Job) -> Outcome:
        log.setLevel(logging.WARNING)
        try:
            self._prepare(RunFolder(Path(job.flags["log_dir"])), job.may_resume)
            self.train(job.flags, None, has_listener=True)
            if job.test_flags is None:
                return Outcome("complete")
            flags = job.test_flags | {"log_dir": job.flags["log_dir"]}
            return Outcome("complete", test=test_run(flags, self.interrupt))
        except Diverged as error:
            return Outcome("diverged", str(error))

    def _prepare(self, folder: RunFolder, may_resume: bool) -> None:
        """Waits for the same run of a search that was just killed, which may still be saving."""
        deadline = time.monotonic() + SECONDS_TO_SAVE
        while time.monotonic() < deadline:
            with contextlib.suppress(UserError):
                folder.check_is_free()
                break
            if self.interrupt.wait(TICK):
                raise Interrupted
        folder.check_is_free()
        if not may_resume:
            shutil.rmtree(folder.path, ignore_errors=True)


class Slot:
    """Has one job at a time. No call waits for it."""

    def __init__(self) -> None:
        self._child: ChildProcess | None = None
        self._validations: list[tuple[int, float]] = []

    def start(self, job: Job) -> None:
        self._child = start_host(_HostedJob)
        self._child.on_question = self._note
        self._child.send("run", job)

    def poll(self) -> News:
        if not (child := self._child):
            return News([], None, is_lost=True)
        outcome = None
        if child.has_answered(TICK / 20):
            self._child = None
            try:
                outcome = child.receive("The run's process")
            except Interrupted:
                outcome = Outcome("running")
            except FAULTS as error:
                outcome = Outcome(
                    "failed", last_line(error), was_killed=isinstance(error, ChildDied)
                )
            finally:
                child.close()
        validations, self._validations = self._validations, []
        return News(validations, outcome)

    def stop(self) -> None:
        """Asks the job to save and end. A later `poll` gives its outcome."""
        if self._child:
            self._child.stop()

    def close(self) -> None:
        if self._child:
            stop_run(self._child)

    def _note(self, step: int, score: float, statistics: dict[str, float]) -> bool:
        if math.isfinite(score):
            self._validations.append((step, score))
        return False
