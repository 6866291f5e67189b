"""Applies the environment's contract to a command, knowing which instances that command opens."""

import dataclasses
from pathlib import Path

from tfrl.commands.startup import preflight
from tfrl.config.outputs import RecordingConfig
from tfrl.config.run import ClusterConfig
from tfrl.environment.backends.choice import evaluates_in_subprocesses
from tfrl.environment.backends.subprocesses import MAX_PROCESSES
from tfrl.environment.contract import verdict
from tfrl.environment.contract.survey import (
    SURVEY_STEPS,
    Findings,
    Neighbours,
    Parallel,
    compare_in_parallel,
    survey,
)
from tfrl.environment.spec import EnvironmentSpec
from tfrl.environment.supervisor import Supervisor
from tfrl.execution.processes.count import runs_users_code
from tfrl.runs.settings.schema import TrainConfig
from tfrl.system.files import start_folder
from tfrl.system.messages import log


def examine(
    spec: EnvironmentSpec, neighbours: Neighbours, supervisor: Supervisor, steps: int = SURVEY_STEPS
) -> tuple[EnvironmentSpec, Findings | None]:
    """Surveys the environment. There are no findings if it fails, which a run reports better."""
    findings = None if spec.is_graph_world else supervisor.attempt(survey, spec, neighbours, steps)
    return (verdict.with_findings(spec, findings) if findings else spec), findings


def neighbours_of(config: TrainConfig, count: int, is_evaluated: bool = False) -> Neighbours:
    """Where the others of `count` instances live. is_evaluated: validation opens some more."""
    if count == 1 and not is_evaluated:
        return Neighbours.NONE
    has_own_processes = count <= MAX_PROCESSES * config.worker_count
    if evaluates_in_subprocesses(config.environment) and has_own_processes:
        return Neighbours.OTHER_PROCESSES
    return Neighbours.SAME_PROCESS


def training_neighbours(config: TrainConfig) -> Neighbours:
    checkpoints = config.checkpoints
    is_evaluated = bool(checkpoints.validation_episode_count or checkpoints.test_after_saving)
    return neighbours_of(config, config.run.environment_count, is_evaluated)


def training_faults(config: TrainConfig, spec: EnvironmentSpec) -> str:
    """Why these instances cannot train together; empty if they can."""
    fault = verdict.interference_fault(spec, training_neighbours(config))
    if fault and config.cluster.ray_address:
        return f"{fault} Taking turns needs a run without --ray_address."
    if fault and config.run.overlap:
        return f"{fault} Taking turns needs a run without --overlap."
    return fault if config.run.environment_count > 1 else ""


def examine_for_training(
    config: TrainConfig, spec: EnvironmentSpec, supervisor: Supervisor
) -> tuple[EnvironmentSpec, Findings | None]:
    """As `examine`, and refuses settings or instances that cannot train together."""
    preflight.check_compatible(config, spec)
    spec, findings = examine(spec, training_neighbours(config), supervisor)
    if fault := training_faults(config, spec):
        config.environment.refuse(fault)
    return spec, findings


def report(spec: EnvironmentSpec, findings: Findings | None) -> None:
    """Refuses hidden normalisation, and logs the warnings."""
    if not findings:
        return
    if fault := verdict.normalization_fault(findings):
        spec.config.refuse(fault)
    for warning in verdict.warnings_of(spec, findings):
        log.warning(warning)


class ParallelCheck:
    """Plays instances side by side, at most once for each kind of neighbour, since that is slow."""

    def __init__(self, spec: EnvironmentSpec, supervisor: Supervisor) -> None:
        """spec: with the survey's findings."""
        self._spec, self._supervisor = spec, supervisor
        self._results: dict[Neighbours, Parallel | None] = {}

    def allows(self, neighbours: Neighbours, asked_by: str = "") -> bool:
        """Whether instances may step at once: by default, only if that changes no episode.

        asked_by: the flag that demands it. That is refused only if episodes are seen to change.
        """
        config = self._spec.config
        if self._spec.is_graph_world or not runs_users_code(config):
            return True
        if asked_by:
            if self._compare(neighbours) is Parallel.DIFFERS:
                config.refuse(
                    f"Instances of {config.env_type} change each other's episodes when they step "
                    f"at the same moment, as they do with {asked_by}. They may share a file or a "
                    "buffer. Give each its own, or step them one at a time."
                )
            return True
        if neighbours is Neighbours.SAME_PROCESS and Path.cwd() != start_folder():
            return False  # The environment moves the working folder, which threads share.
        if (result := self._compare(neighbours)) is not Parallel.EQUAL:
            why = "disturb each other" if result is Parallel.DIFFERS else "may disturb each other"
            log.info(f"  Instances step one at a time, since in parallel they {why}.")
        return result is Parallel.EQUAL

    def check_flags(self, cluster: ClusterConfig, threads: int, processes: int) -> None:
        """Refuses the threads or processes that flags ask for, if they would change episodes."""
        spec = self._spec
        if spec.interference:  # They take turns, or have been refused.
            return
        if cluster.ray_address:
            flag = "--ray_address" if cluster.worker_count > 1 else ""
        elif evaluates_in_subprocesses(spec.config):
            flag = "--env_restarts" if spec.config.env_restarts else "--env_backend=subprocess"
        else:
            flag = f"--process_count={processes}" if processes > 1 else ""
        if flag and spec.reaches_out:  # Otherwise processes have nothing to share.
            self.allows(Neighbours.OTHER_PROCESSES, flag)
        elif threads > 1 and not flag:
            self.allows(Neighbours.SAME_PROCESS, f"--thread_count={threads}")

    def with_safe_pictures(self, recording: RecordingConfig) -> EnvironmentSpec:
        """Has pictures captured live if the drawing process's instance would disturb the others."""
        spec = self._spec
        is_replayed = recording.show_episodes != "none" and spec.replays_exactly
        if not (is_replayed and spec.reaches_out and runs_users_code(spec.config)):
            return spec
        is_safe = self._compare(Neighbours.OTHER_PROCESSES) is Parallel.EQUAL
        return dataclasses.replace(spec, replays_exactly=is_safe)

    def _compare(self, neighbours: Neighbours) -> Parallel | None:
        if neighbours not in self._results:
            result = self._supervisor.attempt(compare_in_parallel, self._spec, neighbours)
            self._results[neighbours] = result
        return self._results[neighbours]
