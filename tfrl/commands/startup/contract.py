"""Applies the environment's contract to a command, knowing which instances that command opens."""

from tfrl.commands.startup import preflight
from tfrl.environment.backends.choice import evaluates_in_subprocesses
from tfrl.environment.backends.subprocesses import MAX_PROCESSES
from tfrl.environment.contract import verdict
from tfrl.environment.contract.survey import SURVEY_STEPS, Findings, Neighbours, survey
from tfrl.environment.spec import EnvironmentSpec
from tfrl.environment.supervisor import Supervisor
from tfrl.runs.settings.schema import TrainConfig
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
