"""Checks and describes a run before TensorFlow loads, so that mistakes are reported quickly."""

import contextlib
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

from tfrl.config.named_code import edited_code
from tfrl.config.schema import RecordingConfig, TrainConfig
from tfrl.config.stored import is_run, read_stored
from tfrl.environment.actions import CategoricalHead
from tfrl.environment.goals import check_has_goals
from tfrl.environment.groups import describe_agents, plan_groups
from tfrl.environment.player import repeat_filler
from tfrl.environment.probe import replays_exactly
from tfrl.environment.rewards import make_manipulator
from tfrl.environment.spec import EnvironmentSpec
from tfrl.environment.supervision import FAULTS, Supervision
from tfrl.errors import EnvironmentHung, UserError, one_line
from tfrl.networks.plan import plan_network
from tfrl.notices import log
from tfrl.report.run_page import Report
from tfrl.runtime.memory_check import check_fits_memory
from tfrl.runtime.signals import exit_at_once
from tfrl.runtime.startup import import_tensorflow, owns_process
from tfrl.stats.recorder import EpisodeRecorder
from tfrl.stats.value_plane import check_dimensions
from tfrl.watchdog import Watchdog

_WIDE_MINIBATCH = 1024

Result = TypeVar("Result")


def check_fit(config: TrainConfig, spec: EnvironmentSpec) -> None:
    make_manipulator(config.environment.extrinsic_reward_manipulator)
    plan_network(config.network, spec.observations)
    if repeat_filler(spec) is None and spec.mask_source and spec.config.repeats[-1] > 1:
        raise UserError(
            "Repeats would take actions that the mask has since forbidden. "
            "Give an action that is always legal as --repeat_filler."
        )
    if "pixel_control" in config.auxiliary.auxiliary_tasks:
        if not spec.observations.largest_image:
            raise UserError(
                "Pixel control needs an image or a grid. Drop it from --auxiliary_tasks."
            )
        if not spec.actions.choice_count:
            raise UserError("Pixel control needs discrete actions. Drop it from --auxiliary_tasks.")
    if config.is_off_policy:
        _check_off_policy_fit(config, spec)
    check_dimensions(spec.observations, config.recording.heatmap_dimensions)


def _check_off_policy_fit(config: TrainConfig, spec: EnvironmentSpec) -> None:
    name = config.run.algorithm.upper()
    for head in spec.actions.heads:
        if isinstance(head, CategoricalHead):
            raise UserError(
                f"{name} follows the critic's gradient along the action, and '{head.name}' is "
                "discrete. Use --algorithm=ppo."
            )
        if not head.is_bounded:
            raise UserError(f"{name} needs bounds on the action '{head.name}'. Give its Box some.")
    is_grouped = len(plan_groups(config.off_policy, spec)) > 1
    if is_grouped and not plan_network(config.network, spec.observations).is_dense:
        raise UserError("--agent_groups splits vectors. Use --network_configuration=mlp.")


def check_experience(config: TrainConfig, spec: EnvironmentSpec) -> None:
    """What only training needs."""
    check_fits_memory(config, spec)
    _warn_of_timing(config)
    if config.off_policy.hindsight:
        check_has_goals(spec)
    if not config.loss.episode_return:
        return
    if not spec.step_limit:
        raise UserError("--episode_return waits for whole episodes. Add --max_episode_steps.")
    if config.has_store and config.replay.replay_buffer_size <= spec.step_limit:
        raise UserError(
            f"--episode_return stores whole episodes. Raise --replay_buffer_size above their "
            f"limit of {spec.step_limit} steps."
        )


def _warn_of_timing(config: TrainConfig) -> None:
    run, batches, optimizer = config.run, config.batches, config.optimizer
    if config.is_off_policy and config.replay.replay_start >= run.max_timestep:
        log.warning("The run ends before it learns. Raise --max_timestep above --replay_start.")
    feeders = run.environment_count // (config.worker_total if config.threads_learn else 1)
    steps = batches.batch_size * (batches.big_batch_size or feeders) * config.environment.repeats[0]
    if 0 < min(optimizer.encoder_frozen_steps, optimizer.encoder_trainable_steps) < steps:
        log.warning(
            f"An update comes every {steps:,} steps, and may miss the encoders' shorter spells. "
            "Raise --encoder_frozen_steps and --encoder_trainable_steps to that."
        )


def load_tensorflow(config: TrainConfig, spec: EnvironmentSpec) -> None:
    is_small = plan_network(config.network, spec.observations).is_small
    import_tensorflow(is_small, config.run.device, computing_threads(config))


def computing_threads(config: TrainConfig) -> int:
    """For a small network. Wide minibatches and recurrence are worth a second core a thread."""
    batches, run = config.batches, config.run
    whole = batches.batch_size * (batches.big_batch_size or run.environment_count)
    is_wide = min(batches.minibatch_size or whole, whole) >= _WIDE_MINIBATCH
    is_divisible = is_wide or config.network.network_has_internal_state
    return max(run.thread_count, min(os.cpu_count() or 1, run.thread_count * (1 + is_divisible)))


def describe_heads(config: TrainConfig, spec: EnvironmentSpec) -> list[str]:
    plan = plan_network(config.network, spec.observations)
    lines = []
    for each in plan.heads:
        head = each.head
        layout = f" as {head.layout}" if each.keeps_grid else ""
        scaling = ", divided by 255" if each.is_pixels else ""
        encoder = plan.user_layer or each.encoder
        lines.append(
            f"Observes {head.name}: {head.kind} {head.shape}{layout}{scaling}, into {encoder}"
        )
    lines += [f"Leaves out {name}, which is text" for name in spec.observations.text_leaves]
    for action in spec.actions.heads:
        continuous = "deterministic" if config.is_off_policy else "Gaussian"
        kind = "categorical" if isinstance(action, CategoricalHead) else continuous
        lines.append(f"Acts on {action.name}: {kind}, {' '.join(str(action.space).split())[:80]}")
    lines.append(f"Action masks: {spec.mask_source or 'none'}")
    masked = [head for head in spec.actions.heads if isinstance(head, CategoricalHead)]
    if spec.mask_source and len(masked) > 1:
        order = ", ".join(f"{head.name} ({sum(head.sizes)})" for head in masked)
        lines[-1] += f"; a flat mask is read as {order}"
    if spec.reward_shape:
        lines.append(f"Rewards: vectors of shape {spec.reward_shape}, reported as their sum")
    if spec.agent_count > 1:
        lines.append(describe_agents(spec))
    if spec.dataset_size:
        lines.append(
            f"Data set: {spec.dataset_size:,} {'training' if spec.training else 'test'} items"
        )
    return lines


def try_out(
    supervision: Supervision, probe: Callable[[EnvironmentSpec], Result], spec: EnvironmentSpec
) -> Result | None:
    """For probes that only serve pictures. The run reports a fault better, if it meets it."""
    try:
        return supervision.run(probe, spec)
    except FAULTS as fault:
        if isinstance(fault, EnvironmentHung) and not supervision.isolates:
            raise
        return None


def watch(supervision: Supervision) -> Watchdog:
    return Watchdog(supervision.timeout, supervision.interrupt, supervision.failed, give_up)


def give_up(error: EnvironmentHung) -> None:
    """When the thread that would report the error is stuck in native code."""
    log.error(str(error))
    if owns_process():
        exit_at_once(1)


def warn_of_edits(folder: Path, config: TrainConfig) -> dict[str, str]:
    edited = edited_code(read_stored(folder).code, config)
    for reference in edited:
        log.warning(f"The code of {reference} has been edited since this run trained on it.")
    return edited


@contextlib.contextmanager
def open_recorder(
    folder: Path, config: RecordingConfig, spec: EnvironmentSpec, supervision: Supervision
) -> Iterator[EpisodeRecorder]:
    """Leaving waits for the pictures, unless an error or an interruption is on its way. Either
    way, it brings the report up to date.
    """
    films_live = config.episode_capture == "live"
    if config.episode_capture == "auto" and config.show_episodes != "none":
        films_live = try_out(supervision, replays_exactly, spec) is False
    recorder = EpisodeRecorder(folder, config, films_live, supervision)
    try:
        yield recorder
    except BaseException:
        recorder.close(finish=False)
        raise
    else:
        recorder.close()
    finally:
        write_report(folder)


def write_report(folder: Path) -> None:
    try:
        if is_run(folder):
            Report(folder).write()
    except Exception as error:  # It must not hide the result, or the error, that led here.
        log.warning(f"The report could not be written. {one_line(error)}")
