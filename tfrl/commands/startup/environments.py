"""Describes the environments of a run: training's, validation's and the tests'."""

import contextlib
import dataclasses
import threading
from collections.abc import Iterator, Mapping
from typing import Any

from tfrl.commands.startup import contract
from tfrl.commands.startup.contract import ParallelCheck
from tfrl.commands.startup.same_task import find_change
from tfrl.config.environment import EnvironmentConfig
from tfrl.environment.contract.survey import Neighbours
from tfrl.environment.opening.sources import find_source
from tfrl.environment.probe import describe
from tfrl.environment.spec import EnvironmentSpec
from tfrl.environment.supervisor import Supervisor
from tfrl.environment.table_layout import Layout, read_layout
from tfrl.evaluation.rules.opponents import with_opponents
from tfrl.exporting.opponent import pinned_opponents
from tfrl.runs.checkpoints import Checkpoints
from tfrl.runs.folder import RunFolder
from tfrl.runs.initialization import source_folder
from tfrl.runs.opening import plan_run
from tfrl.runs.settings.schema import TrainConfig
from tfrl.runs.spaces_file import check_same_spaces, check_spaces_of_run
from tfrl.runs.test_log import TestSettings
from tfrl.system.errors import EnvironmentFailure
from tfrl.system.tensorflow_setup import claim_device


def training_spec(
    config: TrainConfig, supervisor: Supervisor, resumed: RunFolder | None = None
) -> EnvironmentSpec:
    """resumed: the run's folder, if it goes on. A table is read as its weights expect."""
    source = config.run.initialize_from
    origin = resumed or (source_folder(source) if source else None)
    layout = read_layout(origin.path) if origin else None
    return _describe(config, config.environment, layout, supervisor, training=True)


def validation_spec(
    config: TrainConfig, trained: EnvironmentSpec, supervisor: Supervisor
) -> EnvironmentSpec:
    spec = trained
    if config.checkpoints.validation_env_kwargs:
        layout = trained.config.table_layout
        spec = _describe(config, config.validation_environment, layout, supervisor, training=True)
        spec = _like(trained, spec, "--validation_env_kwargs")
    return against_opponents(config, spec)


def test_spec(
    config: TrainConfig, trained: EnvironmentSpec, supervisor: Supervisor
) -> EnvironmentSpec | None:
    """None without --test_after_saving. Wrong --test_env_kwargs are refused in any case."""
    own = config.checkpoints
    if not own.test_after_saving and not own.test_env_kwargs:
        return None
    layout = trained.config.table_layout
    spec = _describe(config, config.evaluated_environment, layout, supervisor, training=False)
    spec = against_opponents(config, _like(trained, spec, "--test_env_kwargs"))
    TestSettings.of(spec, own.episode_count, own.greedy, config.run.seed, own.episode_step_cap)
    return spec if own.test_after_saving else None


def _describe(
    config: TrainConfig,
    environment: EnvironmentConfig,
    layout: Layout | None,
    supervisor: Supervisor,
    training: bool,
) -> EnvironmentSpec:
    environment = dataclasses.replace(environment, table_layout=layout)
    find_source(environment)  # A restart cannot fix a wrong name, so it fails here.
    while True:
        try:
            spec = supervisor.run(describe, environment, config.network.parameters_type, training)
            return config.agent.acting_in(spec)
        except EnvironmentFailure as fault:
            supervisor.count_restart("The environment", fault)


def _like(trained: EnvironmentSpec, spec: EnvironmentSpec, flag: str) -> EnvironmentSpec:
    """The spec, with what the survey found in training's environment."""
    check_same_spaces(trained, spec, f"Change {flag}, so that they stay as they are.", True)
    surveyed = "shared_generators", "interference", "is_repeatable", "fingerprint"
    found: dict[str, Any] = {name: getattr(trained, name) for name in surveyed}
    return dataclasses.replace(spec, **found)


def against_opponents(config: TrainConfig, spec: EnvironmentSpec) -> EnvironmentSpec:
    return with_opponents(spec, config.opponents, "validation_opponents", config.run.trust_code)


class SharedEnvironment:
    """What `--seeds` and `tfrl tune` must know of the environment that their runs share.

    It surveys that once, refuses what every run would refuse, and writes nothing.
    """

    def __init__(self, config: TrainConfig, supervisor: Supervisor) -> None:
        self._supervisor = supervisor
        spec = training_spec(config, supervisor)
        self.spec, _ = contract.examine_for_training(config, spec, supervisor)

    def allows_runs_at_once(self, asked_by: str = "") -> bool:
        """asked_by: the flag that demands it, as for `ParallelCheck.allows`."""
        spec, apart = self.spec, Neighbours.OTHER_PROCESSES
        if spec.interference:  # What instances share in one process, they may not share in two.
            spec, _ = contract.examine(spec, apart, self._supervisor)
        return ParallelCheck(spec, self._supervisor).allows(apart, asked_by)

    def check_is_unchanged(self, flags: Mapping[str, Any]) -> None:
        """Refuses if it has changed since the stored run that these flags resume trained on it."""
        folder, resolved = plan_run(flags)
        config, supervisor = resolved.config, self._supervisor
        if not (latest := Checkpoints(folder).latest()):
            return
        claim_device(config.run.device)
        # The run has its own description, since a trial's flags may shape the spaces.
        spec = training_spec(config, supervisor)
        check_spaces_of_run(folder, config, spec, "To begin anew, add --start_over.")
        spec, _ = contract.examine(spec, contract.training_neighbours(config), supervisor)
        validated = validation_spec(config, spec, supervisor)
        find_change(folder, config, spec, validated, latest, supervisor)


@contextlib.contextmanager
def shared_environment(
    config: TrainConfig, interrupt: threading.Event
) -> Iterator[SharedEnvironment]:
    supervisor = Supervisor(config.environment, interrupt)
    with supervisor.watch(), pinned_opponents():
        yield SharedEnvironment(config, supervisor)
