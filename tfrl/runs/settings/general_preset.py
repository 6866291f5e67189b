"""The general preset: settings for a task that has no preset of its own.

They follow from the spaces, the algorithm and the budget of steps, and never from the task's name.
docs/presets.md gives the reasons, and benchmarks/algorithms/general.py measures the result.
"""

from typing import Any

from tfrl.config.run import RunConfig
from tfrl.environment.spec import EnvironmentSpec
from tfrl.networks.plan import plan_network
from tfrl.runs.settings.schema import TrainConfig

_SHORT_RUN = 300_000
"""In decisions. Up to here, steps are scarcer than time, so each is used more often."""
_TINY_RUN, _FEW_AGENTS = 50_000, 4
_SHORTEST_BATCH, _LONGEST_BATCH = 16, 256
_FEWEST_UPDATES = 40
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


def _actor_critic(config: TrainConfig, spec: EnvironmentSpec) -> dict[str, Any]:
    settings: dict[str, Any] = {"initial_value_gain": 0.0, "learning_rate_schedule": "linear"}
    if spec.actions.number_count:
        # A clone has less left to find, and more to lose.
        settings["initial_log_std"] = -1.0 if config.demonstrations.demonstrations else -0.3
    if not spec.actions.choice_count and config.entropy.entropy_schedule == "constant":
        settings["entropy_coefficient"] = 0.0
    return settings


def _is_short(config: TrainConfig) -> bool:
    return config.run.max_timestep / config.environment.repeats[0] <= _SHORT_RUN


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
    return {"activation": "silu"} if plan.is_dense else {}


def _ppo(config: TrainConfig, spec: EnvironmentSpec) -> dict[str, Any]:
    # With convolutions, more epochs would multiply the time of a run that its updates already fill.
    settings = _network(config, spec)
    has_convolutions = plan_network(config.network, spec.observations).has_convolutions
    if (has_convolutions and not settings) or config.ppo.policy_loss != "ppo":
        return settings
    decisions, is_short = config.run.max_timestep / config.environment.repeats[0], _is_short(config)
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
        "learning_rate": 1e-3 if is_short else 5e-4,
    }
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
    decisions = config.run.max_timestep // config.environment.repeats[0]
    settings: dict[str, Any] = {"replay_start": min(config.replay.replay_start, decisions // 10)}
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
