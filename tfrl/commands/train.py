"""`tfrl train`: checks the settings and the environment, then trains or resumes a run."""

import contextlib
import dataclasses
import functools
import shlex
import threading
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from tfrl.algorithms.acting.agent import Agent
from tfrl.algorithms.acting.compiler import load_tensorflow
from tfrl.commands.startup import contract, environments, fitting, games, logs, preflight
from tfrl.commands.startup.contract import ParallelCheck
from tfrl.commands.startup.processes import training_processes
from tfrl.commands.startup.same_task import TaskChange, check_same_demonstrations, find_change
from tfrl.config.fields import Trait, flatten_config, format_value
from tfrl.config.outputs import RecordingConfig
from tfrl.environment.backends.choice import choose_backend
from tfrl.environment.contract import verdict
from tfrl.environment.contract.survey import Findings
from tfrl.environment.probe import with_snapshots
from tfrl.environment.spec import EnvironmentSpec
from tfrl.environment.supervisor import Supervisor
from tfrl.execution.executors import open_executor
from tfrl.execution.processes.count import Processes
from tfrl.exporting.opponent import pinned_opponents
from tfrl.offline.reading.source import describe_parts, log_of_run
from tfrl.offline.run_log import RunLog
from tfrl.offline.validation import LogValidator
from tfrl.report.recording import open_recorder, write_report
from tfrl.runs.checkpoints import Checkpoint, Checkpoints
from tfrl.runs.config_file import write_config
from tfrl.runs.folder import RunFolder
from tfrl.runs.initialization import source_checkpoint
from tfrl.runs.opening import move_aside, plan_run
from tfrl.runs.settings.memory import check_before_probing
from tfrl.runs.settings.named_code import flags_to_reopen
from tfrl.runs.settings.resolve import Resolved, unused_flags
from tfrl.runs.settings.schema import TrainConfig
from tfrl.runs.spaces_file import check_spaces_of_run
from tfrl.stats.loggers.group import LoggerGroup
from tfrl.stats.pictures.value_maps import ValueMaps, play_probe_episode
from tfrl.stats.recorder import EpisodeRecorder
from tfrl.system.errors import UserError
from tfrl.system.files import user_path
from tfrl.system.messages import log
from tfrl.system.tensorflow_setup import claim_device
from tfrl.training.caller import COMMAND_LINE, Caller
from tfrl.training.checkpoint_manager import Outputs
from tfrl.training.demonstrations.run_demonstrations import RunDemonstrations
from tfrl.training.evaluations import TAKING_TURNS, Evaluations
from tfrl.training.trainer import Trainer
from tfrl.training.validation import Validator


class _Start(NamedTuple):
    folder: RunFolder
    flags: Mapping[str, Any]
    resumed: Checkpoint | None
    is_done: bool
    supervisor: Supervisor


class _Task(NamedTuple):
    """What a run learns from, and what judges it."""

    config: TrainConfig
    spec: EnvironmentSpec
    backend: str
    processes: Processes
    demonstrations: RunDemonstrations | None
    evaluations: Evaluations | Callable[[Agent], Validator]
    change: TaskChange | None = None


def train(
    flags: Mapping[str, Any],
    interrupt: threading.Event | None = None,
    caller: Caller = COMMAND_LINE,
) -> Path:
    """Trains a run and returns its folder. Setting `interrupt` saves and raises `Interrupted`."""
    folder, resolved = plan_run(flags)
    config = resolved.config.with_environment(factory=caller.factory)
    resolved = dataclasses.replace(resolved, config=config)
    if caller.listener and not config.checkpoints.validation_episode_count:
        raise UserError("The callback sees validation scores. Raise validation_episode_count.")
    folder.check_is_free()
    checkpoints = Checkpoints(folder)
    resumed, is_done = _resumed_checkpoint(checkpoints, config)
    source = config.run.initialize_from
    initial = source_checkpoint(source) if source and not resumed else None
    loggers = LoggerGroup(config.statistics.loggers)
    supervisor = Supervisor(config.environment, interrupt)
    claim_device(config.run.device)

    with supervisor.watch() as watchdog, pinned_opponents(), contextlib.ExitStack() as cleanup:
        start = _Start(folder, flags, resumed, is_done, supervisor)
        if config.environment.is_absent:
            task = _prepare_log(start, resolved)
        else:
            task = _prepare_environment(start, resolved, bool(caller.listener))
        if not task:
            return folder.path
        config, spec, backend, processes, demonstrations, evaluations, change = task

        # Open the outputs. The loggers close last, since pictures and the report follow training.
        if change:
            with folder.locked():
                change.apply(folder, config, spec)
        elif config.run.start_over and folder.path.exists():
            with folder.locked():
                move_aside(folder)
        cleanup.callback(loggers.close)
        cleanup.callback(loggers.log_file, folder.report)
        recorder = cleanup.enter_context(
            open_recorder(folder, config.recording, config.agent.make_network, spec, supervisor)
        )
        recorder.on_file = loggers.log_file
        value_maps = _value_maps(folder, config.recording, spec, supervisor)
        outputs = Outputs(folder, checkpoints, loggers, recorder, value_maps, caller.listener)

        # Train.
        executor = cleanup.enter_context(open_executor(config, spec, supervisor, processes))
        trainer = Trainer(config, spec, supervisor, initial, demonstrations, outputs)
        with folder.locked(), trainer:
            trainer.open(executor, backend, evaluations, caller.hook)
            settings = flatten_config(config, Trait.NOT_STORED)
            loggers.start(settings, folder.path, trainer.global_step)
            trainer.run(watchdog)

    if isinstance(evaluations, Evaluations):
        evaluations.conclude()
    _say_where_to_look(folder, config, recorder)
    return folder.path


def _prepare_environment(start: _Start, resolved: Resolved, has_listener: bool) -> _Task | None:
    """Does all that may refuse the run, and writes nothing. None if it is finished already."""
    (folder, flags, resumed, is_done, supervisor), config = start, resolved.config
    # A new run adapts to the environment, and a stored one is held to its task.
    check_before_probing(config)
    if resumed:
        spec = _spec_of_resumed_run(folder, config, supervisor)
    else:
        resolved, spec = _fit_new_run(resolved, flags, supervisor)
        config = resolved.config
    parallel = ParallelCheck(spec, supervisor)
    spec = parallel.with_safe_pictures(config.recording)
    backend = choose_backend(spec)
    validation_spec = environments.validation_spec(config, spec, supervisor)
    change = None
    if resumed:
        check_same_demonstrations(folder, config, is_done)
        change = find_change(folder, config, spec, validation_spec, resumed, supervisor)
        if is_done:
            _confirm_finished(
                folder,
                config,
                resumed,
                functools.partial(change.apply, folder, config, spec) if change else None,
            )
            return None

    test_spec = environments.test_spec(config, spec, supervisor)
    _announce(folder, resolved, resumed)
    _describe_environment(resolved, spec, backend)
    processes = training_processes(config, spec, backend, resumed, parallel, has_listener)
    if processes.number:
        purpose = ", for validation" if processes.only_evaluate else ""
        log.info(f"  Worker processes: {processes.number}{purpose}")
    if resumed:
        preflight.warn_of_edits(folder, config)
    _load_tensorflow_for_stored_rules(config, spec, validation_spec.opponent_names)
    demonstrations = None
    if config.demonstrations.demonstrations:
        shown_in = environments.against_opponents(config, spec)
        demonstrations = RunDemonstrations(folder, config, shown_in, supervisor, bool(resumed))
    evaluations = Evaluations(config.checkpoints, config.run.seed, validation_spec, test_spec)
    if config.checkpoints.baselines:
        evaluations.play_baselines(config.run.trust_code, supervisor)
    return _Task(config, spec, backend, processes, demonstrations, evaluations, change)


def _prepare_log(start: _Start, resolved: Resolved) -> _Task | None:
    """As `_prepare_environment`."""
    (folder, flags, resumed, is_done, supervisor), config = start, resolved.config
    if resumed:
        check_same_demonstrations(folder, config, is_done)
        logs.check_same_reward(folder, config)
        if is_done:
            _confirm_finished(folder, config, resumed)
            return None
        data, spec = log_of_run(folder, config, lambda: supervisor.is_stopping)
    else:
        log.info(f"Reading {config.demonstrations.demonstrations}")
        resolved, data, spec = logs.fit_new_run(resolved, flags, supervisor)
        config = resolved.config
    _announce(folder, resolved, resumed)
    log.info(f"  {describe_parts(data)}")
    demonstrations = RunLog(data, folder, config, spec, supervisor, bool(resumed))
    is_validated = config.checkpoints.validation_episode_count > 0
    validator = functools.partial(LogValidator, data, folder, is_validated)
    return _Task(config, spec, "", Processes(), demonstrations, validator)


def is_finished(latest: Checkpoint | None, config: TrainConfig) -> bool:
    if not (latest and latest.progress.get("is_finished")):
        return False
    has_converged = latest.progress.get("converged_under") == config.demonstrations.stopping_rule
    return has_converged or latest.global_step >= config.run.max_timestep


def _resumed_checkpoint(
    checkpoints: Checkpoints, config: TrainConfig
) -> tuple[Checkpoint | None, bool]:
    """The checkpoint to go on from, if any, and whether the run is finished there."""
    latest = None if config.run.start_over else checkpoints.latest()
    is_done = is_finished(latest, config)
    if latest and config.agent.has_store and not is_done:
        latest = checkpoints.latest(with_replay=True)
    return latest, is_done


def _spec_of_resumed_run(
    folder: RunFolder, config: TrainConfig, supervisor: Supervisor
) -> EnvironmentSpec:
    spec = environments.training_spec(config, supervisor, folder)
    check_spaces_of_run(folder, config, spec, "For a new run, add --start_over.")
    return _checked_spec(config, spec, supervisor)[0]


def _fit_new_run(
    resolved: Resolved, flags: Mapping[str, Any], supervisor: Supervisor
) -> tuple[Resolved, EnvironmentSpec]:
    spec = environments.training_spec(resolved.config, supervisor)
    resolved = games.fit_to_game(fitting.fit_to_spaces(resolved, spec, flags), flags, spec)
    spec = resolved.config.agent.acting_in(spec)  # The preset may have changed how it explores.
    spec, findings = _checked_spec(resolved.config, spec, supervisor)
    if findings and not resolved.config.run.initialize_from:
        resolved = fitting.fit_to_survey(resolved, flags, spec, findings)
        if resolved.config.network.parameters_type != spec.observations.float_type:
            spec = environments.training_spec(resolved.config, supervisor)
            spec, findings = _checked_spec(resolved.config, spec, supervisor)
    if findings:
        for fault in verdict.input_faults(spec, findings):
            spec.config.refuse(fault)
    return resolved, spec


def _confirm_finished(
    folder: RunFolder,
    config: TrainConfig,
    latest: Checkpoint,
    apply_change: Callable[[], None] | None = None,
) -> None:
    """Trains nothing. Under --resume, the run's tests and exports go by the new settings."""
    preflight.warn_of_edits(folder, config)
    if config.run.resume:
        with folder.locked():
            if apply_change:
                apply_change()
            else:
                write_config(folder, config, latest.global_step)
    write_report(folder)
    advice = "To train on, give a larger --max_timestep and --resume."
    if "converged_under" in latest.progress:
        advice = "Its held-out loss had stopped falling."
    log.info(f"The run in {folder} is finished, at step {latest.global_step:,}. {advice}")


def _checked_spec(
    config: TrainConfig, spec: EnvironmentSpec, supervisor: Supervisor
) -> tuple[EnvironmentSpec, Findings | None]:
    spec, findings = contract.examine_for_training(config, spec, supervisor)
    contract.report(spec, findings)
    if config.agent.has_store and config.replay.replay_snapshots:
        spec = supervisor.run(with_snapshots, spec)
    preflight.check_trainable(config, spec)
    return spec, findings


def _load_tensorflow_for_stored_rules(
    config: TrainConfig, spec: EnvironmentSpec, opponents: list[str]
) -> None:
    """Another run's policy would otherwise start TensorFlow with that run's threads."""
    entries = (config.demonstrations.demonstrations, *config.checkpoints.baselines, *opponents)
    if any(entry and RunFolder(user_path(entry)).is_run() for entry in entries):
        load_tensorflow(config.agent, spec)


def _value_maps(
    folder: RunFolder, recording: RecordingConfig, spec: EnvironmentSpec, supervisor: Supervisor
) -> ValueMaps | None:
    has_no_states = spec.config.is_absent or not spec.of_policy(0).observations.arrays
    if recording.show_episodes == "none" or has_no_states:
        return None
    if not (episode := supervisor.attempt(play_probe_episode, spec)):
        return None
    return ValueMaps(folder.value_maps, spec, episode, recording.heatmap_dimensions)


def _announce(folder: RunFolder, resolved: Resolved, resumed: Checkpoint | None) -> None:
    config = resolved.config
    start = f"Resuming at step {resumed.global_step:,}:" if resumed else "Training"
    log.info(f"{start} {config.choice.name} on {config.task_name}, in {folder}")
    values = flatten_config(config)
    by_origin: dict[str, list[str]] = {}
    for name, origin in resolved.origins.items():
        by_origin.setdefault(origin, []).append(f"--{name}={format_value(values[name])}")
    for origin, settings in by_origin.items():
        log.info(f"  From {origin}: {' '.join(settings)}")
    for name, switch in unused_flags(resolved).items():
        log.warning(f"--{name} does nothing without --{switch}.")


def _describe_environment(resolved: Resolved, spec: EnvironmentSpec, backend: str) -> None:
    config = resolved.config
    if backend == "graph" and not spec.is_graph_world:
        backend = "graph, on the compiled twin; validation and tests use the Gymnasium original"
    for line in [f"Back end: {backend}", *preflight.describe_heads(config, spec)]:
        log.info(f"  {line}")
    if spec.interference:
        log.info(f"  The environment {spec.interference}. {TAKING_TURNS}")
    if config.cluster.ray_address and resolved.origins.get("thread_count") == "flags":
        log.warning("--thread_count does nothing on Ray. Give --worker_count.")


def _say_where_to_look(folder: RunFolder, config: TrainConfig, recorder: EpisodeRecorder) -> None:
    log.info("Done. Where to look:")
    log.info(f"  Report {folder.report}")
    if recorder.latest:
        log.info(f"  Watch  {recorder.latest}")
    log.info(f"  Curve  {folder.curve}")
    log.info(f"  Board  tensorboard --logdir={shlex.quote(str(folder))}")
    log.info(f"  Test   tfrl test {flags_to_reopen(folder, config)}")
