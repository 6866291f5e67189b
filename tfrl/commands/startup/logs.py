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

_FEWEST_STEPS, _MOST_STEPS = 5000, 200_000
_SMALL_LOG, _STRONGEST_DECAY = 15_000, 0.3


def settings_for_size(decisions: int) -> dict[str, Any]:
    """A small log is soon learned by heart, and its policy is then wild in rare states."""
    steps = np.clip(150 * decisions**0.5, _FEWEST_STEPS, _MOST_STEPS)
    decay = _STRONGEST_DECAY * min(_SMALL_LOG / decisions, 1) ** 1.5
    return {"max_timestep": round(int(steps), -3), "weight_decay": round(decay, 3)}


def fit_new_run(
    resolved: Resolved, flags: Mapping[str, Any], supervisor: Supervisor
) -> tuple[Resolved, Log, EnvironmentSpec]:
    log, spec = read_source(resolved.config, lambda: supervisor.is_stopping)
    chosen = {*flags, *(k for k, v in resolved.origins.items() if not v.endswith("'s defaults"))}
    if resolved.config.agent.is_off_policy:
        wanted = settings_for_size(int(log.part(Part.LEARNING)["length"].sum()))
        resolved = resolved.with_flags(
            "the log's size", {k: wanted[k] for k in wanted if k not in chosen}
        )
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
