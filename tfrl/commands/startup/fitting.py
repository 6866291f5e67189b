"""Fits a new run's settings to its environment. What the user has chosen always comes first."""

import dataclasses
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from tfrl.commands.startup import preflight
from tfrl.config.environment import real_opponents
from tfrl.config.network import NormalizerConfig
from tfrl.environment.contract import verdict
from tfrl.environment.contract.survey import Findings
from tfrl.environment.multi_agent.results import RATING
from tfrl.environment.spec import EnvironmentSpec
from tfrl.evaluation.rules.rule import RANDOM
from tfrl.runs.settings.memory import check_before_probing, check_fits_memory
from tfrl.runs.settings.resolve import Resolved, with_general_preset
from tfrl.runs.settings.schema import TrainConfig
from tfrl.system.seeds import Purpose

_VALIDATION_GAMES = 100
_MOST_VALIDATION_EPISODES = 1000


def fit_to_spaces(
    resolved: Resolved, spec: EnvironmentSpec, flags: Collection[str] = ()
) -> Resolved:
    """Applies the general preset, if the run takes it. flags: those that the user gave."""
    episodic = "episodic_intrinsic_return"
    if spec.roster and resolved.config.novelty.intrinsic_reward and episodic not in flags:
        fitted = resolved.with_flags("the game", {episodic: True})
        resolved = dataclasses.replace(fitted, explicit=resolved.explicit)

    def check(config: TrainConfig) -> None:
        preflight.check_compatible(config, spec)
        check_before_probing(config)
        check_fits_memory(config, spec)

    return with_general_preset(resolved, spec, check)


def fit_to_game(resolved: Resolved, flags: Mapping[str, Any], spec: EnvironmentSpec) -> Resolved:
    """Has a game validated by its rating, since its return says nothing."""
    roster, own = spec.roster, resolved.config.multi_agent
    if not roster or len(roster.seats) < 2:
        return resolved
    chosen, opponents = {*flags, *resolved.origins}, own.validation_opponents
    wanted: dict[str, Any] = {}
    # Where all get the same return, every game is a draw, and it is the rating that says nothing.
    has_winners = not roster.shares_rewards
    is_contest = roster.is_zero_sum or (own.self_play and has_winners)
    if "validation_opponents" not in chosen and is_contest:
        wanted["validation_opponents"] = opponents = (RANDOM,)
    if real_opponents(opponents) and has_winners:
        wanted |= {"best_metric": RATING, "validation_episode_count": _VALIDATION_GAMES}
    return resolved.with_flags("the game", {k: v for k, v in wanted.items() if k not in chosen})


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
    return resolved.with_flags("the environment's scale", changes)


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
    ends = np.flatnonzero(findings.recording.outcome[:, 2])
    lengths = np.diff(ends, prepend=-1) - 1  # Each episode has a row for its reset too.
    if len(lengths) < 4 or np.ptp(lengths) or config.agent.algorithm.only_clones:
        return 0
    affordable = config.save_interval // (4 * int(lengths[0]))
    most = spec.items.count(Purpose.VALIDATION) if spec.items else _MOST_VALIDATION_EPISODES
    return min(affordable, most, _MOST_VALIDATION_EPISODES)
