"""The fixed opponents of games: random play, a user's rule, or another run's policies."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tfrl.config.environment import real_opponents
from tfrl.environment.multi_agent.roster import Player
from tfrl.environment.spec import EnvironmentSpec
from tfrl.evaluation.rules.playing import ask
from tfrl.evaluation.rules.rule import RANDOM, AgentRule, Rule, check_fits, open_rule
from tfrl.exporting.opponent import load_opponent
from tfrl.runs.folder import RunFolder
from tfrl.runs.spaces_file import read_spaces
from tfrl.spaces.actions import Action
from tfrl.system.errors import UserError
from tfrl.system.files import user_path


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
    opponents = tuple(FixedOpponent(each, flag, trusted) for each in entries)
    for opponent in opponents:
        for agent, policy in zip(roster.agents, roster.policy_of, strict=True):
            opponent.check(spec.of_policy(policy), agent)
    return dataclasses.replace(
        spec,
        roster=dataclasses.replace(roster, opponents=opponents, pool_share=0.0),
        uses_tensorflow=spec.uses_tensorflow or any(map(_is_run, entries)),
    )


class FixedOpponent(NamedTuple):
    """An `Opponent`, which each process opens for itself."""

    name: str
    flag: str
    trusted: tuple[str, ...]

    @property
    def _folder(self) -> RunFolder:
        return RunFolder(user_path(self.name))

    def check(self, spec: EnvironmentSpec, agent: str) -> None:
        """Refuses what could not play this agent, without loading any weights."""
        if _is_run(self.name):
            check_fits(self._folder, self.flag, spec, self._their_agent(agent))
        else:
            open_rule(self.name, self.flag, spec)

    def open_player(self, spec: Any, agent: str) -> Player:
        if not _is_run(self.name):
            return _RulePlayer(open_rule(self.name, self.flag, spec))
        own = self._their_agent(agent)
        loaded = load_opponent(self._folder, "latest", own, self.trusted)
        # It samples, or a game without chance would be the same every time.
        return _RulePlayer(AgentRule(self.name, loaded, greedy=False))

    def _their_agent(self, agent: str) -> str | None:
        """A run with one policy plays any agent of its spaces, whatever it called its own."""
        game = read_spaces(self._folder).game
        return agent if game and len(game.policies) > 1 else None


class _RulePlayer(NamedTuple):
    rule: Rule

    def reset(self, generator: np.random.Generator) -> None:
        self.rule.reset(generator)

    def decide(self, turn: Any, reward: float) -> Action:
        choices, numbers = ask(self.rule, turn, reward)[1]
        return Action(choices[None], numbers[None])


def _is_run(entry: str) -> bool:
    return entry != RANDOM and RunFolder(user_path(entry)).is_run()
