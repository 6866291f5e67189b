"""Adds several agents to a run: their policies, the central critic and self-play."""

import dataclasses

from tfrl.algorithms.compatibility import check_game
from tfrl.algorithms.config import LearningConfig
from tfrl.algorithms.feature import Feature, HookContext, UpdateHook
from tfrl.config.environment import EnvironmentConfig, MultiAgentConfig
from tfrl.environment.spec import EnvironmentSpec
from tfrl.features.multi_agent.model import SeveralPolicies
from tfrl.features.multi_agent.self_play import PoolKeeper
from tfrl.networks.layers.encoders import LayerMaker
from tfrl.networks.model import NetworkParts, PolicyModel
from tfrl.networks.network import Network
from tfrl.networks.opponent_pool import POOL, OpponentPool
from tfrl.system.errors import UserError

_SNAPSHOTS_IN_A_RUN = 40
_SWITCHES = ("agent_policies", "central_critic", "self_play", "validation_opponents")


class MultiAgent(Feature):
    """Always on, since it is the environment that has agents. With one, it adds nothing."""

    own: MultiAgentConfig

    def environment(self, config: EnvironmentConfig) -> EnvironmentConfig:
        return dataclasses.replace(config, multi_agent=self.own)

    def check_flags(self, config: LearningConfig) -> None:
        if self.own.central_critic and config.network.separate_actor_from_critic is False:
            raise UserError(
                "--central_critic needs a tower of its own, or the actor would see the state. "
                "Give --separate_actor_from_critic=auto."
            )

    def check_environment(self, config: LearningConfig, spec: EnvironmentSpec) -> None:
        if (roster := spec.roster) is None:
            for flag in _SWITCHES:
                if config.settings[flag]:
                    raise UserError(
                        f"--{flag} needs a PettingZoo environment, and {spec.config.env_type} is a "
                        "Gymnasium one."
                    )
            return
        check_game(config.settings)
        if not all(head.is_episodic for head in config.reward_heads):
            raise UserError(
                "With several agents, a return cannot go on past an episode: an agent may be "
                "absent from the next, or be an opponent in it. Give --episodic_extrinsic_return "
                "and --episodic_intrinsic_return."
            )
        for flag in ("self_play", "validation_opponents"):
            if config.settings[flag] and len(roster.seats) < 2:
                raise UserError(f"--{flag} needs two sides, and there is only {roster.agents[0]}.")

    def weight_count(self, input_size: int, tower_count: int) -> int:
        return self.own.self_play_pool_size * input_size if self.own.self_play else 0

    def make_model(self, parts: NetworkParts) -> PolicyModel | None:
        roster = parts.spec.roster
        return SeveralPolicies(parts) if roster and roster.has_several_policies else None

    def extend_network(self, config: LearningConfig, network: Network, make: LayerMaker) -> None:
        if self.own.self_play and network.spec.roster:
            acting = {k: v for k, v in network.variables.items() if network.model.acts_with(k)}
            pool = OpponentPool(acting, self.own.self_play_pool_size, network.dtype)
            network.opponent_pool = pool
            network.add_block(POOL, [pool])

    def update_hook(self, context: HookContext) -> UpdateHook | None:
        if not self.own.self_play:
            return None
        usual = context.config.run.max_timestep // _SNAPSHOTS_IN_A_RUN
        return PoolKeeper(context, self.own.self_play_interval or max(usual, 1))
