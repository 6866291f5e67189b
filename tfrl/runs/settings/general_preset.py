"""The general preset: settings for a task that has no preset of its own.

They follow from the spaces, the algorithm and the budget of steps, and never from the task's name.
docs/presets.md gives the reasons, and benchmarks/algorithms/general.py measures the result.
"""

from typing import Any

import numpy as np

from tfrl.config.run import RunConfig
from tfrl.environment.spec import EnvironmentSpec
from tfrl.networks.plan import plan_network
from tfrl.runs.settings.schema import TrainConfig

_SHORT_RUN = 300_000
"""In decisions. Up to here, steps are scarcer than time, so each is used more often."""
_TINY_RUN, _FEW_AGENTS = 50_000, 4
_SHORTEST_QUICK_RUN = 100_000
"""In decisions. From here on, SAC and DQN spend steps to save time."""
_SHORTEST_BATCH, _LONGEST_BATCH = 16, 256
_FEWEST_UPDATES = 40
_NOT_PLAIN = (
    "auxiliary_tasks",
    "demonstrations",
    "hindsight",
    "intrinsic_reward",
    "network_has_internal_state",
)
_LEAST_FOR_SEVERAL = 10_000
"""In decisions. A shorter run would end few episodes in each of several environments."""
_OFTEN_PAID = 0.25
"""The share of steps with a reward, from which a decision's effect is taken to show soon."""
_LARGEST_DENSE_GRID = 512
"""In entries. Up to here, a short run is better spent on dense layers than on convolutions."""


def general_settings(config: TrainConfig, spec: EnvironmentSpec) -> dict[str, Any]:
    """Flags by name. config: the run's without them. A user's algorithm keeps its own defaults."""
    match config.choice.algorithm:
        case "ppo":
            return _actor_critic(config, spec) | _ppo(config, spec)
        case "a2c" | "a3c":
            return _actor_critic(config, spec)
        case "bc":
            return _network(config, spec)
        case "sac" | "dqn" | "td3" | "ddpg":
            return _q_learner(config, spec)
    return {}


def with_more_environments(config: TrainConfig, spec: EnvironmentSpec) -> dict[str, Any]:
    """Flags for an environment whose instances have proved independent. One call of the policy
    serves them all. config: with `general_settings`.
    """
    count, length = config.run.environment_count, config.batches.batch_size
    if _is_ppo_on_sets(config, spec) and not spec.roster and length >= 4 * _SHORTEST_BATCH:
        share = 4 if _is_short(config) else 2
        return {"batch_size": length // share, "environment_count": 4 * count}
    if not _is_plain(config, spec):
        return {}
    match config.choice.algorithm:
        case "sac" | "dqn" if _decisions(config) > _LEAST_FOR_SEVERAL:
            return {"batch_size": length // 4, "environment_count": 4 * count}
        case "ppo" if not _is_short(config) and config.ppo.policy_loss == "ppo":
            return {"environment_count": 2 * count, "batch_size": length}
    return {}


def for_short_episodes(
    config: TrainConfig, spec: EnvironmentSpec, lengths: np.ndarray, paid_share: float
) -> dict[str, Any]:
    """Flags for choosing among entities, where episodes are short and rewards frequent.

    Later arrivals and choices then add far more noise to a return than a decision has effect, so
    its horizon is shortened. lengths: of the episodes that the survey saw end.
    """
    is_pointing = _is_ppo_on_sets(config, spec) and spec.actions.named_pointers and not spec.roster
    if is_pointing and paid_share >= _OFTEN_PAID and lengths.max(initial=0) > 1:
        return {"gamma": 0.94, "gae_lambda": 0.6}
    return {}


def _is_ppo_on_sets(config: TrainConfig, spec: EnvironmentSpec) -> bool:
    plan = plan_network(config.network, spec.observations)
    is_ppo = config.choice.algorithm == "ppo" and config.ppo.policy_loss == "ppo"
    return is_ppo and plan.has_sets and plan.runs_in_numpy


def _actor_critic(config: TrainConfig, spec: EnvironmentSpec) -> dict[str, Any]:
    settings: dict[str, Any] = {"initial_value_gain": 0.0, "learning_rate_schedule": "linear"}
    if spec.actions.number_count:
        # A clone has less left to find, and more to lose.
        settings["initial_log_std"] = -1.0 if config.demonstrations.demonstrations else -0.3
    if not spec.actions.choice_count and config.entropy.entropy_schedule == "constant":
        settings["entropy_coefficient"] = 0.0
    return settings


def _is_short(config: TrainConfig) -> bool:
    return _decisions(config) <= _SHORT_RUN


def _decisions(config: TrainConfig) -> int:
    return config.run.max_timestep // config.environment.repeats[0]


def _is_plain(config: TrainConfig, spec: EnvironmentSpec) -> bool:
    """Whether it is the kind of run for which the quicker settings were found: one agent with a
    dense network, which learns from its own steps and the task's reward alone.
    """
    agent, is_dense = config.agent, plan_network(config.network, spec.observations).is_dense
    has_more = any(agent.settings[each] for each in _NOT_PLAIN) or spec.roster
    return is_dense and not has_more and agent.replays == agent.is_off_policy


def _is_game(config: TrainConfig, spec: EnvironmentSpec) -> bool:
    return bool(spec.roster and (spec.roster.is_zero_sum or config.multi_agent.self_play))


def _network(config: TrainConfig, spec: EnvironmentSpec) -> dict[str, Any]:
    """The settings of a dense network. Empty where convolutions or the user's layer stay."""
    plan = plan_network(config.network, spec.observations)
    grids = [each for each in plan.heads + plan.state_heads if each.keeps_grid]
    are_small = all(
        each.encoder == "small_cnn" and each.head.size <= _LARGEST_DENSE_GRID for each in grids
    )
    may_flatten = _is_short(config) or _is_game(config, spec)
    if grids and are_small and config.network.network_configuration == "auto" and may_flatten:
        return {"activation": "silu", "network_configuration": "mlp"}
    return {"activation": "silu"} if plan.runs_in_numpy else {}


def _ppo(config: TrainConfig, spec: EnvironmentSpec) -> dict[str, Any]:
    # With convolutions, more epochs would multiply the time of a run that its updates already fill.
    settings = _network(config, spec)
    plan = plan_network(config.network, spec.observations)
    if (plan.has_convolutions and not settings) or config.ppo.policy_loss != "ppo":
        return settings
    decisions, is_short = _decisions(config), _is_short(config)
    big_batch = 2048 if is_short else 4096
    while big_batch > 256 and decisions / big_batch < _FEWEST_UPDATES:
        big_batch //= 2
    environments = config.run.environment_count
    # Agents that take turns leave the policy one row for each environment, however many they are.
    if 1 < spec.turns_per_round <= _FEW_AGENTS and environments == RunConfig.environment_count:
        settings["environment_count"] = environments = max(environments, big_batch // 128)
    batch_count = (config.batches.big_batch_size or environments) * spec.turns_per_round
    settings |= {
        "batch_size": min(max(big_batch // batch_count, _SHORTEST_BATCH), _LONGEST_BATCH),
        "minibatch_size": max(big_batch // 8, 64),
        "epoch_count": 15 if is_short else 10,
        "learning_rate": 1e-3 if is_short else 1.5e-3 if _is_plain(config, spec) else 5e-4,
    }
    if plan.has_sets:  # An epoch costs more, and its entities all teach the same small network.
        epochs = 10 if decisions <= _TINY_RUN else 4 if is_short else 2
        settings |= {"epoch_count": epochs, "learning_rate": 3e-3}
    return settings | (_several_agents(config, spec, decisions) if spec.roster else {})


def _several_agents(config: TrainConfig, spec: EnvironmentSpec, decisions: float) -> dict[str, Any]:
    """The others' moves add noise to every return, and they change as they learn. So advantages
    rely more on the critic, and a batch is used less often.
    """
    settings: dict[str, Any] = {"gamma": 0.95, "gae_lambda": 0.9, "learning_rate": 2e-3}
    is_tiny = decisions <= _TINY_RUN
    settings |= {"epoch_count": 10} if is_tiny else {"epoch_count": 4, "minibatch_size": 512}
    if _is_game(config, spec):
        settings["gae_lambda"] = 0.6
        if not plan_network(config.network, spec.observations).user_layer:
            settings["hidden_sizes"] = 128, 128
        # A narrow policy meets only its own few lines of play, and cannot answer any other.
        if not spec.actions.number_count and not is_tiny:
            settings["entropy_coefficient"] = 0.2
    return settings


def _q_learner(config: TrainConfig, spec: EnvironmentSpec) -> dict[str, Any]:
    """Their own defaults suit most tasks, but would spend much of a tiny budget on random play."""
    decisions = _decisions(config)
    settings: dict[str, Any] = {"replay_start": min(config.replay.replay_start, decisions // 10)}
    if decisions >= _SHORTEST_QUICK_RUN and _is_plain(config, spec):
        settings |= _quick_q_learner(config)
    if spec.turns_per_round > 1:
        settings["gamma"] = 0.95
    if not _is_game(config, spec):
        return settings
    if dense := _network(config, spec):
        settings |= dense | {"activation": "relu", "hidden_sizes": (128, 128)}
    if config.choice.algorithm == "dqn":
        # Random moves show it other lines of play, and a longer return would count their losses.
        settings |= {"final_epsilon": 0.25, "n_step": 1, "learning_rate_schedule": "linear"}
    return settings


def _quick_q_learner(config: TrainConfig) -> dict[str, Any]:
    """Long gradient steps that shrink, and for SAC half as many of them."""
    settings: dict[str, Any] = {"learning_rate": 2e-3}
    if config.optimizer.learning_rate_schedule == "constant":
        settings |= {"learning_rate_schedule": "linear", "learning_rate_decay_rate": 0.1}
    match config.choice.algorithm:
        case "dqn":
            return settings | {"epsilon_decay_steps": config.run.max_timestep // 20}
        case "sac":
            # With longer returns and less exploration, a poor gait often stays.
            settings |= {"n_step": 1, "initial_temperature": 0.1}
            settings["replay_start"] = min(_decisions(config) // 40, 5000)
            return settings | {"batch_size": max(64 // config.run.environment_count, 8)}
    return {}
