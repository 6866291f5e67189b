"""Refuses combinations of settings that make no sense, before any work starts."""

import re

from tfrl.config.fields import flatten_config
from tfrl.config.schema import (
    NETWORKS,
    OPTIMIZERS,
    TASK_WEIGHTS,
    RecordingConfig,
    TrainConfig,
    task_name,
)
from tfrl.errors import UserError, suggestion

_NAMES_OF_LOSSES = {"policy", "value", "predictor", "inverse", "replay"}
_IN_PROCESS = ("gymnasium", "envpool")


def validate(config: TrainConfig) -> None:
    _check_name("optimizer", config.optimizer.optimizer, OPTIMIZERS)
    _check_name("network_configuration", config.network.network_configuration, NETWORKS)
    validate_device(config.run.device)
    _check_threads(config)
    _check_off_policy(config)
    _check_learning(config)
    _check_novelty(config)
    _check_replay(config)
    _check_auxiliary(config)
    _check_ensemble(config)
    validate_recording(config.recording)
    if config.environment.repeat_filler is not None and config.environment.repeats == (1,):
        raise UserError("--repeat_filler fills repeated steps. Add --action_repeat=2 or more.")
    if config.environment.env_restarts and config.environment.env_backend in _IN_PROCESS:
        raise UserError(
            "--env_restarts needs each environment in a process of its own. Use --env_backend=auto."
        )
    if config.network.hidden_sizes == () and ":" not in config.network.network_configuration:
        raise UserError("--hidden_sizes needs at least one width, such as --hidden_sizes=64,64.")


def validate_device(device: str) -> None:
    if not re.fullmatch(r"auto|cpu|gpu(:\d+)?", device.lower()):
        raise UserError(f"--device={device}: give auto, cpu, gpu or gpu:N.")


def validate_address(address: str) -> None:
    if not re.fullmatch(r"|local|auto|[^/\s]+:\d{1,5}", address):
        raise UserError(f"--ray_address={address}: give local, auto, or a head node's host:port.")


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
    workers, kind = config.worker_total, "worker" if config.cluster.ray_address else "thread"
    if workers > run.environment_count:
        raise UserError(
            f"--{kind}_count={workers} leaves {kind}s without an environment. "
            f"Raise --environment_count from {run.environment_count}."
        )
    if config.is_asynchronous and not config.threads_learn and run.environment_count % workers:
        raise UserError(
            f"Without a barrier, --environment_count must be a multiple of the {workers} workers."
        )
    if config.is_asynchronous and not config.threads_learn and config.loss.episode_return:
        raise UserError("V-trace cannot correct --episode_return for lag. Train synchronously.")
    validate_address(config.cluster.ray_address)
    if run.asynchronous and run.algorithm == "a2c":
        raise UserError("A2C is synchronous by definition. Use --algorithm=a3c.")
    feeders = [
        run.environment_count // workers,
        -(-run.environment_count // workers),
    ]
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
    if loss.episode_return and (loss.use_GAE or loss.n_step):
        raise UserError("--episode_return is an alternative to GAE and --n_step. Add --nouse_GAE.")
    values = flatten_config(config)
    for name in ("learning_rate", "clip", "entropy", "tau"):
        if values[f"{name}_schedule"] != "linear" and values[f"{name}_decay_rate"] == 0:
            raise UserError(f"--{name}_decay_rate=0 suits only --{name}_schedule=linear.")
    if "learning_rate" in config.optimizer.optimizer_kwargs:
        raise UserError("Give the learning rate as --learning_rate, not in --optimizer_kwargs.")


def _check_novelty(config: TrainConfig) -> None:
    novelty = config.novelty
    if not novelty.intrinsic_reward:
        return
    if config.loss.episode_return:
        raise UserError("Novelty belongs to single steps, so drop --episode_return.")
    if not novelty.split_values and not novelty.extrinsic_coefficient:
        raise UserError("--extrinsic_coefficient=0 needs --split_values.")
    for flag, head in zip(("gamma", "intrinsic_gamma"), config.reward_heads, strict=True):
        if head.gamma == 1 and not head.is_episodic:
            raise UserError(f"A return that episodes do not end needs --{flag} below 1.")


def _check_replay(config: TrainConfig) -> None:
    replay = config.replay
    if not config.has_store:
        return
    if replay.replay_buffer_size < (least := config.composite_length + 2):
        raise UserError(
            f"--replay_buffer_size={replay.replay_buffer_size} cannot hold one trajectory. "
            f"Raise it to {least} or more, or lower --composite_batch_size."
        )
    by_priority = {
        "--replay_eviction=lowest": replay.replay_eviction == "lowest",
        "--replay_admits_by_priority": replay.replay_admits_by_priority,
    }
    for flag, is_on in by_priority.items():
        if is_on and replay.replay_priority == "uniform":
            raise UserError(f"{flag} needs priorities. Add --replay_priority=value_error.")
    if replay.replay_admits_by_priority and replay.replay_new_priority == "largest":
        raise UserError("--replay_admits_by_priority needs --replay_new_priority=measured.")


def _check_auxiliary(config: TrainConfig) -> None:
    tasks, weights = config.auxiliary.auxiliary_tasks, config.auxiliary.auxiliary_weights
    for task in tasks:
        _check_name("auxiliary_tasks", task, tuple(TASK_WEIGHTS))
    names = [task_name(task) for task in tasks]
    if len(set(names)) < len(names) or set(names) & _NAMES_OF_LOSSES:
        raise UserError("--auxiliary_tasks: each task needs a name that no other loss has.")
    if weights and len(weights) != len(tasks):
        raise UserError(
            f"--auxiliary_weights needs {len(tasks)}, one for each of --auxiliary_tasks."
        )
    if "reward_prediction" in tasks and config.loss.episode_return:
        raise UserError("Reward prediction needs each step's own reward. Drop --episode_return.")
    if "reward_prediction" in tasks and config.composite_length < 3:
        raise UserError(
            "Reward prediction needs three steps in a row. Raise --composite_batch_size."
        )


def _check_ensemble(config: TrainConfig) -> None:
    repeats, network = config.environment.ensemble_repeats, config.network
    coefficients = config.loss.ensemble_entropy_coefficients
    if not repeats:
        if network.share_with_parent or network.share_with_siblings or coefficients:
            raise UserError(
                "--share_with_* and --ensemble_entropy_coefficients need an ensemble. "
                "Add --ensemble_repeats=2,4,6."
            )
        return
    if len(repeats) < 2 or list(repeats) != sorted(set(repeats)):
        raise UserError("--ensemble_repeats takes two or more rising numbers, such as 2,4,6.")
    if config.environment.action_repeat > 1:
        raise UserError("--ensemble_repeats gives each member its repeat. Add --action_repeat=1.")
    if config.loss.episode_return:
        raise UserError("The members of an ensemble share each episode, so drop --episode_return.")
    if coefficients and len(coefficients) != len(repeats):
        raise UserError(
            f"--ensemble_entropy_coefficients needs {len(repeats)}, one for each repeat."
        )
    if both := set(network.share_with_parent) & set(network.share_with_siblings):
        raise UserError(f"Share the {min(both)} either with the parent or with the siblings.")
    if network.share_with_siblings and len(repeats) < 3:
        raise UserError("--share_with_siblings needs two members besides the parent.")
    is_shared = "core" in network.share_with_parent + network.share_with_siblings
    if is_shared and not network.network_has_internal_state:
        raise UserError("There is no core to share. Add --network_has_internal_state.")


def _check_off_policy(config: TrainConfig) -> None:
    own, environment, name = config.off_policy, config.environment, config.run.algorithm.upper()
    if not config.is_off_policy:
        if own.hindsight:
            raise UserError(
                f"--hindsight learns from actions that aimed at other goals, and {name} needs its "
                "policy's own. Use --algorithm=td3 or ddpg."
            )
        if own.action_noise:
            raise UserError(
                f"--action_noise would make {name}'s likelihood ratios wrong, since its policy "
                "samples for itself. Use --initial_log_std, or --algorithm=td3."
            )
        return
    obstacles = {
        "--asynchronous: its threads only collect": config.run.asynchronous,
        "--network_has_internal_state: it replays single steps. Try --frame_stack": (
            config.network.network_has_internal_state
        ),
        "--intrinsic_reward: it learns in on-policy updates": config.novelty.intrinsic_reward,
        "--auxiliary_tasks: they learn in on-policy updates": config.auxiliary.auxiliary_tasks,
        "--ensemble_repeats: its members are actor-critics": environment.ensemble_repeats,
        "--episode_return: a Q critic bootstraps. Try --n_step": config.loss.episode_return,
    }
    for obstacle in (text for text, is_on in obstacles.items() if is_on):
        raise UserError(f"{name} does not work with {obstacle}.")
    if (own.floating_n or own.credit == "lambda") and (config.loss.n_step or 1) == 1:
        raise UserError("--floating_n and --credit=lambda need --n_step=2 or more.")
    if own.hindsight and (environment.action_repeat > 1 or environment.history_input):
        raise UserError(
            "--hindsight recomputes one step's reward, so it cannot mend those that "
            "--action_repeat sums or --history_input shows."
        )
