"""Refuses combinations of settings that make no sense, before any work starts."""

import inspect

from tfrl.algorithms.agent_config import AgentConfig
from tfrl.algorithms.compatibility import check_combinations
from tfrl.algorithms.component import explain_user_errors
from tfrl.algorithms.registry import load_loss_term
from tfrl.config.fields import check_name, flatten_config, settings_of
from tfrl.config.learning import OPTIMIZERS
from tfrl.config.network import NETWORKS
from tfrl.config.outputs import RecordingConfig
from tfrl.runs.settings.named_code import names_a_rule
from tfrl.runs.settings.schema import TrainConfig
from tfrl.system.errors import UserError

_IN_PROCESS = ("gymnasium", "envpool")
_NEED_AN_ENVIRONMENT = (
    *("env_kwargs", "env_wrappers", "max_episode_steps", "action_repeat", "terminal_on_life_loss"),
    *("baselines", "dagger_rounds", "test_after_saving", "validation_env_kwargs", "greedy"),
    *("test_env_kwargs", "validation_opponents", "central_critic", "ray_address"),
)


def validate(config: TrainConfig) -> None:
    check_name("optimizer", config.optimizer.optimizer, OPTIMIZERS)
    check_name("network_configuration", config.network.network_configuration, NETWORKS)
    _check_threads(config)
    _check_choice(config)
    _check_log(config)
    _check_algorithm(config.agent)
    _check_learning(config)
    for feature in config.features:
        feature.check_flags(config.agent)
    _check_replay(config)
    validate_recording(config.recording)
    if config.environment.repeat_filler is not None and config.environment.repeats == (1,):
        raise UserError("--repeat_filler fills repeated steps. Add --action_repeat=2 or more.")
    if config.environment.env_restarts and config.environment.env_backend in _IN_PROCESS:
        raise UserError(
            "--env_restarts needs each environment in a process of its own. Use --env_backend=auto."
        )
    if config.network.hidden_sizes == () and ":" not in config.network.network_configuration:
        raise UserError("--hidden_sizes needs at least one width, such as --hidden_sizes=64,64.")


def validate_recording(recording: RecordingConfig) -> None:
    dimensions = recording.heatmap_dimensions
    if dimensions and (len(dimensions) != 2 or dimensions[0] == dimensions[1]):
        raise UserError("--heatmap_dimensions takes two different dimensions, such as 0,2.")


def schedule_shapes(config: TrainConfig) -> dict[str, str]:
    """The shape that each schedule really takes, by the start of its flags' names."""
    values = flatten_config(config)
    named = {k.removesuffix("_schedule"): v for k, v in values.items() if k.endswith("_schedule")}
    return named | {"learning_rate": config.optimizer.learning_rate_shape}


def _check_threads(config: TrainConfig) -> None:
    run = config.run
    workers, kind = config.worker_count, "worker" if config.cluster.ray_address else "thread"
    if workers > run.environment_count:
        raise UserError(
            f"--{kind}_count={workers} leaves {kind}s without an environment. "
            f"Raise --environment_count from {run.environment_count}."
        )
    is_lagging = config.agent.is_asynchronous and not config.threads_learn
    if is_lagging and run.environment_count % workers:
        raise UserError(
            "In asynchronous training on Ray, "
            f"--environment_count must be a multiple of the {workers} workers."
        )
    if is_lagging and config.returns.episode_return:
        raise UserError("V-trace cannot correct --episode_return for lag. Train synchronously.")
    if run.overlap and config.cluster.ray_address:
        raise UserError(
            "--overlap is for synchronous training on one machine. On Ray, give --asynchronous."
        )
    if run.process_count and config.cluster.ray_address:
        raise UserError(
            "Ray's workers are processes already. Give --worker_count, and --process_count=auto."
        )
    if 0 < (run.process_count or 0) < run.thread_count:
        raise UserError(
            f"Each thread needs a process. Raise --process_count to {run.thread_count}."
        )
    group_sizes = [run.environment_count // workers, -(-run.environment_count // workers)]
    big_batch_size = config.batches.big_batch_size
    for count in group_sizes if config.agent.is_asynchronous else [run.environment_count]:
        if big_batch_size is not None and big_batch_size % count:
            raise UserError(
                f"--big_batch_size={big_batch_size} must be a multiple of the {count} "
                f"environments that feed an update, such as {count} or {2 * count}."
            )


def _check_choice(config: TrainConfig) -> None:
    """Checks the algorithm and loss terms. Importing them reports a wrong name before any work."""
    choice, algorithm = config.choice, config.agent.algorithm
    try:
        inspect.signature(algorithm).bind(**choice.algorithm_kwargs)
    except TypeError as error:
        raise UserError(f"--algorithm_kwargs do not fit {algorithm.__name__}: {error}.") from None
    kinds = [load_loss_term(each) for each in choice.loss_terms]
    names = [kind.name or kind.__name__ for kind in kinds]
    for name in (each for each in names if names.count(each) > 1):
        raise UserError(f"--loss_terms: two terms are called {name}. Each needs a name of its own.")
    if choice.loss_weights and len(choice.loss_weights) != len(kinds):
        raise UserError(f"--loss_weights needs {len(kinds)}, one for each of --loss_terms.")
    has_replay = config.replay.replay_mean or algorithm.off_policy
    if "replay_constraint" in choice.loss_terms and not has_replay:
        raise UserError("--loss_terms=replay_constraint needs replay. Add --replay_mean=1.")


def _check_log(config: TrainConfig) -> None:
    """Some flags need an environment, and some need there to be none."""
    values, settings = flatten_config(config), settings_of(TrainConfig)
    given = [name for name, value in values.items() if value != settings[name].default]
    if not config.environment.is_absent:
        for name in (each for each in given if settings[each].section == "offline"):
            raise UserError(
                f"--{name} is for a log in --demonstrations, with no --env_type. Train on that "
                "first. Then give --env_type to tfrl test, or to a run with --initialize_from."
            )
        return
    if config.run.initialize_from:
        raise UserError(
            "--initialize_from needs an --env_type to fine-tune in. On a log, the test's part may "
            "be what those weights have learned from, so train a new run on all of it."
        )
    if not (source := config.demonstrations.demonstrations) or names_a_rule(source):
        raise UserError("Without an environment, --demonstrations must name a log.")
    if not config.agent.is_offline:
        raise UserError(
            f"{config.choice.name} learns by acting in an environment, and none is named. Add "
            "--env_type. To learn from the log alone, use --algorithm=iql, td3_bc or bc."
        )
    for name in (each for each in given if each in _NEED_AN_ENVIRONMENT):
        raise UserError(f"--{name} needs an environment. Drop it, or add --env_type.")
    if config.offline.reward_column and config.offline.reward_function:
        raise UserError("Give either --reward_column or --reward_function.")
    if config.returns.gamma == 1:
        raise UserError("A log's estimates need a horizon. Give a --gamma below 1.")


def _check_algorithm(agent: AgentConfig) -> None:
    algorithm, settings = agent.algorithm, agent.settings
    if agent.is_offline and not settings["demonstrations"]:
        verb = "learns from" if agent.is_off_policy else "clones"
        raise UserError(
            f"{agent.name} {verb} --demonstrations. Give a rule, a dataset or a CSV file."
        )
    check_combinations(agent.name, algorithm, settings)
    with explain_user_errors(algorithm, "check_flags"):
        algorithm.check_flags(settings)


def _check_learning(config: TrainConfig) -> None:
    returns, is_off_policy = config.returns, config.agent.is_off_policy
    if returns.n_step is not None and returns.use_GAE and not is_off_policy:
        raise UserError("--n_step is an alternative to GAE. Add --nouse_GAE.")
    if returns.episode_return and (returns.use_GAE or returns.n_step):
        raise UserError("--episode_return is an alternative to GAE and --n_step. Add --nouse_GAE.")
    if is_off_policy and config.updates.floating_n and (returns.n_step or 1) == 1:
        raise UserError("--floating_n needs --n_step=2 or more.")
    values = flatten_config(config)
    for name, shape in schedule_shapes(config).items():
        if shape not in ("constant", "linear") and values[f"{name}_decay_rate"] == 0:
            raise UserError(f"--{name}_decay_rate=0 suits only --{name}_schedule=linear.")
    if "learning_rate" in config.optimizer.optimizer_kwargs:
        raise UserError("Give the learning rate as --learning_rate, not in --optimizer_kwargs.")


def _check_replay(config: TrainConfig) -> None:
    replay = config.replay
    if not config.agent.has_store:
        return
    if replay.replay_buffer_size < (least := config.agent.composite_length + 2):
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
