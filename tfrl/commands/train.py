"""`tfrl train`: checks the settings and the environment, then trains or resumes a run."""

import contextlib
import shlex
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tfrl.algorithms.acting.setup import load_tensorflow
from tfrl.commands.caller import COMMAND_LINE, Caller
from tfrl.commands.executors import open_executor
from tfrl.commands.startup import contract, environments, games, preflight
from tfrl.commands.startup.same_task import TaskChange, check_same_demonstrations, find_change
from tfrl.config.fields import Trait, flatten_config, format_value
from tfrl.environment.backends.choice import choose_backend
from tfrl.environment.contract.survey import Findings, Neighbours
from tfrl.environment.probe import with_snapshots
from tfrl.environment.spec import EnvironmentSpec
from tfrl.environment.supervisor import Supervisor
from tfrl.execution.processes.count import (
    choose_process_count,
    evaluation_steps,
    trains_in_processes,
)
from tfrl.exporting.opponent import pinned_opponents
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
from tfrl.training.checkpoint_manager import Outputs
from tfrl.training.demonstrations.run_demonstrations import RunDemonstrations
from tfrl.training.evaluations import TAKING_TURNS, Evaluations
from tfrl.training.trainer import Trainer


def train(
    flags: Mapping[str, Any],
    interrupt: threading.Event | None = None,
    caller: Caller = COMMAND_LINE,
) -> Path:
    """Trains a run and returns its folder. Setting `interrupt` saves and raises `Interrupted`."""
    folder, resolved = plan_run(flags)
    config = caller.with_factory(resolved.config)
    if caller.listener and not config.checkpoints.validation_episode_count:
        raise UserError("The callback sees validation scores. Raise validation_episode_count.")
    folder.check_is_free()
    checkpoints = Checkpoints(folder)
    resumed = None if config.run.start_over else checkpoints.latest()
    is_done = is_finished(resumed, config)
    if resumed and config.agent.has_store and not is_done:
        resumed = checkpoints.latest(with_replay=True)
    source = config.run.initialize_from
    initial = source_checkpoint(source) if source and not resumed else None
    loggers = LoggerGroup(config.statistics.loggers)
    supervisor = Supervisor(config.environment, interrupt)
    claim_device(config.run.device)
    with supervisor.watch() as watchdog, pinned_opponents():
        check_before_probing(config)
        spec = environments.training_spec(config, supervisor, folder if resumed else None)
        if resumed:
            check_spaces_of_run(folder, config, spec, "For a new run, add --start_over.")
        resolved = preflight.fit_to_spaces(resolved, spec)
        resolved = resolved if resumed else games.fit_validation(resolved, flags, spec)
        config = caller.with_factory(resolved.config)
        spec, findings = _checked_spec(config, spec, supervisor)
        if findings and not resumed and not initial:
            resolved = contract.fit_to_scales(resolved, flags, spec, findings)
            config = caller.with_factory(resolved.config)
            if config.network.parameters_type != spec.observations.float_type:
                spec = environments.training_spec(config, supervisor)
                spec, findings = _checked_spec(config, spec, supervisor)
        if findings and not resumed:
            contract.check_inputs(spec, findings)
        spec = contract.with_safe_pictures(config, spec, supervisor)
        backend = choose_backend(spec)
        validation_spec = environments.validation_spec(config, spec, supervisor)
        change = None
        if resumed:
            check_same_demonstrations(folder, config, is_done)
            change = find_change(folder, config, spec, validation_spec, resumed, supervisor)
        if resumed and is_done:
            preflight.warn_of_edits(folder, config)
            _prepare_folder(folder, config, spec, change)
            if config.run.resume:  # Its tests and exports go by the new settings.
                with folder.locked():
                    write_config(folder, config, resumed.global_step)
            _say_it_is_finished(folder, resumed)
            return folder.path
        test_spec = environments.test_spec(config, spec, supervisor)
        _announce(folder, resolved, spec, backend, resumed)
        process_count = _process_count(config, spec, backend, resumed, supervisor)
        if process_count:
            log.info(f"  Worker processes: {process_count}")
        if resumed:
            preflight.warn_of_edits(folder, config)
        demonstrations = None
        if config.demonstrations.demonstrations or config.checkpoints.baselines:
            _load_tensorflow_for_stored_rules(config, spec)
        if config.demonstrations.demonstrations:
            demonstrations = RunDemonstrations(folder, config, spec, supervisor, bool(resumed))
        evaluations = Evaluations(config.checkpoints, config.run.seed, validation_spec, test_spec)
        if config.checkpoints.baselines:
            evaluations.play_baselines(config.run.trust_code, supervisor)
        _prepare_folder(folder, config, spec, change)
        with contextlib.ExitStack() as cleanup:
            # Last to close, since the recorder and the report finish their files after training.
            cleanup.callback(loggers.close)
            cleanup.callback(loggers.log_file, folder.report)
            recorder = cleanup.enter_context(
                open_recorder(folder, config.recording, config.agent, spec, supervisor)
            )
            recorder.on_file = loggers.log_file
            value_maps = _value_maps(folder, config, spec, supervisor)
            outputs = Outputs(folder, checkpoints, loggers, recorder, value_maps, caller.listener)
            executor = cleanup.enter_context(open_executor(config, spec, supervisor, process_count))
            trainer = Trainer(config, spec, supervisor, initial, demonstrations, outputs)
            with folder.locked(), trainer:
                trainer.open(executor, backend, evaluations, caller.hook)
                loggers.start(
                    flatten_config(config, Trait.NOT_STORED), folder.path, trainer.global_step
                )
                trainer.run(watchdog)
    evaluations.conclude()
    _say_where_to_look(folder, config, recorder)
    return folder.path


def is_finished(latest: Checkpoint | None, config: TrainConfig) -> bool:
    if not (latest and latest.progress.get("is_finished")):
        return False
    has_converged = latest.progress.get("converged_under") == config.demonstrations.stopping_rule
    return has_converged or latest.global_step >= config.run.max_timestep


def _prepare_folder(
    folder: RunFolder, config: TrainConfig, spec: EnvironmentSpec, change: TaskChange | None
) -> None:
    """The first change to a stored run, so it comes after the checks."""
    if change or (config.run.start_over and folder.path.exists()):
        with folder.locked():
            change.apply(folder, config, spec) if change else move_aside(folder)


def _say_it_is_finished(folder: RunFolder, latest: Checkpoint) -> None:
    write_report(folder)
    log.info(
        f"The run in {folder} is finished, at step {latest.global_step:,}. "
        + (
            "Its held-out loss had stopped falling."
            if "converged_under" in latest.progress
            else "To train on, give a larger --max_timestep and --resume."
        )
    )


def _checked_spec(
    config: TrainConfig, spec: EnvironmentSpec, supervisor: Supervisor
) -> tuple[EnvironmentSpec, Findings | None]:
    preflight.check_compatible(config, spec)
    spec, findings = contract.examine(spec, contract.training_neighbours(config), supervisor)
    if fault := contract.training_faults(config, spec):
        config.environment.refuse(fault)
    contract.report(spec, findings)
    if config.agent.has_store and config.replay.replay_snapshots:
        spec = supervisor.run(with_snapshots, spec)
    preflight.check_trainable(config, spec)
    return spec, findings


def _load_tensorflow_for_stored_rules(config: TrainConfig, spec: EnvironmentSpec) -> None:
    """Another run's policy would otherwise start TensorFlow with that run's threads."""
    entries = (config.demonstrations.demonstrations, *config.checkpoints.baselines)
    if any(entry and RunFolder(user_path(entry)).is_run() for entry in entries):
        load_tensorflow(config.agent, spec)


def _process_count(
    config: TrainConfig,
    spec: EnvironmentSpec,
    backend: str,
    resumed: Checkpoint | None,
    supervisor: Supervisor,
) -> int:
    run = config.run
    if run.environment_count > 1:
        contract.check_parallel_flags(
            config, spec, supervisor, run.thread_count, run.process_count or 0
        )
    if config.cluster.ray_address:
        return 0
    left = run.max_timestep - (resumed.global_step if resumed else 0)
    episodes = config.checkpoints.validation_episode_count * -(-left // config.save_interval)
    trains_there = backend == "gymnasium" and trains_in_processes(spec, run)
    trains_there &= not config.agent.algorithm.only_clones
    steps = evaluation_steps(spec, episodes) + left * trains_there
    count = choose_process_count(
        run.process_count, config.agent, spec, steps, run.environment_count
    )
    if run.process_count is None and count > 1:
        count *= contract.steps_in_parallel(spec, Neighbours.OTHER_PROCESSES, supervisor)
    return count and max(count, run.thread_count)


def _value_maps(
    folder: RunFolder, config: TrainConfig, spec: EnvironmentSpec, supervisor: Supervisor
) -> ValueMaps | None:
    if config.recording.show_episodes == "none":
        return None
    episode = supervisor.attempt(play_probe_episode, spec)
    return episode and ValueMaps(
        folder.value_maps, spec, episode, config.recording.heatmap_dimensions
    )


def _announce(
    folder: RunFolder,
    resolved: Resolved,
    spec: EnvironmentSpec,
    backend: str,
    resumed: Checkpoint | None,
) -> None:
    config = resolved.config
    start = f"Resuming at step {resumed.global_step:,}:" if resumed else "Training"
    log.info(f"{start} {config.choice.name} on {config.environment.env_type}, in {folder}")
    values = flatten_config(config)
    by_origin: dict[str, list[str]] = {}
    for name, origin in resolved.origins.items():
        by_origin.setdefault(origin, []).append(f"--{name}={format_value(values[name])}")
    for origin, settings in by_origin.items():
        log.info(f"  From {origin}: {' '.join(settings)}")
    if backend == "graph" and not spec.is_graph_world:
        backend = "graph, on the compiled twin; validation and tests use the Gymnasium original"
    for line in [f"Back end: {backend}", *preflight.describe_heads(config, spec)]:
        log.info(f"  {line}")
    if spec.interference:
        log.info(f"  The environment {spec.interference}. {TAKING_TURNS}")
    for name, switch in unused_flags(resolved).items():
        log.warning(f"--{name} does nothing without --{switch}.")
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
