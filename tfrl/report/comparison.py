"""Groups runs that differ only in their seed, and sets the groups side by side.

Scores over seeds are as Agarwal et al. (2021) advise: the interquartile mean, bootstrapped.
"""

import collections
import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tfrl.config.fields import Trait, flatten_config, format_value
from tfrl.report.run_page import final_test, is_on_environment, tests_of
from tfrl.runs.config_file import read_stored
from tfrl.runs.folder import RunFolder
from tfrl.runs.spaces_file import stored_fingerprint
from tfrl.runs.test_log import read_tests
from tfrl.stats.digest import metrics_digest, returns_digest

_FINISHED_FRACTION = 0.999
_PLAIN_WORDS = ("algorithm", "env_type")
_VERSION = "environment_version"
Curve = tuple[np.ndarray, np.ndarray]
_RESAMPLES = 2000
_POINTS = 120


class Estimate(NamedTuple):
    """Interquartile means [N] and the ends [N] of their intervals, which are NaN for one seed."""

    centre: np.ndarray
    low: np.ndarray
    high: np.ndarray


def interquartile_mean(values: np.ndarray) -> np.ndarray:
    """The mean along the last axis, without the lowest and highest quarters (rounded down)."""
    count = values.shape[-1]
    return np.sort(values)[..., count // 4 : count - count // 4].mean(-1)


def estimate(scores: np.ndarray) -> Estimate:
    """The interquartile mean of scores [N, seeds], with a deterministic 95% bootstrap interval."""
    centre, seeds = interquartile_mean(scores), scores.shape[1]
    if seeds < 2:
        return Estimate(centre, centre * np.nan, centre * np.nan)
    drawn = np.random.default_rng(0).integers(seeds, size=(_RESAMPLES, seeds))
    ends = [np.quantile(interquartile_mean(row[drawn]), [0.025, 0.975]) for row in scores]
    return Estimate(centre, *np.reshape(ends, (-1, 2)).T)


def estimate_curve(curves: Sequence[tuple[np.ndarray, np.ndarray]]) -> tuple[np.ndarray, Estimate]:
    """Aggregates the seeds' (x, y) curves on a common grid of x.

    It spans only what all seeds cover, so that a seed's start or end never looks like a change.
    """
    start, end = max(x[0] for x, _ in curves), min(x[-1] for x, _ in curves)
    points = np.linspace(start, end, _POINTS if start < end else int(start == end))
    return points, estimate(np.stack([np.interp(points, x, y) for x, y in curves], axis=1))


class Run:
    """One run's settings, learning curves and final test, read from its folder."""

    def __init__(self, folder: RunFolder) -> None:
        config = read_stored(folder).config
        metrics, returns = metrics_digest(folder).refresh(), returns_digest(folder).refresh()
        self.folder = folder
        self.config = config
        self.seed = config.run.seed
        self.settings = flatten_config(config, without=Trait.NOT_COMPARED)
        self.settings["ray_address"] = "auto" if config.cluster.ray_address else ""  # On or off.
        own = config.checkpoints  # These two say what a score is of.
        self.settings["validation_env_kwargs"] = own.validation_env_kwargs
        self.settings["test_env_kwargs"] = (
            own.validation_env_kwargs if own.test_env_kwargs is None else own.test_env_kwargs
        )
        self.fingerprint = stored_fingerprint(folder)
        self.steps = int(metrics.last.get("global_step", 0))
        clock = metrics.series("wall_time")
        self.seconds = float(clock.high.max(initial=0))
        self.test = final_test(tests_of(folder), config)
        sources = (returns.series("extrinsic_reward"), metrics.series("extrinsic_reward"))
        rewards = next((each for each in sources if len(each.step)), None)
        self.has_episodes = rewards is not None
        rewards = rewards or metrics.series("rollout_reward_per_step")
        if is_estimated := config.environment.is_absent:
            rewards = metrics.series("validation_extrinsic_reward")
        self.is_estimated = is_estimated
        ratings = metrics.series("validation_rating")
        self.is_rated = len(ratings.step) > 0
        rewards = ratings if self.is_rated else rewards  # A game's returns cancel out.
        self.opponents = self.test["settings"].get("opponent", []) if self.test else []
        self.curves: dict[str, Curve] = {}
        if len(rewards.step) and len(clock.step):
            seconds = np.interp(rewards.step, [0, *clock.step], [0, *clock.mean])
            self.curves = {"steps": (rewards.step, rewards.mean), "time": (seconds, rewards.mean)}


@dataclass
class Group:
    """Runs that differ only in their seed, with their aggregated curves and score."""

    label: str
    runs: list[Run]
    bands: dict[str, tuple[np.ndarray, Estimate]]
    """The learning curve with its interval, against 'steps' and against 'time'."""
    score: Estimate | None
    """The aggregate of the final tests' returns."""


class Comparison:
    def __init__(self, folders: Sequence[RunFolder]) -> None:
        self.runs = [Run(folder) for folder in folders]
        _tell_versions_apart(self.runs)
        by_settings: dict[str, list[Run]] = {}
        for run in self.runs:
            by_settings.setdefault(json.dumps(run.settings, sort_keys=True), []).append(run)
        self.differing = [
            name
            for name, value in self.runs[0].settings.items()
            if any(run.settings[name] != value for run in self.runs)
        ]
        self._naming = _telling_apart([runs[0] for runs in by_settings.values()], self.differing)
        self.groups = [self._group(runs) for runs in by_settings.values()]
        labels = [group.label for group in self.groups]
        for group in self.groups:
            if labels.count(group.label) > 1:  # They differ only in what is masked.
                group.label += f" (as in {group.runs[0].folder})"
        self.measure = "return" if any(r.has_episodes for r in self.runs) else "reward per step"
        if any(each.is_rated for each in self.runs):
            self.measure = "rating"
        elif all(each.is_estimated for each in self.runs):
            self.measure = "estimate"

    def warnings(self) -> list[str]:
        """The reasons why this comparison may be unfair or unreliable."""
        found = self._budget_warnings() + self._test_warnings()
        if {"env_type", "env_kwargs", "test_env_kwargs", _VERSION}.intersection(self.differing):
            found.append("The environments differ, so the returns may not be comparable.")
        if len({run.is_rated for run in self.runs if run.curves}) > 1:
            found.append("Some runs have no rating, and show their return.")
        elif "validation_opponents" in self.differing:
            found.append("The ratings are against different opponents, and cannot be compared.")
        if len({run.has_episodes for run in self.runs if run.curves}) > 1:
            found.append("Some runs have finished no episode, and show their reward per step.")
        for group in self.groups:
            seeds = [run.seed for run in group.runs]
            if len(set(seeds)) < len(seeds):
                found.append(f"{group.label} repeats a seed, so its interval is too narrow.")
            elif len(seeds) < 3:
                found.append(f"{group.label} has fewer than 3 seeds, too few to trust.")
        return found

    def _budget_warnings(self) -> list[str]:
        found = []
        budgets = sorted({run.config.run.max_timestep for run in self.runs})
        if len(budgets) > 1:
            listed = ", ".join(f"{each:,}" for each in budgets)
            found.append(f"Unequal budgets: {listed} steps. Final scores favour the longer runs.")
        for run in self.runs:
            if run.steps < _FINISHED_FRACTION * (budget := run.config.run.max_timestep):
                found.append(
                    f"Unequal budgets: {run.folder} is at {run.steps:,} of {budget:,} steps. "
                    "A group's curve ends with its shortest run."
                )
        return found

    def _test_warnings(self) -> list[str]:
        found, kinds = [], set()
        unscored = [run.folder for run in self.runs if not run.test and run.is_estimated]
        if unknown := [str(each) for each in unscored if read_tests(each)]:
            found.append(f"The log cannot tell how well these would do: {', '.join(unknown)}.")
        if any(run.test and "estimate" in run.test for run in self.runs):
            found.append("Scores from a log are estimates. Seeds share its errors, and hide them.")
        if untested := [
            k for run in self.runs if not run.test and (k := str(run.folder)) not in unknown
        ]:
            found.append(f"No test score for {', '.join(untested)}. Run tfrl test there.")
        for run in self.runs:
            if run.test:
                settings = run.test["settings"]
                kinds.add(tuple(map(settings.get, ("episode_count", "greedy", "episode_step_cap"))))
                if not is_on_environment(run.test, run.config.evaluated_environment):
                    found.append(f"{run.folder} was tested only with another environment.")
                if (step := run.test["global_step"]) < run.steps:
                    found.append(f"{run.folder} was tested at step {step:,}, before its end.")
        if len({tuple(run.opponents) for run in self.runs if run.test}) > 1:
            found.append("The tests were played against different opponents.")
        if len(kinds) > 1:
            found.append("The tests were played with different settings.")
        return found

    def _group(self, runs: list[Run]) -> Group:
        runs = sorted(runs, key=lambda run: run.seed)
        with_curves = [run for run in runs if run.curves]
        axes = with_curves[0].curves if with_curves else ()
        bands = {axis: estimate_curve([run.curves[axis] for run in with_curves]) for axis in axes}
        scores = [run.test["extrinsic_reward"] for run in runs if run.test]
        score = estimate(np.array([scores], float)) if scores else None
        return Group(self._label(runs[0]), runs, bands, score)

    def _label(self, run: Run) -> str:
        """Names a group by as few settings as tell it from the others."""
        name, environment = run.config.choice.name, run.config.task_name
        flags = [each for each in self._naming if each not in _PLAIN_WORDS]
        plain = {"algorithm": name, "env_type": environment}
        words = [word for each, word in plain.items() if each in self._naming or not self._naming]
        settings = [f"{each}={format_value(run.settings[each])}" for each in flags]
        return ", ".join(filter(None, [" on ".join(words), *settings]))


def _tell_versions_apart(runs: list[Run]) -> None:
    """Runs between which the environment was edited are no seeds of one group."""
    versions: dict[str, set[str]] = collections.defaultdict(set)
    keys = [json.dumps(run.settings, sort_keys=True) for run in runs]
    for key, run in zip(keys, runs, strict=True):
        versions[key] |= {run.fingerprint} - {""}
    if any(len(each) > 1 for each in versions.values()):
        for run in runs:
            run.settings[_VERSION] = run.fingerprint[:6] or "unknown"


def _telling_apart(runs: list[Run], differing: list[str]) -> list[str]:
    """Some flags in whose values all these runs differ from each other."""

    def kinds(names: list[str]) -> int:
        return len({json.dumps([run.settings[name] for name in names]) for run in runs})

    chosen = [name for name in _PLAIN_WORDS if name in differing]
    while kinds(chosen) < len(runs):
        chosen.append(max(differing, key=lambda name: kinds([*chosen, name])))
    return chosen
