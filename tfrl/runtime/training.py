"""A training run, from its flags to its last checkpoint."""

import contextlib
import multiprocessing
import shlex
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tfrl.config.fields import flatten_config, format_value
from tfrl.config.resolve import Resolved, idle_flags
from tfrl.config.schema import TrainConfig
from tfrl.config.stored import write_config
from tfrl.environment.backends.choice import choose_backend
from tfrl.environment.backends.in_process import Season
from tfrl.environment.episodes import EpisodePlan
from tfrl.environment.probe import describe, with_snapshots
from tfrl.environment.spec import EnvironmentSpec
from tfrl.environment.stored_spaces import write_spaces
from tfrl.errors import EnvironmentFailure, Interrupted, UserError
from tfrl.experience.replay_store import ReplayStore
from tfrl.experience.store_layout import blank_step
from tfrl.notices import log
from tfrl.report.pages import INDEX
from tfrl.runtime import preflight, run_folder
from tfrl.runtime.caller import COMMAND_LINE, Caller, Onlookers
from tfrl.runtime.checkpoints import Checkpoint, Checkpoints
from tfrl.runtime.test_log import TestSettings
from tfrl.seeds import Purpose
from tfrl.stats.episode_folders import mark_undone
from tfrl.stats.recorder import EpisodeRecorder
from tfrl.stats.value_maps import ValueMaps, find_situation


def train(
    flags: Mapping[str, Any],
    interrupt: threading.Event | None = None,
    caller: Caller = COMMAND_LINE,
) -> Path:
    """Returns the run's folder. Setting `interrupt` saves and raises `Interrupted`."""
    folder, resolved = run_folder.plan_run(flags)
    config = caller.equip(resolved.config)
    if caller.listener and not config.checkpoints.validation_episode_count:
        raise UserError("The callback sees validation scores. Raise validation_episode_count.")
    resumed = Checkpoints(folder).latest()
    if resumed and is_finished(resumed, config):
        log.info(
            f"The run in {folder} is finished, at step {resumed.global_step:,}. "
            "To train on, give a larger --max_timestep and --resume."
        )
        return folder
    spec = describe(config.environment, config.network.parameters_type)
    preflight.check_fit(config, spec)
    if config.replay.replay_mean and config.replay.replay_snapshots:
        spec = with_snapshots(spec)
    preflight.check_experience(config, spec)
    backend = choose_backend(spec)
    test_spec = _test_spec(config) if config.checkpoints.test_after_saving else None
    _announce(folder, resolved, spec, backend, resumed)
    with preflight.open_recorder(folder, config.recording, spec) as recorder:
        value_maps = _value_maps(folder, config, spec)
        preflight.load_tensorflow(config, spec)
        onlookers = Onlookers(test_spec, value_maps, caller.listener)
        _run(folder, config, spec, onlookers, backend, recorder, interrupt or threading.Event())
    _say_where_to_look(folder, recorder)
    return folder


def is_finished(latest: Checkpoint | None, config: TrainConfig) -> bool:
    return bool(
        latest
        and latest.progress.get("is_finished")
        and latest.global_step >= config.run.max_timestep
    )


def _run(
    folder: Path,
    config: TrainConfig,
    spec: EnvironmentSpec,
    onlookers: Onlookers,
    backend: str,
    recorder: EpisodeRecorder,
    interrupt: threading.Event,
) -> None:
    from tfrl.algorithms.agent import make_compiler
    from tfrl.algorithms.global_agent import GlobalAgent, Snapshot
    from tfrl.runtime.loop import TrainingLoop
    from tfrl.runtime.milestones import Milestones
    from tfrl.runtime.monitor import Monitor
    from tfrl.runtime.showing import Projector
    from tfrl.runtime.workers import hire_workers

    master = GlobalAgent(config, spec, make_compiler(config, spec))
    projector = Projector(recorder, config, spec)
    with contextlib.ExitStack() as cleanup:
        cleanup.enter_context(run_folder.claim(folder))
        # Read under the lock, in case another trainer went on since the first look.
        resumed = Checkpoints(folder).latest()
        if resumed:
            master.restore(Snapshot(resumed.global_step, resumed.update_count, resumed.weights))
        store = _replay_store(config, spec)
        if store is not None and resumed:
            Checkpoints(folder).load_replay(resumed.global_step, store)
        # Episodes take at least a step each, so their numbers so far lie below this one.
        first_episode = master.global_step and master.global_step + config.run.environment_count
        season = Season(
            EpisodePlan(config.run.seed, Purpose.TRAINING, spec.dataset_size, first_episode),
            config.run.environment_count,
            live_probability=projector.probability if recorder.films_live else 0.0,
            max_frames=config.recording.max_gif_frames,
        )
        workers = hire_workers(master, backend, season, cleanup)
        write_config(folder, config, master.global_step)
        write_spaces(folder, spec)
        mark_undone(folder, master.global_step)
        milestones = Milestones(folder, master, store, projector, onlookers, interrupt)
        cleanup.callback(milestones.close)
        monitor = Monitor(
            folder, master, projector, milestones, resumed.progress if resumed else {}
        )
        cleanup.callback(monitor.close)
        try:
            TrainingLoop(master, workers, store, monitor, interrupt).run()
            if interrupt.is_set():
                raise Interrupted
            monitor.finish()
        except (EnvironmentFailure, Interrupted, KeyboardInterrupt):
            monitor.save_now()
            if milestones.saved_step:
                hint = f" Resume with --log_dir={shlex.quote(str(folder))}"
                is_alone = multiprocessing.parent_process() is None  # Or the parent advises.
                log.info(f"Saved at step {milestones.saved_step:,}.{hint * is_alone}")
            raise


def _replay_store(config: TrainConfig, spec: EnvironmentSpec) -> ReplayStore | None:
    if not config.replay.replay_mean:
        return None
    return ReplayStore(config.replay, blank_step(config, spec), 1 + config.has_endless_head)


def _value_maps(folder: Path, config: TrainConfig, spec: EnvironmentSpec) -> ValueMaps | None:
    if config.recording.show_episodes == "none":
        return None
    try:
        return ValueMaps(folder, spec, find_situation(spec), config.recording.heatmap_dimensions)
    except (EnvironmentFailure, UserError):
        return None  # Training reports the fault better, if it meets it.


def _test_spec(config: TrainConfig) -> EnvironmentSpec:
    spec = describe(config.environment, config.network.parameters_type, training=False)
    tests = config.checkpoints
    TestSettings.of(
        spec, tests.episode_count, tests.greedy, config.run.seed, tests.episode_step_cap
    )
    return spec


def _announce(
    folder: Path,
    resolved: Resolved,
    spec: EnvironmentSpec,
    backend: str,
    resumed: Checkpoint | None,
) -> None:
    config = resolved.config
    start = f"Resuming at step {resumed.global_step:,}:" if resumed else "Training"
    log.info(
        f"{start} {config.run.algorithm.upper()} on {config.environment.env_type}, in {folder}"
    )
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
    for name, switch in idle_flags(resolved).items():
        log.warning(f"--{name} does nothing without --{switch}.")


def _say_where_to_look(folder: Path, recorder: EpisodeRecorder) -> None:
    log.info("Done. Where to look:")
    log.info(f"  Report {folder / INDEX}")
    if recorder.latest:
        log.info(f"  Watch  {recorder.latest}")
    log.info(f"  Curve  {folder / 'learning_curve.png'}")
    log.info(f"  Board  tensorboard --logdir={shlex.quote(str(folder))}")
    log.info(f"  Test   tfrl test --log_dir={shlex.quote(str(folder))}")
