"""The description of an environment that the rest of tfrl works from."""

import functools
import math
from dataclasses import dataclass, replace

import gymnasium as gym
import numpy as np

from tfrl.config.environment import EnvironmentConfig
from tfrl.environment.contract.values import ValueCheck
from tfrl.environment.items import Items
from tfrl.environment.multi_agent.roster import Roster
from tfrl.spaces.actions import ActionSpec
from tfrl.spaces.context import Context
from tfrl.spaces.observations import Observation, ObservationSpec
from tfrl.spaces.turns import TURN, Turn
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

    def blank_observation(self, *leading: int) -> Observation:
        if self.roster:
            return self.observations.zeros(*leading) | {TURN: np.zeros((*leading, len(Turn)))}
        context = np.zeros((*leading, self.context.size), self.context.first.dtype)
        return self.context.add_to(self.observations.zeros(*leading), context)

    def of_policy(self, index: int) -> "EnvironmentSpec":
        """The spec as one of the roster's policies sees it: that of a single agent."""
        assert self.roster is not None
        _, observations, actions, mask_source = self.roster.policies[index]
        return replace(
            self,
            observations=observations,
            actions=actions,
            mask_source=mask_source,
            reward_shape=(),
            roster=None,
        )

    @property
    def depends_on_history(self) -> bool:
        """Whether new instances agree with each other, and a used one plays other episodes."""
        return bool(self.fingerprint) and not self.is_repeatable

    @property
    def opponent_names(self) -> list[str]:
        return [str(each.name) for each in self.roster.opponents] if self.roster else []

    @property
    def turns_per_round(self) -> int:
        """The steps in which each agent can make one decision."""
        return len(self.roster.agents) if self.roster else 1

    @property
    def component_count(self) -> int:
        """The size of a reward vector; 0 for a scalar reward."""
        return math.prod(self.reward_shape) if self.reward_shape else 0

    def usable_seed(self, seed: int) -> int:
        return short_seed(seed) if self.needs_short_seeds and seed >> 31 else seed

    @property
    def mask_size(self) -> int:
        return self.actions.logit_count if self.mask_source else 0

    @property
    def value_mask_size(self) -> int:
        """The mask's size if a state's value depends on it, as the best Q-value does; else 0."""
        return self.mask_size if self.actions.has_q_values else 0


def observed(space: gym.Space, config: EnvironmentConfig, float_type: str) -> ObservationSpec:
    """The observation space as the agent sees it under these settings."""
    shaping = config.observation_keys, config.frame_stack, config.image_layout
    return ObservationSpec(space, float_type, config.refuse, *shaping)
