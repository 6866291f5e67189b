"""A run's report: index.html."""

import contextlib
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np

from tfrl.algorithms.base import Algorithm
from tfrl.algorithms.registry import ALGORITHMS
from tfrl.config.environment import EnvironmentConfig
from tfrl.config.fields import flatten_config, format_value, settings_of
from tfrl.report.advice import advise, advise_on_inputs
from tfrl.report.gallery import Gallery
from tfrl.report.outcomes import read_outcomes, replay_flags
from tfrl.report.pages import compact, render, write_page
from tfrl.runs.checkpoints import Checkpoints
from tfrl.runs.config_file import NOT_STORED, read_stored
from tfrl.runs.folder import RunFolder
from tfrl.runs.settings.schema import TrainConfig
from tfrl.runs.spaces_file import read_spaces
from tfrl.runs.test_log import OTHER_SECRETS, read_tests, shown_settings
from tfrl.spaces.actions import ActionSpec
from tfrl.stats.digest import Series, metrics_digest, returns_digest
from tfrl.stats.input_ranges import read_ranges
from tfrl.system.errors import UserError
from tfrl.system.files import read_json_lines, spaced_json_lines
from tfrl.system.masking import masked

MAX_VALUE_MAPS = 24


class Report:
    """Builds a run's report page. It keeps what it has read, so a refresh reads only new rows."""

    def __init__(self, folder: RunFolder) -> None:
        self._folder = folder
        self.metrics, self.returns = metrics_digest(folder), returns_digest(folder)
        self._gallery = Gallery(folder.episodes)

    def write(self) -> None:
        write_page(self._folder.report, self.page())
        self.metrics.save()
        self.returns.save()

    def page(self, is_served: bool = False) -> str:
        """A page on disk finds its folder from its own address, so that it can be moved."""
        data = self.data()
        data["folder"] = str(self._folder) if is_served else None
        return render("run", data["name"], data)

    def data(self) -> dict[str, Any]:
        stored = read_stored(self._folder)
        config, metrics, returns = stored.config, self.metrics.refresh(), self.returns.refresh()
        algorithm = ALGORITHMS.get(config.choice.algorithm, Algorithm)  # A user's is not imported.
        numbers, has_novelty = self._continuous_actions(), config.novelty.intrinsic_reward
        advice = advise(metrics, returns, numbers, has_novelty, algorithm)
        advice += advise_on_inputs(read_ranges(self._folder.input_ranges))
        tests = [each for each in tests_of(self._folder) if "estimate" not in each]
        log = self._folder.metrics
        return {
            "name": self._folder.title,
            "environment": config.task_name,
            "isOffline": algorithm.learns_offline(flatten_config(config)),
            "log": self._proposals() if config.environment.is_absent else None,
            "algorithm": config.choice.name,
            "seed": config.run.seed,
            "opponents": config.opponents,
            "rating": next(reversed(metrics.series("validation_rating").mean), None),
            "budget": config.run.max_timestep,
            "showEpisodes": config.recording.show_episodes,
            "window": config.statistics.episode_count_for_evaluation,
            "last": metrics.last,
            "changed": log.stat().st_mtime if log.exists() else None,
            "advice": [each._asdict() for each in advice],
            "returns": _curve(returns.series("extrinsic_reward")),
            "metrics": [[name, _curve(metrics.series(name))] for name in metrics.fields],
            "tests": [row | {"url": quote(str(row.get("file")))} for row in tests],
            "outcomes": read_outcomes(self._folder, tests, config),
            "finalTest": final_test(tests, config),
            "baselines": _baselines(self._folder, config, tests),
            "episodes": [self._with_flags(card, config) for card in self._gallery.cards()],
            "checkpoints": Checkpoints(self._folder).kept_steps(),
            "valueMaps": _value_maps(self._folder.value_maps),
            "settings": _settings(config),
            "changes": stored.changes,
            "versions": stored.versions,
        }

    def _with_flags(self, card: dict[str, Any], config: TrainConfig) -> dict[str, Any]:
        rest = {name: value for name, value in card.items() if name != "settings"}
        settings = shown_settings(self._folder, card["settings"])
        return rest | {"flags": replay_flags(settings, config) if settings else ""}

    def _proposals(self) -> dict[str, Any]:
        """Empty before the first estimate."""
        return next(iter(read_json_lines(self._folder.proposals)), {})

    def _continuous_actions(self) -> int:
        with contextlib.suppress(UserError):
            return sum(
                ActionSpec(p.action).number_count for p in read_spaces(self._folder).policies
            )
        return 0


def tests_of(folder: RunFolder) -> list[dict[str, Any]]:
    """The statistics of a run's tests, ordered by step and then by when they were played."""
    rows = read_tests(folder)
    needed = ("global_step", "extrinsic_reward")
    whole = (row for row in rows if all(isinstance(row.get(k), int | float) for k in needed))
    shown = (row | {"settings": shown_settings(folder, row["settings"])} for row in whole)
    return sorted(shown, key=lambda row: row["global_step"])


def is_on_environment(test: dict[str, Any], own: EnvironmentConfig) -> bool:
    settings = test["settings"]
    usual = masked({"env_type": own.env_type, "env_kwargs": own.env_kwargs})
    return OTHER_SECRETS not in settings and all(settings.get(k, v) == v for k, v in usual.items())


def final_test(tests: list[dict[str, Any]], config: TrainConfig) -> dict[str, Any] | None:
    """The headline test: on the run's own environment and opponents; latest, greedy, largest.

    If the environment has been edited, only tests of the version that was tested last count.
    """
    own = [each for each in tests if is_on_environment(each, config.evaluated_environment)]
    last_edits = own[-1]["settings"].get("edited_code") if own else None

    def rank(test: dict[str, Any]) -> tuple[Any, ...]:
        settings = test["settings"]
        has_own_opponents = settings.get("opponent", []) == config.opponents
        is_current = not own or settings.get("edited_code") == last_edits
        is_greedy, size = settings.get("greedy", True), test.get("episode_count", 0)
        return has_own_opponents, is_current, test["global_step"], is_greedy, size

    return max(own or tests, key=rank, default=None)


def _baselines(
    folder: RunFolder, config: TrainConfig, tests: list[dict[str, Any]]
) -> list[dict[str, Any]]:
    """Each baseline's latest figures: those of a test if it was in one, or else validation's."""
    found: dict[str, dict[str, Any]] = {}
    own_tests = (
        each
        for each in tests
        if is_on_environment(each, config.evaluated_environment)
        and each.get("settings", {}).get("opponent", []) == config.opponents
    )
    for source, lines in (
        ("validation", read_json_lines(folder.baselines)),
        ("test", own_tests),
    ):
        for line in lines:
            about = {"source": source, "at": line.get("global_step")}
            about["episodeCount"] = line.get("episode_count")
            found |= {k: v | about | {"name": k} for k, v in line.get("baselines", {}).items()}
    return list(found.values())


def _curve(series: Series) -> dict[str, Any]:
    curve = {"x": series.step.round().astype(int), "y": compact(series.mean)}
    if series.std.any():
        curve |= {"low": compact(series.low), "high": compact(series.high)}
        curve["spread"] = compact(series.std)
    return curve


def _value_maps(path: Path) -> list[Any]:
    maps = []
    for row in spaced_json_lines(path, MAX_VALUE_MAPS):
        with contextlib.suppress(ValueError, LookupError, TypeError):
            if np.array(row["grid"], float).ndim == 2:
                maps.append(row)
    return maps


def _settings(config: TrainConfig) -> list[dict[str, Any]]:
    values = flatten_config(config)
    return [
        {
            "topic": each.topic,
            "name": name,
            "value": format_value(values[name]),
            "default": format_value(each.default),
            "meaning": each.description,
        }
        for name, each in settings_of(TrainConfig).items()
        if name not in NOT_STORED
    ]
