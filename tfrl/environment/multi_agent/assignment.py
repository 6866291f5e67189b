"""Applies --agent_policies: decides which agents share a policy."""

import fnmatch
from collections.abc import Mapping, Sequence
from typing import Any

from tfrl.environment.multi_agent.roster import listing
from tfrl.system.errors import UserError, suggestion

OWN = "*"


def assign_policies(
    agents: Sequence[str], spaces: Sequence[Any], given: Mapping[str, Any]
) -> list[str]:
    """The name of each agent's policy. spaces: each agent's, in a form that compares equal."""
    for pattern, policy in given.items():
        if not isinstance(policy, str | int) or isinstance(policy, bool) or policy == "":
            raise UserError(
                f"--agent_policies maps each agent to a policy's name, and gives '{pattern}' "
                f'{policy!r:.60}. Write it as {{"{agents[0]}": "first"}}.'
            )
        if not any(_matches(agent, pattern) for agent in agents):
            raise UserError(
                f"--agent_policies: '{pattern}' matches none of {listing(agents)}."
                + suggestion(pattern, agents)
            )
    names = [_named_policy(agent, given) for agent in agents]
    for index in range(len(agents)):
        if not names[index]:
            group = [i for i, each in enumerate(names) if not each and spaces[i] == spaces[index]]
            name = _free_name([agents[i] for i in group], agents, names)
            names = [name if i in group else each for i, each in enumerate(names)]
        if spaces[first := names.index(names[index])] != spaces[index]:
            raise UserError(
                f"--agent_policies: {agents[first]} and {agents[index]} have different spaces, so "
                f"they cannot share the policy '{names[index]}'."
            )
    return names


def _matches(agent: str, pattern: str) -> bool:
    return agent == pattern or fnmatch.fnmatchcase(agent, pattern)


def _named_policy(agent: str, given: Mapping[str, Any]) -> str:
    """An agent's own entry counts before the patterns, and of those the first. Empty for none."""
    matching = (policy for pattern, policy in given.items() if _matches(agent, pattern))
    policy = str(given.get(agent, next(matching, "")))
    return agent if policy == OWN else policy


def _free_name(group: list[str], agents: Sequence[str], taken: list[str]) -> str:
    """What the agents' names have in common, as `player` of player_0 and player_1."""
    stems = {each.rstrip("_- 0123456789") for each in group}
    name = group[0] if not group[1:] else stems.pop() if len(stems) == 1 else "shared"
    if not name or name in taken or (name in agents and name not in group):
        name = group[0]
    while name in taken:
        name += "_"
    return name
