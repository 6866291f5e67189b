"""An environment's agents, the policies that they act by, and the spaces of all those together.

A batch has one layout, so with several policies it holds the heads of each, side by side. A row
fills only those of the policy whose turn it is.
"""

import copy
import dataclasses
import fnmatch
import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
from gymnasium import spaces

from tfrl.spaces.actions import Action, ActionSpec
from tfrl.spaces.observations import Observation, ObservationSpec
from tfrl.system.errors import UserError, suggestion

_OWN_POLICY = "*"


class PolicySpaces(NamedTuple):
    """What the agents of one policy see and do."""

    name: str
    observations: ObservationSpec
    actions: ActionSpec
    mask_source: str | None = None


class Columns(NamedTuple):
    """Where one policy's part lies in the joint action, mask and policy vectors."""

    choices: slice
    numbers: slice
    logits: slice


class Player(Protocol):
    """Plays one agent for an opponent, through one episode at a time."""

    def reset(self, generator: np.random.Generator) -> None: ...

    def choose(self, turn: Any) -> tuple[Any, Action]:
        """For an `AgentTurn`, a legal action in its own space: as given, and flat [1, ...]."""


class Opponent(Protocol):
    """A fixed opponent. It travels to other processes with the spec."""

    @property
    def name(self) -> str: ...

    def open_player(self, spec: Any, agent: str) -> Player:
        """spec: the `EnvironmentSpec` of the agent's policy."""


@dataclass(frozen=True)
class Roster:
    agents: tuple[str, ...]
    policy_of: tuple[int, ...]
    """Each agent's index in `policies`."""
    policies: tuple[PolicySpaces, ...]
    act_at_once: bool = False
    is_zero_sum: bool = False
    """Whether in random play one agent's gain was the others' loss, as in a game that is won."""
    shares_rewards: bool = False
    """Whether in random play the returns varied, but were always the same for everyone."""
    pays_late: bool = False
    """Whether random play found an agent that was paid after it had left."""
    pool_share: float = 0.0
    """The chance that an episode's other seats go to a past version of the policies."""
    opponents: tuple[Opponent, ...] = ()
    """In an evaluation, they take the other seats in turn."""
    opponents_move: bool = True
    """False in a replay, which is given their recorded actions."""

    @functools.cached_property
    def has_several_policies(self) -> bool:
        """If so, the joint spaces hold each policy's own under its name."""
        return len(self.policies) > 1

    @functools.cached_property
    def seat_of(self) -> tuple[int, ...]:
        """Each agent's side in a game. With several policies, the agents of one are a team."""
        return self.policy_of if self.has_several_policies else tuple(range(len(self.agents)))

    @functools.cached_property
    def seats(self) -> tuple[str, ...]:
        """Each side's name: its agent's, or a team's policy's."""
        if not self.has_several_policies:
            return self.agents
        teams = [self.agents_of(index) for index in range(len(self.policies))]
        named = zip(teams, self.policies, strict=True)
        return tuple(policy.name if len(team) > 1 else team[0] for team, policy in named)

    def agents_of(self, policy: int) -> list[str]:
        return [a for a, own in zip(self.agents, self.policy_of, strict=True) if own == policy]

    def find_agent(self, name: object) -> int:
        """The agent of this name, or the first of this policy. None will do with one policy."""
        known = {p.name: self.policy_of.index(index) for index, p in enumerate(self.policies)}
        known |= {agent: index for index, agent in enumerate(self.agents)}
        if name is None and not self.has_several_policies:
            return 0
        if name is not None and str(name) in known:
            return known[str(name)]
        listed = f"Name one with --agent, or agent= in Python: {listing(self.agents)}."
        if name is None:
            raise UserError(f"This run has {len(self.policies)} policies. {listed}")
        raise UserError(f"This run has no agent '{name}'.{suggestion(str(name), known)} {listed}")

    def joint_name(self, policy: int, head: str) -> str:
        return f"{self.policies[policy].name}/{head}" if self.has_several_policies else head

    def head_names(self, policy: int) -> dict[str, str]:
        """The joint name of each head that the policy's actor or critic sees, by its own."""
        own = self.policies[policy].observations
        names = {head.name: self.joint_name(policy, head.name) for head in own.heads}
        return names | {head.name: head.name for head in own.state_heads}

    def own_heads(self, policy: int, joint: dict[str, Any]) -> dict[str, Any]:
        """One policy's entries, under its own names, of anything that is keyed by joint heads."""
        return {own: joint[name] for own, name in self.head_names(policy).items() if name in joint}

    @functools.cached_property
    def columns(self) -> list[Columns]:
        counts = [
            (each.actions.choice_count, each.actions.number_count, each.actions.logit_count)
            for each in self.policies
        ]
        edges = np.cumsum([(0, 0, 0), *counts], 0).tolist()
        return [Columns(*map(slice, edges[i], edges[i + 1])) for i in range(len(counts))]

    def own_action(self, policy: int, joint: Action) -> Action:
        own = self.columns[policy]
        return Action(joint.choices[..., own.choices], joint.numbers[..., own.numbers])

    def decode(self, joint: Action, agents: list[int]) -> list[Any]:
        """Of B joint actions, only the part of each mover's policy, under that policy's name."""
        policies = [self.policy_of[each] for each in agents]
        own = {i: self.policies[i].actions.decode(self.own_action(i, joint)) for i in set(policies)}
        return [{self.policies[i].name: own[i][row]} for row, i in enumerate(policies)]

    def joint_action(self, policy: int, own: Action) -> Action:
        """The inverse of `own_action` for own [N, ...]. The other policies' parts are zeros."""
        if not self.has_several_policies:
            return own
        last, count = self.columns[-1], len(own.choices)
        choices = np.zeros((count, last.choices.stop), np.int32)
        joint = Action(choices, np.zeros((count, last.numbers.stop)))
        for part, values in zip(self.own_action(policy, joint), own, strict=True):
            part[:] = values
        return joint

    def joint_observations(self) -> ObservationSpec:
        if not self.has_several_policies:
            return self.policies[0].observations
        joint = copy.copy(self.policies[0].observations)
        joint.space = spaces.Dict([(p.name, p.observations.space) for p in self.policies])
        joint.heads, joint.names = [], {}
        for index, (policy, own, *_) in enumerate(self.policies):
            for head in own.heads:
                name = self.joint_name(index, head.name)
                joint.heads.append(dataclasses.replace(head, name=name, path=(policy, *head.path)))
                names = own.names[head.name]
                joint.names[name] = names._replace(title=self.joint_name(index, names.title))
        return joint

    def joint_actions(self) -> ActionSpec:
        if not self.has_several_policies:
            return self.policies[0].actions
        return ActionSpec(spaces.Dict([(each.name, each.actions.space) for each in self.policies]))

    def active_parts(self) -> np.ndarray:
        """Bool [policies, choices + numbers]: the parts of the joint action that each takes."""
        last = self.columns[-1]
        active = np.zeros((len(self.policies), last.choices.stop + last.numbers.stop), bool)
        for row, own in zip(active, self.columns, strict=True):
            row[own.choices] = row[last.choices.stop :][own.numbers] = True
        return active


def assign_policies(
    agents: Sequence[str], spaces: Sequence[Any], given: Mapping[str, Any]
) -> list[str]:
    """Each agent's policy under --agent_policies. spaces: each agent's, in a comparable form."""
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
    return agent if policy == _OWN_POLICY else policy


def _free_name(group: list[str], agents: Sequence[str], taken: list[str]) -> str:
    """What the agents' names have in common, as `player` of player_0 and player_1."""
    stems = {each.rstrip("_- 0123456789") for each in group}
    name = stems.pop() if len(stems) == 1 else "shared"
    if len(group) == 1 or not name or name in taken or (name in agents and name not in group):
        name = group[0]
    while name in taken:
        name += "_"
    return name


def blank_heads(observations: ObservationSpec) -> Observation:
    """Values for the heads of a policy whose turn it is not. They pass the checks of the space."""
    return {
        head.name: np.clip(0, head.low, head.high).astype(head.dtype) for head in observations.heads
    }


def listing(names: Any, most: int = 12) -> str:
    """Names for a message, without filling the screen."""
    shown = ", ".join(names[:most])
    return f"{shown} and {len(names) - most} more" if len(names) > most else shown
