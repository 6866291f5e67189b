"""Refuses combinations of settings that make no sense, before any work starts."""

import re

from tfrl.config.schema import NETWORKS, OPTIMIZERS, RecordingConfig, TrainConfig
from tfrl.errors import UserError, suggestion


def validate(config: TrainConfig) -> None:
    _check_name("optimizer", config.optimizer.optimizer, OPTIMIZERS)
    _check_name("network_configuration", config.network.network_configuration, NETWORKS)
    validate_device(config.run.device)
    _check_threads(config)
    _check_learning(config)
    validate_recording(config.recording)
    if config.environment.repeat_filler is not None and config.environment.action_repeat == 1:
        raise UserError("--repeat_filler fills repeated steps. Add --action_repeat=2 or more.")
    if config.network.hidden_sizes == () and ":" not in config.network.network_configuration:
        raise UserError("--hidden_sizes needs at least one width, such as --hidden_sizes=64,64.")


def validate_device(device: str) -> None:
    if not re.fullmatch(r"auto|cpu|gpu(:\d+)?", device.lower()):
        raise UserError(f"--device={device}: give auto, cpu, gpu or gpu:N.")


def validate_recording(recording: RecordingConfig) -> None:
    dimensions = recording.heatmap_dimensions
    if dimensions and (len(dimensions) != 2 or dimensions[0] == dimensions[1]):
        raise UserError("--heatmap_dimensions takes two different dimensions, such as 0,2.")


def _check_name(flag: str, name: str, known: tuple[str, ...]) -> None:
    if ":" not in name and name.lower() not in known:
        raise UserError(
            f"--{flag}={name}: choose from {', '.join(known)}, or give module:Class."
            + suggestion(name, known)
        )


def _check_threads(config: TrainConfig) -> None:
    run = config.run
    if run.thread_count > run.environment_count:
        raise UserError(
            f"--thread_count={run.thread_count} leaves threads without an environment. "
            f"Raise --environment_count from {run.environment_count}."
        )
    if run.asynchronous and run.algorithm == "a2c":
        raise UserError("A2C is synchronous by definition. Use --algorithm=a3c.")
    feeders = [len(each) for each in config.thread_environments]
    big_batch_size = config.batches.big_batch_size
    for count in feeders if config.is_asynchronous else [run.environment_count]:
        if big_batch_size is not None and big_batch_size % count:
            raise UserError(
                f"--big_batch_size={big_batch_size} must be a multiple of the {count} "
                f"environments that feed an update, such as {count} or {2 * count}."
            )


def _check_learning(config: TrainConfig) -> None:
    batches, loss = config.batches, config.loss
    if config.run.algorithm == "a3c" and (batches.epoch_count > 1 or batches.minibatch_size):
        raise UserError(
            "A3C takes one gradient from each big batch. Drop --epoch_count and --minibatch_size, "
            "or use --algorithm=ppo --asynchronous."
        )
    if loss.policy_loss == "vanilla" and batches.epoch_count > 1:
        raise UserError(
            f"The vanilla policy loss is wrong on reused data, so --epoch_count="
            f"{batches.epoch_count} cannot work. Use --epoch_count=1 or --policy_loss=ppo."
        )
    if loss.n_step is not None and loss.use_GAE:
        raise UserError("--n_step is an alternative to GAE. Add --nouse_GAE.")
    schedules = config.schedules
    for name in ("learning_rate", "clip", "entropy"):
        schedule = getattr(schedules, f"{name}_schedule")
        if schedule != "linear" and getattr(schedules, f"{name}_decay_rate") == 0:
            raise UserError(f"--{name}_decay_rate=0 suits only --{name}_schedule=linear.")
    if "learning_rate" in config.optimizer.optimizer_kwargs:
        raise UserError("Give the learning rate as --learning_rate, not in --optimizer_kwargs.")
