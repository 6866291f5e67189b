"""What `--seeds` and `tfrl tune` must know of the environment that their runs share."""

import contextlib
import threading
from collections.abc import Iterator, Mapping
from typing import Any

from tfrl.commands.startup import contract, environments
from tfrl.commands.startup.parallel import ParallelCheck
from tfrl.commands.startup.same_task import find_change
from tfrl.environment.contract.survey import Neighbours
from tfrl.environment.supervisor import Supervisor
from tfrl.exporting.opponent import pinned_opponents
from tfrl.runs.checkpoints import Checkpoints
from tfrl.runs.opening import plan_run
from tfrl.runs.settings.schema import TrainConfig
from tfrl.runs.spaces_file import check_spaces_of_run
from tfrl.system.tensorflow_setup import claim_device


class SharedEnvironment:
    """Surveys it once, and refuses what every run would refuse. It writes nothing."""

    def __init__(self, config: TrainConfig, supervisor: Supervisor) -> None:
        self._supervisor = supervisor
        spec = environments.training_spec(config, supervisor)
        self.spec, _ = contract.examine_for_training(config, spec, supervisor)

    def allows_runs_at_once(self, asked_by: str = "") -> bool:
        """asked_by: the flag that demands it, as for `ParallelCheck.allows`."""
        spec, apart = self.spec, Neighbours.OTHER_PROCESSES
        if spec.interference:  # What instances share in one process, they may not share in two.
            spec, _ = contract.examine(spec, apart, self._supervisor)
        return ParallelCheck(spec, self._supervisor).allows(apart, asked_by)

    def check_is_unchanged(self, flags: Mapping[str, Any]) -> None:
        """Refuses if it has changed since the stored run that these flags resume trained on it."""
        folder, resolved = plan_run(flags)
        config, supervisor = resolved.config, self._supervisor
        if not (latest := Checkpoints(folder).latest()):
            return
        claim_device(config.run.device)
        # The run has its own description, since a trial's flags may shape the spaces.
        spec = environments.training_spec(config, supervisor)
        check_spaces_of_run(folder, config, spec, "To begin anew, add --start_over.")
        spec, _ = contract.examine(spec, contract.training_neighbours(config), supervisor)
        validated = environments.validation_spec(config, spec, supervisor)
        find_change(folder, config, spec, validated, latest, supervisor)


@contextlib.contextmanager
def shared_environment(
    config: TrainConfig, interrupt: threading.Event
) -> Iterator[SharedEnvironment]:
    supervisor = Supervisor(config.environment, interrupt)
    with supervisor.watch(), pinned_opponents():
        yield SharedEnvironment(config, supervisor)
