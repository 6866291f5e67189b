"""Finds a PettingZoo environment's agents, spaces and masks by playing it briefly."""

import dataclasses
import functools
from typing import Any

import gymnasium as gym
import numpy as np

from tfrl.config.environment import EnvironmentConfig
from tfrl.environment.contract.generators import ALL_GENERATORS, PrivateGenerators
from tfrl.environment.episodes import DEFAULT_STEP_CAP
from tfrl.environment.failures import failing_as, succeeds
from tfrl.environment.multi_agent.adapters import AgentView, Progress, TurnTaking
from tfrl.environment.multi_agent.roster import PolicySpaces, Roster, assign_policies
from tfrl.environment.multi_agent.turns import STATE
from tfrl.environment.names import with_names
from tfrl.environment.spec import EnvironmentSpec, agent_spaces
from tfrl.spaces import masks
from tfrl.spaces.observations import MASK_KEY, ObservationSpec
from tfrl.spaces.pointers import check_sets_exist
from tfrl.system import seeds
from tfrl.system.errors import UserError, one_line
from tfrl.system.watchdog import SECONDS_TO_START, watched

_FIRST_EPISODES, _FIRST_TURNS = 8, 600
"""The first look ends at whichever comes first."""
_MOST_EPISODES = 32
"""Random chess is drawn five times in six."""
_EPISODES_FOR_ZERO, _EPISODES_FOR_CONSTANT = 4, 16
"""Fewer might have the same total by chance."""


def describe_game(
    env: TurnTaking, config: EnvironmentConfig, float_type: str, training: bool
) -> EnvironmentSpec:
    generators = PrivateGenerators(env, ALL_GENERATORS)
    generators.seed(0)
    with failing_as(f"{config.env_type} failed in random play."):
        return generators.around(_describe)(env, config, float_type, training)


def game_spec(
    config: EnvironmentConfig, training: bool, roster: Roster, **abilities: Any
) -> EnvironmentSpec:
    """The spec of the joint spaces."""
    sources = dict.fromkeys(each.mask_source for each in roster.policies if each.mask_source)
    return EnvironmentSpec(
        config,
        training,
        roster.joint_observations(),
        roster.joint_actions(),
        " and ".join(sources) or None,
        roster=roster,
        **abilities,
    )


def policy_spaces(
    name: str,
    observation: gym.Space,
    action: gym.Space,
    state: gym.Space | None,
    config: EnvironmentConfig,
    float_type: str,
) -> PolicySpaces:
    try:
        observations, actions = agent_spaces(config, observation, action, float_type)
    except UserError as error:
        raise UserError(f"For the policy {name}: {error}") from None
    if state is not None:
        observations.state_space = state
        observations.state_heads = [
            dataclasses.replace(head, name="/".join([STATE, *map(str, head.path)]))
            for head in ObservationSpec(state, float_type, config.refuse).heads
        ]
    return PolicySpaces(name, observations, actions)


@watched(SECONDS_TO_START)
def _describe(
    env: TurnTaking, config: EnvironmentConfig, float_type: str, training: bool
) -> EnvironmentSpec:
    env.refuse = config.refuse
    first = seeds.episode_seed(1, seeds.Purpose.PROBE, 0)
    if needs_short_seeds := not succeeds(lambda: env.reset(seed=first)):  # Other causes recur.
        env.reset(seed=seeds.short_seed(first))
    roster = _declared_roster(env, config, float_type)
    try:
        own, play = config.multi_agent, RandomPlay(env, roster)
    except LookupError as error:
        for hint in filter(None, (each.actions.naming_hint for each in roster.policies)):
            raise UserError(f"Random play failed with {one_line(error)}. {hint}") from None
        raise
    if training and not own.validation_opponents and len(roster.seats) > 1:
        play.settle_kind_of_game()  # It decides how checkpoints are compared.
    policies = tuple(
        _named(env, roster, index, config, training)._replace(mask_source=play.mask_source(index))
        for index in range(len(roster.policies))
    )
    roster = dataclasses.replace(
        roster,
        policies=policies,
        is_zero_sum=play.is_zero_sum,
        shares_rewards=play.shares_rewards,
        pays_late=play.pays_late,
        pool_share=own.self_play_pool_share if own.self_play and len(roster.seats) > 1 else 0.0,
    )
    rate = env.metadata.get("render_fps")
    if rate and roster.act_at_once:  # A frame lasts for a turn of each agent.
        rate = rate * len(env.agents)
    return game_spec(
        config,
        training,
        roster,
        step_limit=env.step_limit * len(env.agents) if env.step_limit else None,
        frames_per_second=rate,
        needs_short_seeds=needs_short_seeds,
        title=str(env.metadata.get("name") or type(env.game.unwrapped).__name__),
    )


def _declared_roster(env: TurnTaking, config: EnvironmentConfig, float_type: str) -> Roster:
    agents = tuple(map(str, env.agents))
    if len(set(agents)) < len(agents):
        raise UserError("Two of the environment's possible_agents have the same name.")
    spaces = [(env.game.observation_space(a), env.game.action_space(a)) for a in env.agents]
    names = assign_policies(agents, spaces, config.multi_agent.agent_policies)
    state = _state_space(env.game) if config.multi_agent.central_critic else None
    order = list(dict.fromkeys(names))
    policies = tuple(
        policy_spaces(name, *spaces[names.index(name)], state, config, float_type) for name in order
    )
    check_sets_exist(config.action_entities, [each.observations for each in policies])
    act_at_once = env.is_parallel or bool(env.metadata.get("is_parallelizable"))
    return Roster(agents, tuple(map(order.index, names)), policies, act_at_once)


def _state_space(game: Any) -> gym.Space:
    try:
        state = game.state()
    except NotImplementedError:
        raise UserError(
            "--central_critic needs the environment's state() method, and it has none."
        ) from None
    declared = getattr(game, "state_space", None)
    if isinstance(declared, gym.Space):
        return declared
    if np.asarray(state).dtype.kind not in "biuf":
        raise UserError("--central_critic: declare a state_space, or return an array from state().")
    return gym.spaces.Box(-np.inf, np.inf, np.shape(state))


class _OneAgent(gym.Env):
    """One agent's spaces, and the hooks that name their parts, as `with_names` reads them."""

    def __init__(self, env: TurnTaking, agent: Any) -> None:
        self.observation_space = env.game.observation_space(agent)
        self.action_space = env.game.action_space(agent)
        for hook in ("get_observation_names", "get_action_names"):
            if found := masks.find_hook(env, hook):
                setattr(self, hook, functools.partial(found, agent))


def _named(
    env: TurnTaking, roster: Roster, index: int, config: EnvironmentConfig, training: bool
) -> PolicySpaces:
    policy, agent = roster.policies[index], env.agents[roster.policy_of.index(index)]
    plain = EnvironmentSpec(config, training, policy.observations, policy.actions)
    named = with_names(plain, _OneAgent(env, agent))
    return policy._replace(observations=named.observations, actions=named.actions)


class RandomPlay:
    """Finds a game's masks and how its rewards are related. It takes a first look when made."""

    def __init__(self, env: TurnTaking, roster: Roster) -> None:
        self._env, self._roster = env, roster
        self._sources: dict[int, str | None] = {}
        """For each policy that has had a turn."""
        self._generator = seeds.generator(0, "probe")
        self._results: list[np.ndarray] = []
        """[agents] for each episode that has ended: their returns."""
        self._turn: AgentView | None = None
        self._episodes = self._turns = 0
        self.pays_late = False
        while self._turns < _FIRST_TURNS and (self._turn or self._episodes < _FIRST_EPISODES):
            self._move()

    def settle_kind_of_game(self) -> None:
        """Plays on until it is clear whether the game is zero-sum. An episode that is longer than
        an evaluation's cap is judged there, as an evaluation would judge it.
        """
        env, limit = self._env, self._env.step_limit
        cap = max(DEFAULT_STEP_CAP // len(env.agents), _FIRST_TURNS)
        env.step_limit = min(limit or cap, cap)
        is_open = self._totals_agree()
        while is_open and (self._turn or self._needs_another_episode()):
            self._move()
        env.step_limit = limit

    @property
    def is_zero_sum(self) -> bool:
        """A constant sum counts too, as when a win pays 1 and a loss 0."""
        if not (self._totals_agree() and np.any(self._results)):
            return False
        return self._totals_are_zero() or (
            len(self._results) >= _EPISODES_FOR_CONSTANT and self._returns_vary(axis=0)
        )

    @property
    def shares_rewards(self) -> bool:
        return self._returns_vary(axis=0) and not self._returns_vary(axis=1)

    def mask_source(self, policy: int) -> str | None:
        """For a policy that had no turn, it follows from its space or from the other policies."""
        _, observations, actions, _ = self._roster.policies[policy]
        if not actions.choice_count:
            return None
        if policy in self._sources:
            return self._sources[policy]
        if MASK_KEY in getattr(observations.space, "spaces", ()):
            return masks.OBSERVATION
        return masks.INFO if masks.INFO in self._sources.values() else None

    def _needs_another_episode(self) -> bool:
        is_spent = self._episodes >= _MOST_EPISODES or self._turns >= DEFAULT_STEP_CAP
        is_clear = self.is_zero_sum and len(self._results) >= _EPISODES_FOR_ZERO
        return self._totals_agree() and not (is_spent or is_clear)

    def _is_noticeable(self, differences: np.ndarray) -> bool:
        return bool(np.abs(differences).max() > 1e-6 * np.abs(self._results).max())

    def _totals_agree(self) -> bool:
        return len(self._results) < 2 or not self._is_noticeable(np.ptp(np.sum(self._results, 1)))

    def _totals_are_zero(self) -> bool:
        return not self._is_noticeable(np.sum(self._results, 1))

    def _returns_vary(self, axis: int) -> bool:
        """axis: 0 for between episodes, and 1 for between agents."""
        return bool(self._results) and self._is_noticeable(np.ptp(self._results, axis))

    @watched(SECONDS_TO_START)
    def _move(self) -> None:
        """Takes a turn, or begins the next episode."""
        if self._turn:
            self._turns += 1
            self._receive(self._env.step(self._action(self._turn)))
            return
        self._returns = np.zeros(len(self._roster.agents))
        self._episodes += 1
        self._receive(self._env.reset(seed=self._episodes - 1))

    def _receive(self, progress: Progress) -> None:
        self._turn, left = progress
        for view in filter(None, (*left, self._turn)):
            self._returns[view.agent] += view.reward
            self.pays_late |= view.is_late and bool(view.reward)
        if not self._turn and np.isfinite(self._returns).all():
            self._results.append(self._returns)

    def _action(self, turn: AgentView) -> Any:
        policy = self._roster.policy_of[turn.agent]
        actions = self._roster.policies[policy].actions
        source = masks.find_mask_source(gym.Env(), turn.observation, turn.info)
        self._sources[policy] = self._sources.get(policy) or source
        if not actions.choice_count:
            return actions.random(np.ones(0, bool), self._generator)
        mask = masks.current_mask(actions, None, turn.observation, turn.info)
        return actions.random(mask, self._generator)
