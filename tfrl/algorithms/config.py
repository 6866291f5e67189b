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
from tfrl.config.replay import OffPolicyConfig, ReplayConfig, TargetConfig
from tfrl.config.run import RunConfig
from tfrl.system.errors import UserError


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
    off_policy: OffPolicyConfig
    targets: TargetConfig
    demonstrations: DemonstrationConfig
    own: Any
    """The algorithm's own section, of its `config_type`."""
    settings: Mapping[str, Any]
    """Every flag by name, for users' classes."""

    # These follow from the algorithm and the features.
    is_off_policy: bool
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
    def uses_composites(self) -> bool:
        return self.has_store or self.returns.episode_return

    @property
    def trains_critic_in_replay(self) -> bool:
        return self.is_off_policy or self.replay.train_critic_when_replaying

    def refuse_if_off_policy(self, flag: str, reason: str) -> None:
        if self.is_off_policy:
            raise UserError(f"{self.name} does not work with --{flag}: {reason}.")
