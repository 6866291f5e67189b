"""What commands say of an environment with several agents, and how a new run validates in it."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from tfrl.config.multi_agent import real_opponents
from tfrl.environment.multi_agent.results import RATING
from tfrl.environment.multi_agent.roster import Roster, listing
from tfrl.environment.spec import EnvironmentSpec
from tfrl.evaluation.rules.rule import RANDOM
from tfrl.runs.settings.resolve import Resolved

_VALIDATION_GAMES = 100


def fit_validation(resolved: Resolved, flags: Mapping[str, Any], spec: EnvironmentSpec) -> Resolved:
    """Has a game validated by its rating, since its return says nothing. Flags come first."""
    config, roster, own = resolved.config, spec.roster, resolved.config.multi_agent
    if not roster or len(roster.seats) < 2:
        return resolved
    chosen, opponents = {*flags, *resolved.origins}, own.validation_opponents
    named: dict[str, Any] = {}
    # Where all get the same return, every game is a draw, and it is the rating that says nothing.
    has_winners = not roster.shares_rewards
    is_contest = roster.is_zero_sum or (own.self_play and has_winners)
    if "validation_opponents" not in chosen and is_contest:
        named["validation_opponents"] = opponents = (RANDOM,)
    changes: dict[str, Any] = {}
    if real_opponents(opponents) and has_winners:
        wanted = {"best_metric": RATING, "validation_episode_count": _VALIDATION_GAMES}
        changes = {name: value for name, value in wanted.items() if name not in chosen}
    config = dataclasses.replace(
        config,
        multi_agent=dataclasses.replace(own, **named),
        checkpoints=dataclasses.replace(config.checkpoints, **changes),
    )
    return Resolved(config, resolved.origins | dict.fromkeys(named | changes, "the game"))


def describe_roster(roster: Roster) -> str:
    kind = "who act at once" if roster.act_at_once else "who take turns"
    line = f"Agents: {len(roster.agents)}, {kind}"
    line += ". In random play, one's gain is the others' loss" * roster.is_zero_sum
    return line + ". In random play, all get the same return" * roster.shares_rewards


def describe_policy(roster: Roster, index: int) -> str:
    return f"Policy {roster.policies[index].name}, for {listing(roster.agents_of(index))}"
