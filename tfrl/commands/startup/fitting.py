"""Fits a new run's settings to its environment. What the user has chosen always comes first."""

import contextlib
import functools
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from tfrl.commands.startup import contract, games, preflight
from tfrl.config.network import NormalizerConfig
from tfrl.environment.contract import verdict
from tfrl.environment.contract.survey import Findings, Neighbours
from tfrl.environment.spec import EnvironmentSpec
from tfrl.runs.settings.general_preset import (
    for_short_episodes,
    general_settings,
    with_more_environments,
)
from tfrl.runs.settings.memory import check_before_probing, check_fits_memory
from tfrl.runs.settings.resolve import Resolved, with_general_preset
from tfrl.runs.settings.schema import TrainConfig
from tfrl.runs.settings.validation import validate
from tfrl.system.errors import UserError
from tfrl.system.seeds import Purpose

_MOST_VALIDATION_EPISODES = 1000
_SHAPE_ROLLOUTS = frozenset(("environment_count", "batch_size", "big_batch_size"))


def fit_to_spaces(
    resolved: Resolved, spec: EnvironmentSpec, flags: Collection[str] = ()
) -> Resolved:
    """Applies the general preset, if the run takes it. flags: those that the user gave."""
    resolved, check = games.fit_novelty(resolved, flags, spec), functools.partial(_check, spec=spec)
    if resolved.explicit is None:
        return resolved
    return with_general_preset(resolved, general_settings(resolved.config, spec), check)


def fit_to_survey(
    resolved: Resolved, flags: Mapping[str, Any], spec: EnvironmentSpec, findings: Findings
) -> Resolved:
    """Follows the scale of the numbers and the length of the episodes that the survey has seen."""
    config = resolved.config
    wanted = _for_scales(config.normalizers, spec, findings)
    count = _validation_episodes(config, spec, findings)
    if count > config.checkpoints.validation_episode_count:
        wanted["validation_episode_count"] = count
    chosen = {*flags, *(k for k, v in resolved.origins.items() if not v.endswith("'s defaults"))}
    changes = {name: value for name, value in wanted.items() if name not in chosen}
    resolved = resolved.with_flags("the environment's scale", changes)
    general = _general_after_survey(resolved, spec, findings)
    return with_general_preset(resolved, general, functools.partial(_check, spec=spec))


def _general_after_survey(
    resolved: Resolved, spec: EnvironmentSpec, findings: Findings
) -> dict[str, Any]:
    """The part of the general preset that must wait for the survey."""
    config, outcome = resolved.config, findings.recording.outcome
    paid_share = np.count_nonzero(outcome[:, 1]) / len(outcome)
    settings = for_short_episodes(config, spec, _episode_lengths(findings), paid_share)
    # A simulator that does not repeat, or that writes or waits, may be one real thing.
    is_independent = spec.is_repeatable and not (spec.interference or spec.reaches_out)
    is_compared = contract.training_neighbours(config) is not Neighbours.NONE
    is_free = _SHAPE_ROLLOUTS.isdisjoint(resolved.explicit or ())
    if is_free and is_independent and is_compared:
        with contextlib.suppress(UserError):  # One without the other would change the batch.
            _check(config.with_flags(**(more := with_more_environments(config, spec))), spec)
            settings |= more
    return settings


def _episode_lengths(findings: Findings) -> np.ndarray:
    ends = np.flatnonzero(findings.recording.outcome[:, 2])
    return np.diff(ends, prepend=-1) - 1  # Each episode has a row for its reset too.


def _check(config: TrainConfig, spec: EnvironmentSpec) -> None:
    validate(config)
    preflight.check_compatible(config, spec)
    check_before_probing(config)
    check_fits_memory(config, spec)


def _for_scales(own: NormalizerConfig, spec: EnvironmentSpec, findings: Findings) -> dict[str, Any]:
    """The normalisers and the float type that very large or very small numbers need."""
    wanted: dict[str, Any] = {}
    if verdict.odd_reward_scale(spec, findings.recording) and not own.normalize_rewards:
        wanted["normalize_rewards"] = True
    spread = verdict.tiny_spread(spec, findings.recording)
    if spread and own.observation_variance_floor == NormalizerConfig.observation_variance_floor:
        wanted["observation_variance_floor"] = max(float(f"{1e-8 * spread**2:.0e}"), 1e-70)
    if verdict.rounded_away(spec, findings.recording):
        wanted["parameters_type"] = "float64"
    return wanted


def _validation_episodes(config: TrainConfig, spec: EnvironmentSpec, findings: Findings) -> int:
    """How many a validation can afford, if episodes are one decision or a few; otherwise 0.

    A handful of them would miss a rare large loss, and so choose the policy that risks it.
    """
    lengths = _episode_lengths(findings)
    if len(lengths) < 4 or np.ptp(lengths) or config.agent.is_offline:
        return 0
    affordable = config.save_interval // (4 * int(lengths[0]))
    most = spec.items.count(Purpose.VALIDATION) if spec.items else _MOST_VALIDATION_EPISODES
    return min(affordable, most, _MOST_VALIDATION_EPISODES)
