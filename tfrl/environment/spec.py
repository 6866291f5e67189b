"""The description of an environment that the rest of tfrl works from."""

import copy
import functools
import math
from dataclasses import dataclass, replace
from typing import Any

import gymnasium as gym
import numpy as np

from tfrl.config.environment import EnvironmentConfig
from tfrl.environment.contract.values import ValueCheck
from tfrl.environment.items import Items
from tfrl.environment.multi_agent.roster import PolicySpaces, Roster, blank_heads
from tfrl.environment.multi_agent.turns import TURN, Turn
from tfrl.spaces.actions import ActionSpec
from tfrl.spaces.context import CONTEXT, Context
from tfrl.spaces.observations import Observation, ObservationSpec
from tfrl.spaces.pointers import named_sets, with_pointers
from tfrl.system.lazy import tf
from tfrl.system.seeds import short_seed


@dataclass(frozen=True)
class EnvironmentSpec:
    """An environment's settings, spaces and abilities, as `probe.describe` found them."""

    config: EnvironmentConfig
    training: bool
    """Whether a data-set environment uses its training split, rather than its test split."""
    observations: ObservationSpec
    actions: ActionSpec
    mask_source: str | None = None
    """Where the environment gives a mask of its own."""
    items: Items | None = None
    """If the environment is a data set."""
    description: tuple[str, ...] = ()
    """The environment's own lines for the start-up summary."""
    step_limit: int | None = None
    frames_per_second: float | None = None
    is_graph_world: bool = False
    has_statistics: bool = False
    needs_short_seeds: bool = False
    """Whether it refuses seeds above 32 bits, as np.random.seed and many simulators do."""
    action_names: tuple[str, ...] = ()
    """The names of a Discrete space's options, if the environment gives them."""
    title: str = ""
    """What pictures call the environment."""
    snapshot_size: int = 0
    """Bytes of the environment's state, if replay stores it."""
    reward_shape: tuple[int, ...] = ()
    agent_count: int = 1
    shared_generators: frozenset[str] = frozenset()
    """The generators outside the instance that its episodes draw from."""
    draws_when_made: bool = False
    """Whether its constructor draws from a global generator."""
    drops_seed: bool = False
    """Whether its reset(), or a wrapper's, fails to pass the seed on to `np_random`."""
    uses_tensorflow: bool = False
    step_seconds: float = 0.0
    """How long a step took in the survey."""
    interference: str = ""
    """Why only one instance may be open at a time; empty if several may."""
    reaches_out: bool = False
    """Whether its steps write or wait, as they do with a file or another program."""
    is_repeatable: bool = True
    """Whether a seed and the actions decide an episode, on any instance."""
    fingerprint: str = ""
    """A hash of the survey's episode. Empty if new instances play it differently."""
    replays_exactly: bool = True
    """Whether another process can repeat an episode from its seed and actions."""
    keeps_final_mask: bool = False
    """Whether rollouts hold the mask that follows each decision, as Q targets need."""
    maps_visits: bool = False
    """Whether heatmaps show a reward for first visits, which takes a map of the world."""
    roster: Roster | None = None
    """A PettingZoo environment's agents and policies. The spaces above are then the joint ones."""

    @functools.cached_property
    def value_check(self) -> ValueCheck:
        """One for all threads, so that they warn once between them."""
        return ValueCheck(self.observations, self.config.strict_contract)

    @functools.cached_property
    def context(self) -> Context:
        config, float_type = self.config, self.observations.float_type
        return Context(
            self.actions, float_type, config.history_input, config.repeats, config.switching
        )

    @functools.cached_property
    def lineup(self) -> Roster:
        """Who plays: the roster, or else a game of one."""
        only = PolicySpaces("policy", self.observations, self.actions, self.mask_source)
        return self.roster or Roster(("agent",), (0,), (only,))

    @property
    def policy_names(self) -> list[str]:
        return [each.name for each in self.lineup.policies]

    def blank_context(self, *leading: int) -> np.ndarray:
        size, dtype = self.context.size, self.context.first.dtype
        if not self.roster:
            return np.zeros((*leading, size), dtype)
        # Networks read the history as it is, so it needs their type.
        return np.zeros((*leading, size + len(Turn)), dtype if size else np.float64)

    def blank_observation(self, *leading: int) -> Observation:
        zeros, context = self.observations.zeros(*leading), self.blank_context(*leading)
        return zeros | {CONTEXT: context} if context.shape[-1] else zeros

    def of_policy(self, index: int) -> "EnvironmentSpec":
        """The spec as one policy sees it: that of a single agent."""
        if not self.roster:
            return self
        _, observations, actions, mask_source = self.roster.policies[index]
        return replace(
            self,
            observations=observations,
            actions=actions.with_form(self.actions.form),
            mask_source=mask_source,
            keeps_final_mask=self.keeps_final_mask and bool(mask_source or actions.named_pointers),
            roster=None,
        )

    def for_replaying(self) -> "EnvironmentSpec":
        """The spec for repeating an episode, whose recorded actions include any opponents'."""
        return replace(self, roster=self.roster and replace(self.roster, opponents_move=False))

    def own_observation(self, policy: int, joint: Observation) -> Observation:
        """The observations [...] of one policy's turns, as `of_policy(policy)` describes them."""
        own, context = self.lineup.own_heads(policy, joint), self.of_policy(policy).context
        return own | {CONTEXT: joint[CONTEXT][..., : context.size]} if context.size else own

    def joint_observations(self, agent: int, own: Observation, rewards: np.ndarray) -> Observation:
        """The inverse of `own_observation`, for an agent's trajectory [L + 1, ...]. rewards [L]."""
        if not self.roster:
            return own
        policy, count = self.roster.policy_of[agent], len(rewards) + 1
        blank, names = blank_heads(self.observations), self.roster.head_names(policy)
        joint = {name: each[None].repeat(count, 0) for name, each in blank.items()}
        turn, history = self.blank_context(count), own.get(CONTEXT, np.empty((count, 0)))
        turn[:, : history.shape[1]], turn[0, Turn.IS_FIRST] = history, 1
        turn[:, Turn.AGENT], turn[:, Turn.POLICY], turn[1:, Turn.REWARD] = agent, policy, rewards
        return joint | {name: own[key] for key, name in names.items()} | {TURN: turn}

    def agent_of(self, observation: Observation) -> Any:
        """Int32 [...]: whose turn each row is, in `lineup.agents`. It takes arrays or tensors."""
        return self._turn_column(observation, Turn.AGENT)

    def policy_of(self, observation: Observation) -> Any:
        """As `agent_of`, in `lineup.policies`."""
        return self._turn_column(observation, Turn.POLICY)

    def is_opponent(self, observation: Observation) -> Any:
        """Bool [...]: the turns of past versions and of fixed opponents."""
        return self._turn_column(observation, Turn.IS_OPPONENT) > 0

    def _turn_column(self, observation: Observation, column: Turn) -> Any:
        if not self.roster:
            head = self.observations.heads[0]
            shape = tuple(observation[head.name].shape)
            return np.zeros(shape[: len(shape) - len(head.shape)], np.int32)
        values = observation[TURN][..., int(column)]
        is_array = isinstance(values, np.ndarray)
        return values.astype(np.int32) if is_array else tf.cast(values, tf.int32)

    @property
    def depends_on_history(self) -> bool:
        """Whether new instances agree with each other, and a used one plays other episodes."""
        return bool(self.fingerprint) and not self.is_repeatable

    @property
    def opponent_names(self) -> list[str]:
        return [str(each.name) for each in self.lineup.opponents]

    @property
    def turns_per_round(self) -> int:
        """The steps in which each agent can make one decision."""
        return len(self.lineup.agents)

    @property
    def component_count(self) -> int:
        """The size of a reward vector; 0 for a scalar reward."""
        return math.prod(self.reward_shape) if self.reward_shape else 0

    @property
    def paid_count(self) -> int:
        """The parts of a step's reward that a manipulator sees apart; 0 if it sees the whole.

        They are a vector's components or, since a turn may pay several, each agent's reward.
        """
        is_by_agent = self.roster and self.config.extrinsic_reward_manipulator != "identity"
        return self.turns_per_round if is_by_agent else self.component_count

    def usable_seed(self, seed: int) -> int:
        return short_seed(seed) if self.needs_short_seeds and seed >> 31 else seed

    @functools.cached_property
    def mask_size(self) -> int:
        """0 unless the environment has masks, or the length of a set limits the options."""
        has_pointers = any(each.actions.named_pointers for each in self.lineup.policies)
        return self.actions.logit_count if self.mask_source or has_pointers else 0

    @property
    def value_mask_size(self) -> int:
        """The mask's size if a state's value depends on it, as the best Q-value does; else 0."""
        return self.mask_size if self.actions.has_q_values else 0


def observed(space: gym.Space, config: EnvironmentConfig, float_type: str) -> ObservationSpec:
    """The observation space as the agent sees it under these settings."""
    shaping = config.observation_keys, config.frame_stack, config.image_layout
    of_sets = named_sets(config.action_entities), config.ordered_sequences
    return ObservationSpec(space, float_type, config.refuse, *shaping, *of_sets)


def agent_spaces(
    config: EnvironmentConfig, observation: gym.Space, action: gym.Space, float_type: str
) -> tuple[ObservationSpec, ActionSpec]:
    observations = observed(observation, config, float_type)
    actions = ActionSpec(copy.deepcopy(action))  # The environment's own may change in place.
    return observations, with_pointers(actions, observations, config.action_entities)
