"""The demonstrations of a run that has only a log."""

import numpy as np

from tfrl.algorithms.config import LearningConfig
from tfrl.environment.spec import EnvironmentSpec
from tfrl.environment.supervisor import Supervisor
from tfrl.experience.demonstration import Demonstration
from tfrl.experience.log import Log, Part
from tfrl.experience.replay.ring_storage import spans
from tfrl.experience.replay.store import ReplayStore
from tfrl.offline.steps import episodes_of, store_of
from tfrl.runs.folder import RunFolder
from tfrl.runs.log_file import write_log
from tfrl.runs.settings.schema import TrainConfig
from tfrl.training.demonstrations.run_demonstrations import RunDemonstrations

_DECISIONS_FOR_MOMENTS = 100_000
_CLONED_SEQUENCE = 64
"""A clone with memory learns from whole episodes, and a stream's blocks would be few and long."""


class RunLog(RunDemonstrations):
    """Its `episodes` are of the part to learn from. Off-policy they are only a sample of it."""

    def __init__(
        self,
        log: Log,
        folder: RunFolder,
        config: TrainConfig,
        spec: EnvironmentSpec,
        supervisor: Supervisor,
        is_resumed: bool,
    ) -> None:
        self._log = log
        super().__init__(folder, config, spec, supervisor, is_resumed)

    def _load(self, config: TrainConfig, is_resumed: bool) -> tuple[list[Demonstration], bool]:
        log, is_cloned = self._log, not config.agent.is_off_policy
        stretches = log.part(Part.LEARNING, np.inf if is_cloned else _DECISIONS_FOR_MOMENTS)
        if is_cloned and config.network.network_has_internal_state and not log.is_episodic:
            counts = -(-stretches["length"] // _CLONED_SEQUENCE)
            stretches, skipped = (
                stretches.repeat(counts),
                _CLONED_SEQUENCE * spans(0 * counts, counts),
            )
            stretches["start"] += skipped
            stretches["length"] = np.minimum(stretches["length"] - skipped, _CLONED_SEQUENCE)
        return episodes_of(log, stretches, self._spec), is_resumed and self._folder.log.exists()

    def _make_store(self, config: LearningConfig) -> ReplayStore:
        return store_of(self._log, self._log.part(Part.LEARNING), config, self._spec)

    def _write(self) -> None:
        self._folder.with_disk_space(lambda: write_log(self._folder, self._log))
