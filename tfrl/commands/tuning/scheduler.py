"""Keeps the slots busy with a search's trials and then its reruns, and records what they give."""

import threading
import time
from collections.abc import Callable, Sequence

from tfrl.commands.tuning.plan import Plan
from tfrl.commands.tuning.slot import Job, News, Outcome, Slot
from tfrl.commands.tuning.study import Study
from tfrl.runs.search_file import Run
from tfrl.system.errors import Interrupted, UserError
from tfrl.system.messages import log
from tfrl.system.watchdog import TICK

_FAILURES_AT_THE_START = 5
"""If this many trials fail before any does anything else, the cause is not their settings."""
_TEST_FLAGS = ("episode_count", "greedy", "trust_code", "device")


class Scheduler:
    """Runs a search to its end, or to an interrupt."""

    def __init__(
        self, plan: Plan, slots: Sequence[Slot], on_change: Callable[[Run | None], None]
    ) -> None:
        """on_change: called when the record has changed, with the run that has ended, if any."""
        self._plan, self._search, self._on_change = plan, plan.search, on_change
        self._study = Study(plan.search, plan.config.save_interval)
        self._idle = list(slots)
        self._busy: dict[Slot, Run] = {}
        self._counted_until: dict[Slot, float] = {}
        """When the seconds of a slot's run were last counted."""
        self._killed_at: dict[str, int] = {}
        """By a run's folder, the step of its last checkpoint when it was last killed."""

    def run(self, interrupt: threading.Event) -> None:
        while not interrupt.is_set():
            while self._idle and (run := self._next_run()):
                self._start(self._idle.pop(), run)
            if not self._busy:
                return
            for slot in list(self._busy):
                self._take(slot, slot.poll())
            interrupt.wait(TICK / 10)
        raise Interrupted

    def _next_run(self) -> Run | None:
        """One that an earlier command left unfinished, else a new trial, else a rerun."""
        search, under_way = self._search, self._busy.values()
        unfinished = [each for each in search.trials if each.state == "running"]
        if waiting := [each for each in unfinished if each not in under_way]:
            return waiting[0]
        if (number := len(search.trials)) < search.options["trial_count"]:
            search.trials.append(Run(number, search.seed(number), self._study.suggest()))
            return search.trials[-1]
        rerun = next((each for each in search.unfinished_reruns() if each not in under_way), None)
        if rerun and rerun not in search.reruns:
            search.reruns.append(rerun)
        return rerun

    def _start(self, slot: Slot, run: Run) -> None:
        flags = self._plan.flags_of(run)
        test_flags = {name: flags[name] for name in _TEST_FLAGS if name in flags}
        test_flags |= {"show_episodes": flags["show_episodes"], "thread_count": 1}
        self._busy[slot] = run
        self._counted_until[slot] = time.monotonic()
        self._on_change(None)
        slot.start(Job(flags, test_flags if run.is_rerun else None, bool(run.validations)))

    def _take(self, slot: Slot, news: News) -> None:
        run, now = self._busy[slot], time.monotonic()
        run.seconds += now - self._counted_until[slot]
        self._counted_until[slot] = now
        if news.outcome or news.is_lost:
            del self._busy[slot]
            self._idle.append(slot)
        if run.state != "running":  # It was pruned, and has only been saving since.
            return
        for step, score in news.validations:
            # A run that starts again goes back to an earlier step.
            run.validations = [*(each for each in run.validations if each[0] < step), (step, score)]
        if news.outcome and news.outcome.was_killed and self._gets_another_try(run):
            self._on_change(None)
        elif news.outcome and news.outcome.state != "running":
            self._end(run, news.outcome)
        elif news.validations and self._is_weak(run):
            slot.stop()
            self._end(run, Outcome("pruned"))
        elif news.validations:
            self._on_change(None)

    def _gets_another_try(self, run: Run) -> bool:
        """Not if it has been killed before, and has got no further since."""
        before = self._killed_at.get(run.folder, -1)
        self._killed_at[run.folder] = run.step
        if has_advanced := run.step > before:
            log.info(f"The process of {run.folder} died. It goes on from its last checkpoint.")
        return has_advanced

    def _is_weak(self, run: Run) -> bool:
        return (
            self._search.options["pruning"] and not run.is_rerun and self._study.should_prune(run)
        )

    def _end(self, run: Run, outcome: Outcome) -> None:
        search = self._search
        run.state, run.message = outcome.state, outcome.message
        if outcome.state == "complete":
            run.score = self._test_score(outcome) if run.is_rerun else run.validation_score
            if run.score is None or run.validation_score is None:
                run.state, run.score = "failed", None
                run.message = f"Its episodes gave no --best_metric={search.metric}."
        if not run.is_rerun:
            search.importances = self._study.importances()
        self._on_change(run)
        ended = [each for each in search.trials if each.state != "running"]
        enough = min(_FAILURES_AT_THE_START, search.options["trial_count"])
        if len(ended) >= enough and all(each.state == "failed" for each in ended):
            search.trials.clear()  # So that the same command tries them again.
            self._on_change(None)
            raise UserError(f"The first {len(ended)} trials have all failed. {run.message}")

    def _test_score(self, outcome: Outcome) -> float | None:
        metric = self._search.metric
        value = (outcome.test or {}).get(metric.removeprefix("-"))
        return -value if value is not None and metric.startswith("-") else value
