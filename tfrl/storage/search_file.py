"""search.json: all that `tfrl tune` knows of a search. docs/tuning.md describes the format."""

import dataclasses
import json
import statistics
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple

from tfrl.storage.config_file import FORMAT_VERSION, check_format
from tfrl.system.errors import UserError
from tfrl.system.files import write_text

SEARCH_FILE, BEST_FILE = "search.json", "best.toml"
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


class Candidate(NamedTuple):
    """Settings that are rerun: a finalist's, or the untuned ones."""

    trial: int | None
    settings: dict[str, Any]
    scores: list[float | None]
    """For each fresh seed. None where the rerun has not ended, or has failed."""

    @property
    def name(self) -> str:
        return candidate_name(self.trial)

    @property
    def mean(self) -> float | None:
        known = [score for score in self.scores if score is not None]
        return statistics.fmean(known) if len(known) == len(self.scores) else None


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
        return sum(each.state != "running" for each in self.trials) >= max(
            self.options["trial_count"], len(self.trials)
        )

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
            is_new = trial.settings not in (self.start, *(each.settings for each in finalists))
            finalists += [trial] * (is_new and len(finalists) < self.options["finalist_count"])
        scores = {(each.trial, each.seed): each.score for each in self.reruns}
        return [
            Candidate(trial, settings, [scores.get((trial, seed)) for seed in self.rerun_seeds])
            for trial, settings in [*((t.trial, t.settings) for t in finalists), (None, {})]
        ]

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
        """The candidate with the best mean on the fresh seeds, once all reruns have ended."""
        whole = [each for each in self.candidates() if each.mean is not None and self.is_finished]
        return max(whole, key=lambda each: each.mean or 0.0, default=None)


def is_search(folder: Path) -> bool:
    try:
        with (folder / SEARCH_FILE).open("rb") as file:
            return _MARK in file.read(1024)
    except OSError:
        return False


def read_search(folder: Path) -> Search:
    path = folder / SEARCH_FILE
    try:
        stored = json.loads(path.read_bytes())
        check_format(stored.pop("tfrl_search"), path)
        runs = {kind: [Run(**each) for each in stored[kind]] for kind in ("trials", "reruns")}
        return Search(**stored | runs)
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        raise UserError(f"{path} is damaged. Restore it, or choose another --log_dir.") from None


def write_search(folder: Path, search: Search) -> None:
    stored = {"tfrl_search": FORMAT_VERSION} | dataclasses.asdict(search)
    write_text(folder / SEARCH_FILE, json.dumps(stored) + "\n")
