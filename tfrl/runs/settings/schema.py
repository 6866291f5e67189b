"""`TrainConfig`: every setting of a training run, gathered from the parts that declare them."""

import collections
import dataclasses
import functools
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

from tfrl.algorithms.agent_config import AgentConfig, assemble_agent_config
from tfrl.algorithms.feature import Feature
from tfrl.algorithms.registry import AlgorithmChoice
from tfrl.config.algorithms import (
    DQNConfig,
    IQLConfig,
    PPOConfig,
    SACConfig,
    TD3BCConfig,
    TD3Config,
)
from tfrl.config.demonstrations import DemonstrationConfig
from tfrl.config.environment import EnvironmentConfig, MultiAgentConfig, real_opponents
from tfrl.config.fields import flatten_config, settings_of
from tfrl.config.learning import BatchConfig, EntropyConfig, OptimizerConfig, ReturnConfig
from tfrl.config.network import NetworkConfig, NormalizerConfig
from tfrl.config.offline import OfflineConfig
from tfrl.config.outputs import CheckpointConfig, RecordingConfig, StatisticsConfig
from tfrl.config.replay import OffPolicyConfig, ReplayConfig, TargetConfig
from tfrl.config.run import ClusterConfig, RunConfig, split_evenly
from tfrl.features.auxiliary.config import AuxiliaryConfig
from tfrl.features.auxiliary.feature import AuxiliaryTasks
from tfrl.features.demonstrations.feature import FineTuning
from tfrl.features.ensemble.config import EnsembleConfig
from tfrl.features.ensemble.feature import Ensemble
from tfrl.features.hindsight.feature import Hindsight, HindsightConfig
from tfrl.features.multi_agent.feature import MultiAgent
from tfrl.features.novelty.config import NoveltyConfig
from tfrl.features.novelty.feature import Novelty


@dataclass(frozen=True)
class TrainConfig:
    """All settings of a run, one field for each section of flags.

    Only the commands and the run's files see all of it. Other parts get their own section.
    """

    run: RunConfig
    choice: AlgorithmChoice
    cluster: ClusterConfig
    environment: EnvironmentConfig
    batches: BatchConfig
    network: NetworkConfig
    normalizers: NormalizerConfig
    returns: ReturnConfig
    entropy: EntropyConfig
    optimizer: OptimizerConfig
    ppo: PPOConfig
    replay: ReplayConfig
    updates: OffPolicyConfig
    targets: TargetConfig
    td3: TD3Config
    sac: SACConfig
    dqn: DQNConfig
    iql: IQLConfig
    td3_bc: TD3BCConfig
    demonstrations: DemonstrationConfig
    offline: OfflineConfig
    novelty: NoveltyConfig
    auxiliary: AuxiliaryConfig
    ensemble: EnsembleConfig
    hindsight: HindsightConfig
    multi_agent: MultiAgentConfig
    checkpoints: CheckpointConfig
    statistics: StatisticsConfig
    recording: RecordingConfig

    def __post_init__(self) -> None:
        for feature in filter(lambda each: each.is_on, self.features):
            object.__setattr__(self, "environment", feature.environment(self.environment))

    @property
    def features(self) -> tuple[Feature, ...]:
        """Every optional feature, whether it is switched on or not."""
        return (
            MultiAgent(self.multi_agent),
            Novelty(self.novelty),
            AuxiliaryTasks(self.auxiliary),
            Ensemble(self.ensemble),
            Hindsight(self.hindsight),
            FineTuning(self.demonstrations),
        )

    @functools.cached_property
    def agent(self) -> AgentConfig:
        """The config that agents are built from. It imports user code, so check trust first."""
        sections = {each.name: getattr(self, each.name) for each in dataclasses.fields(self)}
        return assemble_agent_config(sections, flatten_config(self), self.features)

    def with_flags(self, **values: Any) -> "TrainConfig":
        """A copy with other values for these flags. They are neither parsed nor checked."""
        by_section: dict[str, dict[str, Any]] = collections.defaultdict(dict)
        for name, value in values.items():
            by_section[settings_of(TrainConfig)[name].section][name] = value
        sections = {k: dataclasses.replace(getattr(self, k), **v) for k, v in by_section.items()}
        return dataclasses.replace(self, **sections)

    def with_environment(self, **fields: Any) -> "TrainConfig":
        """As `with_flags`, for the environment's fields, some of which are no flags."""
        environment = dataclasses.replace(self.environment, **fields)
        return dataclasses.replace(self, environment=environment)

    def for_acting(self) -> "TrainConfig":
        """A copy without the user's classes that only learning needs, for tests and export."""
        return dataclasses.replace(self, choice=self.choice.for_acting())

    @property
    def task_name(self) -> str:
        """The environment or, without one, the log."""
        own = self.environment
        return PurePath(self.demonstrations.demonstrations).name if own.is_absent else own.env_type

    @property
    def validation_environment(self) -> EnvironmentConfig:
        return self._environment_with(self.checkpoints.validation_env_kwargs)

    @property
    def evaluated_environment(self) -> EnvironmentConfig:
        """The environment of tests."""
        own = self.checkpoints.test_env_kwargs
        return self.validation_environment if own is None else self._environment_with(own)

    @property
    def opponents(self) -> list[str]:
        """Whom validations play against, as tests do unless they name others."""
        return real_opponents(self.multi_agent.validation_opponents)

    @property
    def tests_on_validation_data(self) -> bool:
        """Whether tests, unless told otherwise, may play the data that validations choose by."""
        own = self.checkpoints
        return bool(own.validation_env_kwargs) and own.test_env_kwargs is None

    def _environment_with(self, overrides: dict[str, Any]) -> EnvironmentConfig:
        arguments = self.environment.env_kwargs | overrides
        return dataclasses.replace(self.environment, env_kwargs=arguments)

    @property
    def threads_learn(self) -> bool:
        """Whether each worker learns: asynchronous threads do, while Ray workers only collect."""
        return self.agent.is_asynchronous and not self.cluster.ray_address

    @property
    def worker_count(self) -> int:
        return self.cluster.worker_count if self.cluster.ray_address else self.run.thread_count

    @property
    def worker_environments(self) -> list[range]:
        return split_evenly(range(self.run.environment_count), self.worker_count)

    @property
    def save_interval(self) -> int:
        tenth = -(-self.run.max_timestep // 10)
        return self.checkpoints.save_interval_step or min(tenth, 500_000)

    def __getstate__(self) -> dict[str, Any]:
        return {each.name: getattr(self, each.name) for each in dataclasses.fields(self)}
