"""`LearningConfig`: the settings that an algorithm and its features work from."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from tfrl.algorithms.ops.schedules import Budget
from tfrl.config.demonstrations import DemonstrationConfig
from tfrl.config.environment import EnvironmentConfig
from tfrl.config.learning import (
    BatchConfig,
    EntropyConfig,
    OptimizerConfig,
    ReturnConfig,
    ValueHead,
)
from tfrl.config.network import NetworkConfig, NormalizerConfig
from tfrl.config.replay import OffPolicyConfig, ReplayConfig
from tfrl.config.run import RunConfig
from tfrl.environment.spec import EnvironmentSpec
from tfrl.experience.batch import Window
from tfrl.networks.estimators.declaration import Declaration, NetworkMaker, Networks
from tfrl.networks.plan import plan_network

FRESH, REPLAYED = "fresh", "replayed"
_LONGEST_LOOKAHEAD = 48
"""At the default discount and trace decay, a reward so far ahead has a twentieth of its weight."""


@dataclass(frozen=True)
class LearningConfig:
    """The sections of settings that learning needs, and the values derived from them."""

    name: str
    """The algorithm's name, for messages."""
    run: RunConfig
    environment: EnvironmentConfig
    batches: BatchConfig
    network: NetworkConfig
    normalizers: NormalizerConfig
    returns: ReturnConfig
    entropy: EntropyConfig
    optimizer: OptimizerConfig
    replay: ReplayConfig
    updates: OffPolicyConfig
    demonstrations: DemonstrationConfig
    settings: Mapping[str, Any]
    """Every flag by name, as algorithms read them."""

    # These follow from the algorithm and the features.
    network_type: type[Networks] | None
    is_off_policy: bool
    is_offline: bool
    """Whether it learns from demonstrations alone."""
    is_asynchronous: bool
    has_store: bool
    fine_tunes: bool
    """Whether an on-policy algorithm starts from a clone of demonstrations."""
    reward_heads: tuple[ValueHead, ...]
    """How the extrinsic reward is discounted, then the intrinsic reward if there is one."""
    value_heads: tuple[ValueHead, ...]
    """The critic's heads. One head may learn the sum of both rewards."""
    composite_length: int
    warmup_steps: int
    """Steps at the start that only update the normalisers."""
    counts_visits: bool
    """Whether the intrinsic reward is paid only for an episode's first visit to an observation."""

    @property
    def budget(self) -> Budget:
        return Budget(self.run.max_timestep, self.optimizer.earlier_budgets)

    @property
    def has_non_episodic_head(self) -> bool:
        """Whether some return is non-episodic, and so needs the observation after each reset."""
        return not all(head.is_episodic for head in self.value_heads)

    @property
    def replays(self) -> bool:
        """Whether it has replayed updates. Auxiliary tasks keep a store without any."""
        return self.has_store and (self.is_off_policy or self.replay.replay_mean > 0)

    @property
    def uses_composites(self) -> bool:
        return self.has_store or self.returns.episode_return

    @property
    def trains_critic_in_replay(self) -> bool:
        return self.is_off_policy or self.replay.train_critic_when_replaying

    @property
    def main_source(self) -> str:
        """The kind of minibatch that each run of this algorithm learns from."""
        return REPLAYED if self.is_off_policy else FRESH

    @property
    def lookahead(self) -> int:
        """--replay_lookahead as it takes effect. Past a trajectory's end, there is only padding."""
        if self.is_off_policy or not self.replays:
            return 0
        ahead = self.replay.replay_lookahead
        usual = min(self.batches.batch_size // 2, _LONGEST_LOOKAHEAD)
        room = max(0, self.composite_length - self.replay.replay_sequence_length)
        return min(usual if ahead is None else ahead, room)

    @property
    def window(self) -> Window:
        """The rows that a draw from the replay store reads."""
        length = self.replay.replay_sequence_length
        if not self.is_off_policy:
            return Window(length, after=self.lookahead)
        length = length if self.network.network_has_internal_state else 1
        return Window(length, before=length // 2, after=(self.returns.n_step or 1) - 1)

    def declare_networks(self, spec: EnvironmentSpec) -> Declaration | None:
        """The algorithm's own networks, if it has any. spec: that of one policy."""
        if self.network_type is None:
            return None
        is_dense = plan_network(self.network, spec.observations).is_dense
        make = NetworkMaker(self.name, self.settings, spec, is_dense)
        return Declaration(self.network_type, make)

    def state_size(self, spec: EnvironmentSpec) -> int:
        """The width of the network's recurrent state, found without building it."""
        network, cores = self.network, []
        for own in map(spec.of_policy, range(len(spec.policy_names))):
            towers = 1 + plan_network(network, own.observations).is_separate
            declared = self.declare_networks(own)
            cores.append(len(declared.remembering) if declared else towers)
        vectors = 2 if network.recurrent_cell == "lstm" else 1
        return max(cores) * vectors * network.recurrent_size * network.network_has_internal_state
