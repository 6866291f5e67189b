"""The fixed opponents of games: random play, a user's rule, or another run's policies."""

import dataclasses
from collections.abc import Sequence

from tfrl.config.environment import real_opponents
from tfrl.environment.spec import EnvironmentSpec
from tfrl.evaluation.rules.rule import RuleEntry, agents_of
from tfrl.system.errors import UserError


def with_opponents(
    spec: EnvironmentSpec, entries: Sequence[str], flag: str, trusted: tuple[str, ...] = ()
) -> EnvironmentSpec:
    """The spec of an evaluation, in which these opponents, or else its own policies, play."""
    entries = real_opponents(entries)
    if (roster := spec.roster) is None:
        if entries:
            raise UserError(
                f"--{flag} needs a PettingZoo environment. To compare a single agent with "
                "another, give --baselines."
            )
        return spec
    if entries and len(roster.seats) < 2:
        raise UserError(f"--{flag} needs two sides, and there is only {roster.agents[0]}.")
    for entry in entries:
        if entries.count(entry) > 1:
            raise UserError(f"--{flag} names {entry} twice.")
    # A run samples its moves, or a game without chance would be the same every time.
    opponents = tuple(RuleEntry(each, flag, False, trusted) for each in entries)
    for opponent in opponents:
        for agent in agents_of(spec):
            opponent.check(*agent)
    return dataclasses.replace(
        spec,
        roster=dataclasses.replace(roster, opponents=opponents, pool_share=0.0),
        uses_tensorflow=spec.uses_tensorflow or any(each.run for each in opponents),
    )
