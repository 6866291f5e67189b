"""The Python API: the commands as functions. docs/python.md describes them.

Settings are given by their flag names, without the dashes.
"""

import contextlib
import itertools
import os
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from tfrl.commands.export import export_run
from tfrl.commands.isolation import train_isolated
from tfrl.commands.test import test_run
from tfrl.commands.train import train as train_here
from tfrl.config.commands import ExportConfig, TestConfig
from tfrl.config.fields import parse_values, settings_of
from tfrl.environment.opening.sources import PythonFactory
from tfrl.exporting.column_policy import ColumnPolicy
from tfrl.exporting.policy import Policy, load_agent
from tfrl.runs.checkpoints import Checkpoints
from tfrl.runs.opening import find_run, plan_run
from tfrl.runs.settings.foreign_flags import note_on_foreign_flags
from tfrl.runs.settings.resolve import write_preset
from tfrl.runs.settings.schema import TrainConfig
from tfrl.system.errors import EnvironmentFailure, Interrupted, UserError
from tfrl.system.files import fixed_working_folder, read_json_lines, user_path
from tfrl.system.messages import log
from tfrl.system.signals import deferred_signals
from tfrl.training.caller import Caller, Control, Update

PathLike = str | os.PathLike[str]
Paths = PathLike | Sequence[PathLike]
Environment = str | Callable[..., Any]
"""An --env_type, or what makes a Gymnasium or PettingZoo environment or a `GraphWorld`."""

_MANY_RUNS = 10
_runs_in_this_process = itertools.count(1)


@dataclass(frozen=True)
class Validation:
    """How a checkpoint did in its validation episodes."""

    global_step: int
    score: float
    """The `best_metric`, by default the mean return. Higher is always better."""
    statistics: Mapping[str, float]


@dataclass(frozen=True)
class TrainResult:
    """The outcome of `train`."""

    log_dir: Path
    global_step: int
    best_score: float | None
    """The best checkpoint's validation score."""
    was_stopped: bool
    """Whether the callback or the hook stopped it. The same call, with this `log_dir`, resumes."""


@dataclass(frozen=True)
class TestResult:
    """The outcome of `test`."""

    global_step: int
    mean_return: float
    statistics: Mapping[str, float]
    episodes: list[dict[str, Any]]
    """The rows of the test's results file."""
    baselines: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    """Each baseline's statistics, with the agent's `difference` from it and the `verdict`."""
    estimate: Mapping[str, Any] = field(default_factory=dict)
    """Of a test on a log: its `verdict`, intervals and checks."""


@fixed_working_folder()
def train(
    env: Environment | None = None,
    config: Mapping[str, Any] | None = None,
    *,
    callback: Callable[[Validation], bool | None] | None = None,
    on_update: Callable[[Update], bool | None] | None = None,
    isolate: bool = False,
) -> TrainResult:
    """Trains an agent, or resumes a run, as `tfrl train` does.

    env: an `--env_type`, or a function or class that makes an environment.
    callback: gets each checkpoint's validation, and stops the run by returning True. What it raises
    reaches the caller.
    on_update: a hook that gets an `Update` after each one, and may also return True to stop. What
    it raises reaches the caller once the run is saved.
    isolate: train in a child process. TensorFlow never frees compiled programs, so use it for long
    series of runs.
    """
    flags, factory = _with_environment(env, config)
    if "seeds" in flags:
        raise UserError("'seeds' belongs to the command line. Call train() for each 'seed'.")
    for name, given in {"callback": callback, "on_update hook": on_update}.items():
        if given is not None and not callable(given):
            raise UserError(f"The {name} must be a function, not {given!r:.60}.")
    stop = threading.Event()
    failures: list[Exception] = []

    def hook(global_step: int, metrics: dict[str, float], control: Control) -> dict[str, float]:
        update = Update(global_step, metrics, control, stop.set)
        try:
            if on_update and not stop.is_set() and _is_true(on_update(update)):
                stop.set()
        except Interrupted:
            pass
        except Exception as error:
            name = getattr(on_update, "__name__", type(on_update).__name__)
            error.add_note(
                f"The hook {name} raised this at step {global_step:,}. The run is saved."
            )
            failures.append(error)
            stop.set()
        return update._close()

    def on_validation(global_step: int, score: float, statistics: dict[str, float]) -> None:
        if callback and callback(Validation(global_step, score, statistics)):
            stop.set()

    caller = Caller(factory, on_validation if callback else None, hook if on_update else None)
    flags = parse_values(TrainConfig, flags)
    folder = plan_run(flags)[0]
    flags["log_dir"] = folder.path
    if not isolate and next(_runs_in_this_process) == _MANY_RUNS:
        log.warning("Each run leaves its compiled programs in memory. isolate=True avoids that.")
    was_stopped = True
    run = train_isolated if isolate else train_here
    with deferred_signals(stop), contextlib.suppress(Interrupted):
        run(flags, stop, caller)
        was_stopped = False
    if failures:
        raise failures[0]
    checkpoints = Checkpoints(folder)
    best = checkpoints.best_if_intact()
    score = best.progress["best_score"] if best else None
    return TrainResult(folder.path, max(checkpoints.steps(), default=0), score, was_stopped)


@fixed_working_folder()
def test(
    log_dir: PathLike, config: Mapping[str, Any] | None = None, *, env: Environment | None = None
) -> TestResult:
    """Evaluates a run's checkpoint on seeded episodes, as `tfrl test` does.

    env: needed if the run was trained on a factory that cannot be imported.
    """
    flags, factory = _with_environment(env, config)
    folder = find_run(log_dir)
    with _noting_foreign_flags("tfrl.test()", TestConfig):
        line = test_run(flags | {"log_dir": folder.path}, caller=Caller(factory))
    statistics = {name: value for name, value in line.items() if isinstance(value, float)}
    episodes = list(read_json_lines(folder.results_of(line))) if "file" in line else [line]
    return TestResult(
        line["global_step"],
        line["extrinsic_reward"],
        statistics,
        episodes,
        line.get("baselines", {}),
        line.get("estimate", {}),
    )


def load_policy(
    log_dir: PathLike,
    checkpoint: str | int = "latest",
    *,
    seed: int = 0,
    agent: object = None,
    trust_code: Paths = (),
) -> Policy:
    """Loads a run's policy. checkpoint: "latest", "best" or a step. seed: for sampled actions.

    agent: the name of an agent or of a policy, if the run has several policies.
    trust_code: files or folders whose code the run may import.
    """
    trusted = settings_of(ExportConfig)["trust_code"].parse(trust_code)
    loaded = load_agent(find_run(log_dir), checkpoint, trusted, name=agent)
    kind = ColumnPolicy if loaded.spec.config.columns else Policy
    return kind(loaded, np.random.default_rng(seed))


@fixed_working_folder()
def export(
    log_dir: PathLike,
    output: PathLike | None = None,
    checkpoint: str | int = "latest",
    *,
    format: str = "savedmodel",
    check_on: str = "episodes",
    agent: object = None,
    env: Environment | None = None,
    trust_code: Paths = (),
) -> Path:
    """Writes a run's greedy policy, as `tfrl export` does. Returns its folder.

    format: "savedmodel", "onnx" or "litert". check_on: "random" leaves the environment alone.
    agent, trust_code: as for `load_policy`. env: as for `test`, to check the export on.
    """
    flags, factory = _with_environment(env, None)
    flags |= {"log_dir": log_dir, "output": output, "checkpoint": checkpoint, "format": format}
    flags |= {"check_on": check_on, "agent": "" if agent is None else str(agent)}
    with _noting_foreign_flags("tfrl.export()", ExportConfig):
        return export_run(flags | {"trust_code": trust_code}, caller=Caller(factory))


def save_preset(path: PathLike, config: Mapping[str, Any]) -> None:
    """Checks the settings, and writes them as a file for `--preset`."""
    write_preset(user_path(path), config)


@contextlib.contextmanager
def _noting_foreign_flags(function: str, config_type: type) -> Iterator[None]:
    try:
        yield
    except (UserError, EnvironmentFailure) as error:
        own = {*settings_of(config_type), "env_type"}
        error.args = (f"{error}{note_on_foreign_flags(str(error), function, own)}",)
        raise


def _is_true(result: object) -> bool:
    """Not just truthy, since a lambda returns the list that its `update.call` gave."""
    return isinstance(result, bool | np.bool_) and bool(result)


def _with_environment(
    env: Environment | None, config: Mapping[str, Any] | None
) -> tuple[dict[str, Any], PythonFactory | None]:
    if not isinstance(config, Mapping | None):
        raise UserError(f"The config must be a dict of settings, not {config!r:.60}.")
    flags = dict(config or {})
    if env is None and (env := flags.pop("env_type", None)) is None:
        return flags, None
    if "env_type" in flags:
        raise UserError("Give the environment either as `env` or as 'env_type'.")
    if isinstance(env, str):
        entry = gym.registry.get(env)
        return flags | {"env_type": env}, PythonFactory(entry) if entry else None
    if not callable(env):
        raise UserError(
            f"tfrl opens several environments, so it needs an id or a function that makes one, "
            f"not a {type(env).__name__}. Try `lambda: gymnasium.make(...)`."
        )
    factory = PythonFactory(env)
    return flags | {"env_type": factory.env_type}, factory


# pytest would collect these from any test module that imports them.
test.__test__ = TestResult.__test__ = False  # type: ignore[attr-defined]
