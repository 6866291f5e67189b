"""Describes the environments of a run: training's, validation's and the tests'."""

import dataclasses
from typing import Any

from tfrl.config.environment import EnvironmentConfig
from tfrl.environment.opening.sources import find_source
from tfrl.environment.probe import describe
from tfrl.environment.spec import EnvironmentSpec
from tfrl.environment.supervisor import Supervisor
from tfrl.environment.table_layout import Layout, read_layout
from tfrl.evaluation.rules.opponents import with_opponents
from tfrl.runs.folder import RunFolder
from tfrl.runs.initialization import source_folder
from tfrl.runs.settings.schema import TrainConfig
from tfrl.runs.spaces_file import check_same_spaces
from tfrl.runs.test_log import TestSettings
from tfrl.system.errors import EnvironmentFailure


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
    return _with_opponents(config, spec)


def test_spec(
    config: TrainConfig, trained: EnvironmentSpec, supervisor: Supervisor
) -> EnvironmentSpec | None:
    """None without --test_after_saving. Wrong --test_env_kwargs are refused in any case."""
    own = config.checkpoints
    if not own.test_after_saving and not own.test_env_kwargs:
        return None
    layout = trained.config.table_layout
    spec = _describe(config, config.evaluated_environment, layout, supervisor, training=False)
    spec = _with_opponents(config, _like(trained, spec, "--test_env_kwargs"))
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


def _with_opponents(config: TrainConfig, spec: EnvironmentSpec) -> EnvironmentSpec:
    entries = config.multi_agent.validation_opponents
    return with_opponents(spec, entries, "validation_opponents", config.run.trust_code)
