"""Shows a search's progress: a line for each run that ends, and the time that is left."""

import statistics
import sys
import time

from tqdm import tqdm

from tfrl.config.fields import format_value
from tfrl.runs.search_file import Run, Search, candidate_name
from tfrl.system.messages import log

_SECONDS_BETWEEN_LINES = 30
_RUNS_BEFORE_ESTIMATING = 0.5
"""Until then, the time is mostly that of starting and compiling."""


class Progress:
    """A bar on a terminal, and otherwise an occasional plain line."""

    def __init__(self, search: Search, slot_count: int) -> None:
        self._search, self._slot_count = search, slot_count
        self._last_line = time.monotonic()
        self._bar = tqdm(
            total=1.0,
            disable=not sys.stderr.isatty(),
            bar_format="{percentage:3.0f}% {bar} {desc}",
            dynamic_ncols=True,
            leave=False,
        )

    def show(self, ended: Run | None) -> None:
        share, status = self._status()
        self._bar.n = share
        self._bar.set_description_str(status)
        if ended:
            log.info(_describe(ended))
        is_due = ended or time.monotonic() - self._last_line >= _SECONDS_BETWEEN_LINES
        if self._bar.disable and is_due:
            self._last_line = time.monotonic()
            log.info(f"{share:4.0%} {status}")

    def close(self) -> None:
        self._bar.close()

    def _status(self) -> tuple[float, str]:
        search, options = self._search, self._search.options
        total = max(options["trial_count"], len(search.trials))
        ended = sum(each.state != "running" for each in search.trials)
        parts = [f"{ended} of {total} trials"]
        if search.has_all_trials:
            parts.append(f"reruns to go: {len(search.unfinished_reruns())}")
        elif ranked := search.ranked_trials():
            parts.append(f"best score {ranked[0].score:.4g}")
        done, left = runs_done_and_left(search)
        seconds = sum(each.seconds for each in (*search.trials, *search.reruns))
        wait = "?"
        if done >= _RUNS_BEFORE_ESTIMATING:
            wait = tqdm.format_interval(seconds / done * left / self._slot_count)
        return done / (done + left or 1), " | ".join([*parts, f"{wait} left"])


def runs_done_and_left(search: Search) -> tuple[float, float]:
    """In whole runs. Trials to come are expected to be pruned as early as those so far."""
    options, runs = search.options, [*search.trials, *search.reruns]

    def share(run: Run) -> float:
        has_test_to_come = run.is_rerun and run.state == "running"
        return min(run.step / search.untuned["max_timestep"], 0.9 if has_test_to_come else 1)

    usual = statistics.fmean([share(t) for t in search.trials if t.state != "running"] or [1])
    left = usual * max(options["trial_count"] - len(search.trials), 0)
    left += sum(1 - share(each) for each in search.trials if each.state == "running")
    if search.has_all_trials:
        left += sum(1 - share(each) for each in search.unfinished_reruns())
    else:
        left += (options["finalist_count"] + 1) * options["rerun_seed_count"]
    return sum(map(share, runs)), left


def _describe(run: Run) -> str:
    result = {
        "complete": f"{'test' if run.is_rerun else 'score'} {run.score or 0:.4g}",
        "pruned": f"pruned at step {run.step:,}",
    }.get(run.state, run.state)
    name = candidate_name(run.trial)
    if run.is_rerun:
        return f"Rerun of {name} on seed {run.seed}: {result}. {run.message}".rstrip(". ")
    settings = " ".join(f"--{k}={format_value(v)}" for k, v in run.settings.items())
    line = f"{name.capitalize()}: {result}, with {settings}"
    return f"{line}\n  {run.message}" if run.message else line
