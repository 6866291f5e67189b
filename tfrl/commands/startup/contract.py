"""Applies the environment's contract to a command, knowing which instances that command opens."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tfrl.config.network import NormalizerConfig
from tfrl.environment.backends.choice import evaluates_in_subprocesses
from tfrl.environment.backends.subprocesses import MAX_PROCESSES
from tfrl.environment.contract import scales, verdict
from tfrl.environment.contract.parallel import Parallel, compare_in_parallel
from tfrl.environment.contract.survey import SURVEY_STEPS, Findings, Neighbours, survey
from tfrl.environment.spec import EnvironmentSpec
from tfrl.environment.supervisor import Supervisor
from tfrl.execution.processes.count import runs_users_code
from tfrl.runs.settings.resolve import Resolved
from tfrl.runs.settings.schema import TrainConfig
from tfrl.system.messages import log
from tfrl.system.seeds import Purpose
from tfrl.system.working_folder import start_folder

_MOST_VALIDATION_EPISODES = 1000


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


def report(spec: EnvironmentSpec, findings: Findings | None) -> None:
    """Refuses hidden normalisation, and logs the warnings."""
    if not findings:
        return
    if fault := verdict.normalization_fault(findings):
        spec.config.refuse(fault)
    for warning in verdict.warnings_of(spec, findings):
        log.warning(warning)


def steps_in_parallel(
    spec: EnvironmentSpec, neighbours: Neighbours, supervisor: Supervisor, asked_by: str = ""
) -> bool:
    """Whether instances may step at the same moment: by default, only if that changes no episode.

    asked_by: the flag that demands it. That is refused only if episodes are seen to change.
    """
    if spec.is_graph_world or not runs_users_code(spec.config):
        return True
    if neighbours is Neighbours.SAME_PROCESS and Path.cwd() != start_folder() and not asked_by:
        return False  # The environment moves the working folder, which threads share.
    result = supervisor.attempt(compare_in_parallel, spec, neighbours)
    if result is Parallel.DIFFERS and asked_by:
        spec.config.refuse(
            f"Instances of {spec.config.env_type} change each other's episodes when they step at "
            f"the same moment, as they do with {asked_by}. They may share a file or a buffer. "
            "Give each its own, or step them one at a time."
        )
    elif result is not Parallel.EQUAL and not asked_by:
        why = "disturb each other" if result is Parallel.DIFFERS else "may disturb each other"
        log.info(f"  Instances step one at a time, since in parallel they {why}.")
    return bool(asked_by) or result is Parallel.EQUAL


def with_safe_pictures(
    config: TrainConfig, spec: EnvironmentSpec, supervisor: Supervisor
) -> EnvironmentSpec:
    """Has pictures captured live if the drawing process's instance would disturb the others."""
    if config.recording.show_episodes == "none" or not (spec.replays_exactly and spec.reaches_out):
        return spec
    is_safe = not runs_users_code(spec.config) or (
        supervisor.attempt(compare_in_parallel, spec, Neighbours.OTHER_PROCESSES) is Parallel.EQUAL
    )
    return dataclasses.replace(spec, replays_exactly=is_safe)


def check_parallel_flags(
    config: TrainConfig, spec: EnvironmentSpec, supervisor: Supervisor, threads: int, processes: int
) -> None:
    """Refuses the threads or processes that flags ask for, if they would change the episodes."""
    if spec.interference:  # They take turns, or have been refused.
        return
    if config.cluster.ray_address:
        flag = "--ray_address" * (config.cluster.worker_count > 1)
    elif evaluates_in_subprocesses(spec.config):
        flag = "--env_restarts" if spec.config.env_restarts else "--env_backend=subprocess"
    else:
        flag = f"--process_count={processes}" * (processes > 1)
    if flag and spec.reaches_out:  # Otherwise processes have nothing to share.
        steps_in_parallel(spec, Neighbours.OTHER_PROCESSES, supervisor, flag)
    elif threads > 1 and not flag:
        steps_in_parallel(spec, Neighbours.SAME_PROCESS, supervisor, f"--thread_count={threads}")


def check_inputs(spec: EnvironmentSpec, findings: Findings) -> None:
    for fault in verdict.input_faults(spec, findings):
        spec.config.refuse(fault)


def fit_to_scales(
    resolved: Resolved, flags: Mapping[str, Any], spec: EnvironmentSpec, findings: Findings
) -> Resolved:
    """Adapts a new run's normalisers, float type and validations to its task. Flags come first."""
    own = resolved.config.normalizers
    changes: dict[str, Any] = {}
    if scales.odd_reward_scale(spec, findings.recording) and not own.normalize_rewards:
        changes["normalize_rewards"] = True
    spread = scales.tiny_spread(spec, findings.recording)
    if spread and own.observation_variance_floor == NormalizerConfig.observation_variance_floor:
        changes["observation_variance_floor"] = max(float(f"{1e-8 * spread**2:.0e}"), 1e-70)
    chosen = {*flags, *(k for k, v in resolved.origins.items() if not v.endswith("'s defaults"))}
    changes = {name: value for name, value in changes.items() if name not in chosen}
    config = dataclasses.replace(resolved.config, normalizers=dataclasses.replace(own, **changes))
    if "parameters_type" not in chosen and scales.rounded_away(spec, findings.recording):
        changes["parameters_type"] = "float64"
        network = dataclasses.replace(config.network, parameters_type="float64")
        config = dataclasses.replace(config, network=network)
    count = _validation_episodes(config, spec, findings)
    if (
        "validation_episode_count" not in chosen
        and count > config.checkpoints.validation_episode_count
    ):
        changes["validation_episode_count"] = count
        checkpoints = dataclasses.replace(config.checkpoints, validation_episode_count=count)
        config = dataclasses.replace(config, checkpoints=checkpoints)
    return Resolved(config, resolved.origins | dict.fromkeys(changes, "the environment's scale"))


def _validation_episodes(config: TrainConfig, spec: EnvironmentSpec, findings: Findings) -> int:
    """How many a validation can afford, if episodes are one decision or a few; otherwise 0.

    A handful of them would miss a rare large loss, and so choose the policy that risks it.
    """
    ends = np.flatnonzero(findings.recording.outcome[:, 2])
    lengths = np.diff(ends, prepend=-1) - 1  # Each episode has a row for its reset too.
    if len(lengths) < 4 or np.ptp(lengths) or config.agent.algorithm.only_clones:
        return 0
    affordable = config.save_interval // (4 * int(lengths[0]))
    most = spec.items.count(Purpose.VALIDATION) if spec.items else _MOST_VALIDATION_EPISODES
    return min(affordable, most, _MOST_VALIDATION_EPISODES)
