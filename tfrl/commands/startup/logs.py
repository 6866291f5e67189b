"""Starts a run that has only a log: reads that, and fits the run's settings to it."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from tfrl.commands.startup import fitting, preflight
from tfrl.environment.spec import EnvironmentSpec
from tfrl.environment.supervisor import Supervisor
from tfrl.experience.log import Log, Part
from tfrl.offline.reading.source import read_source
from tfrl.runs.config_file import read_stored
from tfrl.runs.folder import RunFolder
from tfrl.runs.settings.named_code import edited_code, stored_spelling
from tfrl.runs.settings.resolve import Resolved
from tfrl.runs.settings.schema import TrainConfig
from tfrl.system.errors import UserError

_STEPS_FOR_A_DECISION, _FEWEST_STEPS, _MOST_STEPS = 1, 5000, 100_000


def fit_new_run(
    resolved: Resolved, flags: Mapping[str, Any], supervisor: Supervisor
) -> tuple[Resolved, Log, EnvironmentSpec]:
    log, spec = read_source(resolved.config, lambda: supervisor.is_stopping)
    chosen = {*flags, *(k for k, v in resolved.origins.items() if not v.endswith("'s defaults"))}
    if resolved.config.agent.is_off_policy and "max_timestep" not in chosen:
        steps = _STEPS_FOR_A_DECISION * log.part(Part.LEARNING)["length"].sum()
        steps = round(int(np.clip(steps, _FEWEST_STEPS, _MOST_STEPS)), -3)
        resolved = resolved.with_flags("the log's size", {"max_timestep": steps})
    resolved = dataclasses.replace(
        resolved, config=resolved.config.with_environment(columns=spec.config.columns)
    )
    resolved = fitting.fit_to_spaces(resolved, spec, flags)
    preflight.check_compatible(resolved.config, spec)
    preflight.check_trainable(resolved.config, spec)
    return resolved, log, spec


def check_same_reward(folder: RunFolder, config: TrainConfig) -> None:
    """The run's copy of the log holds the rewards that its function gave at first."""
    reference, stored = config.offline.reward_function, read_stored(folder).code
    if reference and stored_spelling(reference, stored) in edited_code(stored, config):
        raise UserError(
            f"{reference} has been edited since the run in {folder} learned from it. Add "
            "--start_over to move that run aside and begin anew, or undo the edit."
        )
