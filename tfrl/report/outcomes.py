"""The returns of each test's and validation's episodes, and how to replay any of them."""

import contextlib
import functools
import json
import shlex
from pathlib import Path
from typing import Any

import numpy as np

from tfrl.config.environment import NO_OPPONENT
from tfrl.runs.folder import RunFolder
from tfrl.runs.settings.schema import TrainConfig
from tfrl.runs.test_log import OTHER_SECRETS
from tfrl.stats.episode_selector import best_median_worst, worst_to_best
from tfrl.system.files import read_json_lines, spaced_json_lines
from tfrl.system.masking import is_masked, masked

MAX_TESTS, MAX_VALIDATIONS, MAX_LISTED = 10, 24, 500
_BINS = 30


def read_outcomes(
    folder: RunFolder, tests: list[dict[str, Any]], config: TrainConfig
) -> list[dict[str, Any]]:
    """The latest tests, and then evenly spaced validations, each from the latest step back."""
    found = []
    for test in reversed(tests[-MAX_TESTS:]):
        with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
            path = folder.results_of(test)
            found.append(_about("test", test, config) | _of_file(path, path.stat().st_mtime_ns))
    for line in reversed(spaced_json_lines(folder.validations, MAX_VALIDATIONS)):
        with contextlib.suppress(ValueError, LookupError, TypeError):
            episodes = _distribution(line["returns"], line["seeds"])
            found.append(_about("validation", line, config) | episodes)
    return found


def replay_flags(settings: dict[str, Any], config: TrainConfig) -> str:
    """What `tfrl test` needs, beyond the run's own flags, to play as these settings say."""
    own = config.evaluated_environment
    usual = {"env_type": own.env_type, "env_kwargs": {}, "seed": config.run.seed}
    usual["episode_step_cap"] = config.checkpoints.episode_step_cap
    # Only the arguments that differ, so that the run's own secrets need not be typed again.
    own_arguments, has_others = masked(own.env_kwargs), OTHER_SECRETS in settings
    overrides = {
        name: value
        for name, value in masked(settings.get("env_kwargs") or {}).items()
        if (name, value) not in own_arguments.items() or (has_others and is_masked(value))
    }
    settings = settings | {"env_kwargs": overrides}
    flags = ["--nogreedy"] if settings.get("greedy") is False else []
    for name, value in usual.items():
        if (given := settings.get(name)) not in (None, value):
            text = given if isinstance(given, str) else json.dumps(given)
            flags.append(f"--{name}={shlex.quote(text)}")
    if (opponents := settings.get("opponent", config.opponents)) != config.opponents:
        flags.append(f"--opponent={shlex.quote(','.join(opponents) or NO_OPPONENT)}")
    return " ".join(flags)


def _about(source: str, line: dict[str, Any], config: TrainConfig) -> dict[str, Any]:
    # A test's line leaves out an empty list of opponents. A validation's has the run's own.
    settings = ({"opponent": []} if source == "test" else {}) | line.get("settings", {})
    flags = replay_flags(settings, config)
    return {"source": source, "step": int(line["global_step"]), "flags": flags}


@functools.lru_cache(maxsize=16 * MAX_TESTS)
def _of_file(path: Path, _changed_at: int) -> dict[str, Any]:
    """Reads a test's file once, until it changes."""
    pairs = [(row["extrinsic_reward"], row["seed"]) for row in read_json_lines(path)]
    return _distribution([each[0] for each in pairs], [each[1] for each in pairs])


def _distribution(returns: list[float], seeds: list[int]) -> dict[str, Any]:
    """A histogram of all episodes, and a list from the worst to the best, thinned if long."""
    marked = best_median_worst(returns)
    order = worst_to_best(returns)
    listed = {
        *order[: MAX_LISTED // 2],
        *order[:: 1 + 2 * len(order) // MAX_LISTED],
        *marked.values(),
    }
    # Rounded, since returns that differ only in their last bits would leave no room for bins.
    counts, edges = np.histogram(np.array(returns, np.float32).astype(float), _BINS)
    return {
        "count": len(returns),
        "histogram": {"counts": counts, "edges": edges},
        "episodes": [
            {
                "number": number,
                "reward": returns[number],
                "seed": str(seeds[number]),  # As text, since JavaScript would round it.
                "keptAs": [name for name, each in marked.items() if each == number],
            }
            for number in order
            if number in listed
        ],
    }
