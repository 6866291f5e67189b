"""A run's demonstrations: loads them, keeps a copy, and starts the agent from them."""

import numpy as np

from tfrl.algorithms.config import LearningConfig
from tfrl.algorithms.learning.demonstration_samples import (
    check_transitions,
    make_demonstration_store,
)
from tfrl.environment.spec import EnvironmentSpec
from tfrl.environment.supervisor import Supervisor
from tfrl.experience.demonstration import Demonstration
from tfrl.experience.replay.store import ReplayStore
from tfrl.runs.checkpoints import Checkpoint
from tfrl.runs.demonstrations_file import read_demonstrations, write_demonstrations
from tfrl.runs.folder import RunFolder
from tfrl.runs.settings.schema import TrainConfig
from tfrl.stats.input_ranges import InputRanges
from tfrl.system.errors import UserError
from tfrl.system.messages import log
from tfrl.training.agents.global_agent import GlobalAgent
from tfrl.training.demonstrations.cloning import Cloning, fit_normalizers
from tfrl.training.demonstrations.fitting import Fitting, fit_to_returns
from tfrl.training.demonstrations.source import DemonstrationSource, describe_demonstrations


class RunDemonstrations:
    def __init__(
        self,
        folder: RunFolder,
        config: TrainConfig,
        spec: EnvironmentSpec,
        supervisor: Supervisor,
        is_resumed: bool,
    ) -> None:
        """Reads and checks them, and writes nothing. A resumed run takes its own copy."""
        self._folder, self._spec, self._supervisor = folder, spec, supervisor
        if folder.demonstrations.exists() and not folder.is_run():
            raise UserError(f"Training would overwrite {folder.demonstrations}. Change --log_dir.")
        run, has_memory = config.run, config.network.network_has_internal_state
        self._source = DemonstrationSource(
            config.demonstrations, spec, run.seed, run.trust_code, supervisor, has_memory
        )
        self.episodes, self._is_saved = self._load(config, is_resumed)

    def prepare(
        self, agent: GlobalAgent, resumed: Checkpoint | None, is_initialized: bool
    ) -> Cloning | Fitting | None:
        """Warm-starts a new agent, unless it has another run's weights. Returns the loop's source
        if the run learns from them alone.
        """
        config, is_new = agent.config, not (resumed or is_initialized)
        if config.is_offline and config.is_off_policy:
            if is_new:
                fit_to_returns(agent.network, self.episodes, config)
            return Fitting(agent, self._make_store(config))
        if is_new:
            fit_normalizers(agent.network, self.episodes, config, not config.is_off_policy)
        if config.is_off_policy or (config.fine_tunes and not is_new):
            return None
        state = resumed.state["cloning"] if resumed else {}
        cloning = Cloning(agent, self.episodes, self._source, self._supervisor, state)
        if config.fine_tunes:
            cloning.warm_start()
            agent.learner.refresh_frozen_policies()
            return None
        cloning.on_new_episodes = self._write
        return cloning

    def add_to(self, ranges: InputRanges) -> None:
        """Counts their observations among those that training has seen, unless it has some."""
        if ranges.ranges:
            return
        for episode in self.episodes:
            seen = {name: each[:-1, None] for name, each in episode.observation.items()}
            ranges.add_turns(self._spec, seen, np.ones((episode.length, 1), bool))

    def save(self) -> None:
        if not self._is_saved:
            self._write()

    def _load(self, config: TrainConfig, is_resumed: bool) -> tuple[list[Demonstration], bool]:
        """The episodes, and whether they are the run's own copy."""
        stored = read_demonstrations(self._folder) if is_resumed else None
        episodes = stored or self._source.load()
        if config.agent.is_off_policy:
            check_transitions(episodes, config.agent.name, self._spec)
        log.info(f"  {describe_demonstrations(episodes)}")
        return episodes, stored is not None

    def _make_store(self, config: LearningConfig) -> ReplayStore:
        return make_demonstration_store(self.episodes, config, self._spec)

    def _write(self) -> None:
        self._folder.with_disk_space(lambda: write_demonstrations(self._folder, self.episodes))
