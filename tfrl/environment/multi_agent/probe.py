"""Finds a PettingZoo environment's agents, spaces and masks by playing it briefly."""

import copy
import dataclasses
import functools
from typing import Any

import gymnasium as gym
import numpy as np

from tfrl.config.environment import EnvironmentConfig
from tfrl.environment.contract.generators import ALL_GENERATORS, PrivateGenerators
from tfrl.environment.multi_agent.adapters import TurnTaking
from tfrl.environment.multi_agent.random_play import RandomPlay
from tfrl.environment.multi_agent.roster import PolicySpaces, Roster, assign_policies
from tfrl.environment.names import with_names
from tfrl.environment.spec import EnvironmentSpec, observed
from tfrl.spaces import masks
from tfrl.spaces.actions import ActionSpec
from tfrl.spaces.observations import ObservationSpec
from tfrl.spaces.turns import STATE
from tfrl.system import seeds
from tfrl.system.errors import EnvironmentFailure, EnvironmentHung, UserError
from tfrl.system.watchdog import SECONDS_TO_START, watched


def describe_game(
    env: TurnTaking, config: EnvironmentConfig, float_type: str, training: bool
) -> EnvironmentSpec:
    generators = PrivateGenerators(env, ALL_GENERATORS)
    generators.seed(0)
    try:
        return generators.around(_describe)(env, config, float_type, training)
    except (UserError, EnvironmentHung):
        raise
    except (Exception, SystemExit) as error:
        raise EnvironmentFailure(f"{config.env_type} failed in random play.") from error


def game_spec(
    config: EnvironmentConfig, training: bool, roster: Roster, **abilities: Any
) -> EnvironmentSpec:
    """The spec of the joint spaces."""
    sources = dict.fromkeys(each.mask_source for each in roster.policies if each.mask_source)
    # A manipulator must see each agent's reward, where several are paid in one step.
    by_agent = config.extrinsic_reward_manipulator != "identity"
    return EnvironmentSpec(
        config,
        training,
        roster.joint_observations(),
        roster.joint_actions(),
        " and ".join(sources) or None,
        reward_shape=(len(roster.agents),) if by_agent else (),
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
        observations = observed(observation, config, float_type)
        actions = ActionSpec(copy.deepcopy(action))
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
    try:
        env.reset(seed=first)
        needs_short_seeds = False
    except (UserError, EnvironmentHung):
        raise
    except Exception:  # Any other cause recurs below.
        needs_short_seeds = True
        env.reset(seed=seeds.short_seed(first))
    roster = _declared_roster(env, config, float_type)
    own, play = config.multi_agent, RandomPlay(env, roster)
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
    return game_spec(
        config,
        training,
        roster,
        step_limit=env.step_limit * len(env.agents) if env.step_limit else None,
        frames_per_second=_turns_per_second(env),
        has_statistics=env.has_wrapper_attr("get_statistics"),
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
    return Roster(agents, tuple(map(order.index, names)), policies, _act_at_once(env))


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


def _turns_per_second(env: TurnTaking) -> float | None:
    """Where all agents act at once, a frame lasts for a turn of each."""
    rate = env.metadata.get("render_fps")
    return rate * len(env.agents) if rate and _act_at_once(env) else rate


def _act_at_once(env: TurnTaking) -> bool:
    return env.is_parallel or bool(env.metadata.get("is_parallelizable"))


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
