"""search.json: all that `tfrl tune` knows of a search. See docs/experiments/tuning.md."""

import dataclasses
import json
import os
import statistics
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple

from tfrl.runs.migrations import FORMAT_VERSION, check_format, migrated_search
from tfrl.system.errors import UserError
from tfrl.system.files import write_text
from tfrl.system.masking import masked, secrets_in

SEARCH_FILE, BEST_FILE = "search.json", "best.toml"
PRIVATE_FOLDER = ".private"
SEARCH_ENTRIES = (SEARCH_FILE, BEST_FILE, PRIVATE_FOLDER, "trials", "reruns")
_PRIVATE_FILE = f"{PRIVATE_FOLDER}/config.json"
"""search.json with its secrets, if it has any. Only its owner can read it."""
_MARK = b'"tfrl_search"'
_FIRST_RERUN_SEED = 100_000
"""Above the search's seed. No search has as many trials, so no trial has a rerun's seed."""

SearchSpace = dict[str, list[Any] | dict[str, Any]]
"""For each flag, a list of choices or a range: low, high and log."""
State = Literal["running", "complete", "pruned", "diverged", "failed"]


@dataclass
class Run:
    """One training run of a search: a trial, or a rerun of one on a fresh seed."""

    trial: int | None
    """The trial's number. None is a rerun of the untuned settings."""
    seed: int
    settings: dict[str, Any]
    """The values of the searched flags."""
    is_rerun: bool = False
    state: State = "running"
    validations: list[tuple[int, float]] = field(default_factory=list)
    """Each checkpoint's step and score."""
    score: float | None = None
    """A trial's validation score, or the result of a rerun's test."""
    seconds: float = 0.0
    message: str = ""
    """Why it diverged or failed."""

    @property
    def folder(self) -> str:
        """Its place in the search's folder."""
        if not self.is_rerun:
            return f"trials/trial_{self.trial}"
        return f"reruns/{candidate_name(self.trial).replace(' ', '_')}/seed_{self.seed}"

    @property
    def step(self) -> int:
        return self.validations[-1][0] if self.validations else 0

    @property
    def validation_score(self) -> float | None:
        """The mean over the second half of its steps, which is steadier than the last one."""
        late = [score for step, score in self.validations if 2 * step > self.step]
        return statistics.fmean(late) if late else None


class Candidate(NamedTuple):
    """Settings that are rerun: a finalist's, or the untuned ones."""

    trial: int | None
    settings: dict[str, Any]
    scores: list[float | None]
    """Its test on each fresh seed. None where the rerun has not ended, or has failed."""
    validation_scores: list[float | None]

    @property
    def name(self) -> str:
        return candidate_name(self.trial)

    @property
    def mean(self) -> float | None:
        return _mean_of_all(self.scores)

    @property
    def validation_mean(self) -> float | None:
        return _mean_of_all(self.validation_scores)


def _mean_of_all(scores: list[float | None]) -> float | None:
    known = [score for score in scores if score is not None]
    return statistics.fmean(known) if len(known) == len(scores) else None


def candidate_name(trial: int | None) -> str:
    return "untuned" if trial is None else f"trial {trial}"


@dataclass
class Search:
    """A search's settings and its runs so far."""

    untuned: dict[str, Any]
    """The flags of a run without tuning, with its preset spelled out. Trials change only some."""
    space: SearchSpace
    start: dict[str, Any]
    """The untuned values of the searched flags."""
    options: dict[str, Any]
    """The flags of the search itself, such as trial_count."""
    working_folder: str
    """Where its relative paths start."""
    trials: list[Run] = field(default_factory=list)
    reruns: list[Run] = field(default_factory=list)
    importances: dict[str, float] = field(default_factory=dict)
    fingerprint: str = ""
    """Of the environment that its scores belong to. Empty if that is not known."""
    chose_by_tests: bool = False
    """Whether the tests chose its winner, which holds until the search is taken further."""

    @property
    def metric(self) -> str:
        return self.untuned["best_metric"]

    def seed(self, offset: int) -> int:
        return (self.untuned["seed"] + offset) % 2**31

    @property
    def rerun_seeds(self) -> list[int]:
        return [self.seed(_FIRST_RERUN_SEED + i) for i in range(self.options["rerun_seed_count"])]

    @property
    def has_all_trials(self) -> bool:
        have_ended = all(each.state != "running" for each in self.trials)
        return have_ended and len(self.trials) >= self.options["trial_count"]

    @property
    def is_finished(self) -> bool:
        return self.has_all_trials and not self.unfinished_reruns()

    def ranked_trials(self) -> list[Run]:
        """The complete trials, best first. Of equal ones, that which learned sooner leads."""

        def rank(trial: Run) -> tuple[Any, float]:
            return trial.score, statistics.fmean(score for _, score in trial.validations)

        complete = [each for each in self.trials if each.state == "complete"]
        return sorted(complete, key=rank, reverse=True)

    def candidates(self) -> list[Candidate]:
        """The best distinct trials, then the untuned settings; none until all trials have ended."""
        if not self.has_all_trials:
            return []
        finalists: list[Run] = []
        for trial in self.ranked_trials():
            if trial.settings not in (self.start, *(each.settings for each in finalists)):
                finalists.append(trial)
        del finalists[self.options["finalist_count"] :]
        complete = {
            (each.trial, each.seed): each for each in self.reruns if each.state == "complete"
        }

        def candidate(trial: int | None, settings: dict[str, Any]) -> Candidate:
            runs = [complete.get((trial, seed)) for seed in self.rerun_seeds]
            tests = [each.score if each else None for each in runs]
            validations = [each.validation_score if each else None for each in runs]
            return Candidate(trial, settings, tests, validations)

        return [*(candidate(each.trial, each.settings) for each in finalists), candidate(None, {})]

    def unfinished_reruns(self) -> list[Run]:
        """Those that are running, and new records for those that have not begun."""
        known = {(each.trial, each.seed): each for each in self.reruns}
        wanted = [
            known.get((each.trial, seed)) or Run(each.trial, seed, each.settings, is_rerun=True)
            for each in self.candidates()
            for seed in self.rerun_seeds
        ]
        return [each for each in wanted if each.state == "running"]

    def winner(self) -> Candidate | None:
        """The candidate that validates best on the fresh seeds, once all reruns have ended.

        The tests have no say, so that their figures are not those of the luckiest.
        """

        def merit(each: Candidate) -> float:
            return (each.mean if self.chose_by_tests else each.validation_mean) or 0.0

        whole = [each for each in self.candidates() if each.mean is not None and self.is_finished]
        return max(whole, key=merit, default=None)

    def failure(self) -> str:
        """Says so if too many of a finished search's runs have failed for its result to count."""
        finalists = self.candidates()[:-1]
        has_lost_finalists = bool(finalists) and all(each.mean is None for each in finalists)
        for kind, runs in ("trials", self.trials), ("reruns", self.reruns):
            causes = [each.message for each in runs if each.state == "failed"]
            is_enough = 2 * len(causes) > len(runs) or (kind == "reruns" and has_lost_finalists)
            if causes and is_enough and self.is_finished:
                return f"{len(causes)} of the {len(runs)} {kind} failed. {statistics.mode(causes)}"
        return ""

    def retry_failed_runs(self) -> None:
        for run in (each for each in (*self.trials, *self.reruns) if each.state == "failed"):
            run.state, run.message = "running", ""


def is_search(folder: Path) -> bool:
    try:
        with (folder / SEARCH_FILE).open("rb") as file:
            return _MARK in file.read(1024)
    except OSError:
        return False


def read_search(folder: Path) -> Search:
    private = folder / _PRIVATE_FILE
    path = private if os.access(private, os.R_OK) else folder / SEARCH_FILE
    try:
        stored = json.loads(path.read_bytes())
        check_format(stored.pop("tfrl_search"), path)
        for kind in ("trials", "reruns"):
            stored[kind] = [Run(**each) for each in stored[kind]]
        return Search(**migrated_search(stored))
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        raise UserError(f"{path} is damaged. Restore it, or choose another --log_dir.") from None


def write_search(folder: Path, search: Search) -> None:
    stored = {"tfrl_search": FORMAT_VERSION} | dataclasses.asdict(search)
    if secrets_in(stored):
        (folder / PRIVATE_FOLDER).mkdir(mode=0o700, exist_ok=True)
        write_text(folder / _PRIVATE_FILE, json.dumps(stored) + "\n", is_private=True)
    write_text(folder / SEARCH_FILE, json.dumps(masked(stored)) + "\n")
