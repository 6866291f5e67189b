"""The settings that identify a test, and the files that record its results. No TensorFlow."""

import dataclasses
import hashlib
import hmac
import json
import secrets
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tfrl.environment.spec import EnvironmentSpec
from tfrl.runs.config_file import read_stored
from tfrl.runs.figures import describe_games, own_figures
from tfrl.runs.folder import TEST_RESULTS, RunFolder, undone_path
from tfrl.runs.migrations import migrated_results
from tfrl.system.errors import UserError
from tfrl.system.files import json_line, jsonable, read_json_lines, write_text
from tfrl.system.masking import masked, secrets_in
from tfrl.system.seeds import Purpose

_DEFAULT_EPISODES = 100
_COMPARISON_FIELDS = ("difference", "difference_low", "difference_high")
OTHER_SECRETS = "other_masked_values"
"""Marks settings whose masks stand for other values than the run's own."""


@dataclass(frozen=True)
class TestSettings:
    """Everything, besides the checkpoint, that a test's results depend on."""

    episode_count: int
    greedy: bool
    seed: int
    episode_step_cap: int | None
    env_type: str
    env_kwargs: dict[str, Any]
    edited_code: dict[str, str] = dataclasses.field(default_factory=dict)
    """Hashes of the user's code that has changed since the run trained on it."""
    opponent: list[str] = dataclasses.field(default_factory=list)

    @classmethod
    def of(
        cls,
        spec: EnvironmentSpec,
        episode_count: int | None,
        greedy: bool,
        seed: int,
        step_cap: int | None,
    ) -> "TestSettings":
        size = spec.items.count(Purpose.TEST) if spec.items else None
        if size and episode_count and episode_count > size:
            raise UserError(
                f"--episode_count={episode_count}: the test split has only {size} items."
            )
        count = episode_count or size or _DEFAULT_EPISODES
        environment = spec.config.env_type, spec.config.env_kwargs
        return cls(count, greedy, seed, step_cap, *environment, opponent=spec.opponent_names)


class TestLog:
    """Reads and writes one test's results file and its line in test_statistics.log."""

    def __init__(self, folder: RunFolder, global_step: int, settings: TestSettings) -> None:
        self._folder = folder
        self._global_step = global_step
        optional = ("edited_code", "opponent")
        stated = {k: v for k, v in dataclasses.asdict(settings).items() if v or k not in optional}
        with folder.tests_lock():
            self._settings = identifying_settings(folder, stated)

    def set_aside_if_outdated(self, episodes: list[dict[str, Any]], is_repeatable: bool) -> None:
        """Marks an earlier test of this step and settings as undone, unless its results recur.

        is_repeatable: then a longer or shorter test is outdated too, if shared episodes differ.
        """

        def is_outdated(row: dict[str, Any]) -> bool:
            count = {"episode_count": self._settings["episode_count"]} if is_repeatable else {}
            if not self._is_same(row | {"settings": row["settings"] | count}):
                return False
            earlier = read_json_lines(self._folder.results_of(row))
            pairs = zip(earlier, jsonable(episodes), strict=False)
            return any(a.get("extrinsic_reward") != b["extrinsic_reward"] for a, b in pairs)

        _set_aside(self._folder, is_outdated)

    def write(
        self,
        episodes: list[dict[str, Any]],
        statistics: dict[str, Any],
        baselines: dict[str, Any] | None = None,
    ) -> dict[str, Any]:
        """Writes the results over any of this step and settings. Returns the statistics' line."""
        with self._folder.tests_lock():
            rows = _masked_rows(self._folder)
            earlier = next((row["file"] for row in rows if self._is_same(row)), None)
            name = earlier or self._new_name(rows)
            line = {"global_step": self._global_step, "episode_count": len(episodes)}
            about = {"settings": self._settings, "file": name}
            if baselines:
                about["baselines"] = baselines
            line = jsonable(line | statistics | about)
            _write_rows(self._folder, self._folder.results_of(line), episodes)
            kept = [row for row in rows if not self._is_same(row)]
            _write_rows(self._folder, self._folder.test_statistics, [*kept, line])
        return line

    def _is_same(self, row: dict[str, Any]) -> bool:
        return (row.get("global_step"), row["settings"]) == (self._global_step, self._settings)

    def _new_name(self, rows: list[dict[str, Any]]) -> str:
        """A name for the results file. Only a checkpoint's first test has no settings in it."""
        plain = f"{TEST_RESULTS}{self._global_step}.log"
        if not (self._folder.path / plain).exists() and all(
            row.get("file") != plain for row in rows
        ):
            return plain
        settings = self._settings
        digest = hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()[:6]
        actions = "greedy" if settings["greedy"] else "sampled"
        return (
            f"{TEST_RESULTS}{self._global_step}_{actions}_{settings['episode_count']}_{digest}.log"
        )


def set_aside_tests_after(folder: RunFolder, global_step: int) -> None:
    """Marks as undone the tests of checkpoints after the one that a run resumes from."""
    _set_aside(folder, lambda row: row.get("global_step", 0) > global_step)


def _set_aside(folder: RunFolder, is_undone: Callable[[dict[str, Any]], bool]) -> None:
    path = folder.test_statistics
    if not path.exists():
        return
    with folder.tests_lock():
        rows = _masked_rows(folder)
        if not (undone := list(filter(is_undone, rows))):
            return
        kept = [row for row in rows if row not in undone]
        for row in undone:
            results = folder.results_of(row)
            if results.name.startswith(TEST_RESULTS) and results.exists():
                row["file"] = results.replace(undone_path(results)).name
        _write_rows(folder, undone_path(path), undone)
        _write_rows(folder, path, kept)


def read_tests(folder: RunFolder) -> list[dict[str, Any]]:
    """The lines of statistics, in the order in which the tests were played."""
    return [migrated_results(row) for row in read_json_lines(folder.test_statistics)]


def _masked_rows(folder: RunFolder) -> list[dict[str, Any]]:
    """`read_tests`, for writing the lines back. Whatever the file held, they hold no secret."""
    rows = read_tests(folder)
    return [row | {"settings": identifying_settings(folder, row["settings"])} for row in rows]


def _write_rows(folder: RunFolder, path: Path, rows: list[dict[str, Any]]) -> None:
    folder.with_disk_space(lambda: write_text(path, "".join(map(json_line, rows))))


def describe_test(line: dict[str, Any]) -> str:
    """Formats a test's line of statistics for the console."""
    actions = "greedy" if line["settings"]["greedy"] else "sampled"
    text = (
        f"return {line['extrinsic_reward']:.5g} +/- {line['extrinsic_reward_std']:.3g} over "
        f"{line['episode_count']} {actions} episodes, mean length {line['step']:.4g}"
    )
    text += "".join(f", {each}" for each in own_figures(line))
    if line["capped"]:
        text += f"; {round(line['capped'] * line['episode_count'])} stopped at --episode_step_cap"
    return "\n  ".join(
        [text, *describe_games(line), *describe_comparisons(line.get("baselines", {}))]
    )


def describe_comparisons(baselines: Mapping[str, Mapping[str, Any]]) -> list[str]:
    """A line for the console on each baseline."""
    lines = []
    for name, each in baselines.items():
        figures = own_figures({k: v for k, v in each.items() if k not in _COMPARISON_FIELDS})
        own = f" It has {', '.join(figures)}." if figures else ""
        lines.append(_comparison(name, each) + own)
    return lines


def _comparison(name: str, result: Mapping[str, Any]) -> str:
    if not result["episodes_won"] + result["episodes_lost"]:
        return f"The agent is not yet distinguishable from {name}: all returns were equal."
    link = "than" if result["verdict"] in ("better", "worse") else "from"
    line = f"The agent is {result['verdict']} {link} {name}, which returns "
    line += f"{result['extrinsic_reward']:.5g}: a difference of {result['difference']:+.4g}"
    if result["difference_low"] is not None:
        low, high = result["difference_low"], result["difference_high"]
        line += f" (95% interval {low:+.3g} to {high:+.3g})"
    return f"{line}. Episodes won: {result['episodes_won']}, lost: {result['episodes_lost']}."


def shown_settings(folder: RunFolder, settings: dict[str, Any]) -> dict[str, Any]:
    """Masks the settings of a test of the run in `folder`. Masked ones stay as they are."""
    if not (used := secrets_in(settings)):
        return settings
    own = secrets_in(read_stored(folder).config.evaluated_environment.env_kwargs)
    return masked(settings) | ({} if sorted(used) == sorted(own) else {OTHER_SECRETS: True})


def identifying_settings(folder: RunFolder, settings: dict[str, Any]) -> dict[str, Any]:
    """As `shown_settings`, with a hash of other secrets, so that two tests are not taken for one.

    Its salt is private, since a password could be guessed from a plain hash. Hold the tests' lock.
    """
    shown = shown_settings(folder, settings)
    if shown.get(OTHER_SECRETS) is not True:
        return shown
    if not (salt := folder.test_salt).exists():
        write_text(salt, secrets.token_hex(), is_private=True)
    text = json.dumps(settings.get("env_kwargs"), sort_keys=True)
    return shown | {
        OTHER_SECRETS: hmac.digest(salt.read_bytes(), text.encode(), "sha256")[:6].hex()
    }
