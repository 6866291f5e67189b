"""The general preset: settings for a task that has no preset of its own.

They follow from the spaces, the algorithm and the budget of steps, and never from the task's name.
docs/presets.md gives the reasons, and benchmarks/general.py measures the result.
"""

import math
from typing import Any

from tfrl.environment.spec import EnvironmentSpec
from tfrl.networks.plan import plan_network
from tfrl.run_config.schema import TrainConfig

_UPDATES = 100
"""PPO's big batch is sized for about this many updates in a run, within the next two limits."""
_SMALLEST_BIG_BATCH, _LARGEST_BIG_BATCH = 1024, 4096
_SHORTEST_BATCH = 16
_SHORT_RUN = 300_000
_LARGEST_DENSE_GRID = 512
"""In entries. Up to here, a short run is better spent on dense layers than on convolutions."""


def general_settings(config: TrainConfig, spec: EnvironmentSpec) -> dict[str, Any]:
    """Flags by name. config: the run's without them. A user's algorithm keeps its own defaults."""
    match config.choice.algorithm:
        case "ppo":
            return _actor_critic(config, spec) | _ppo(config, spec)
        case "a2c" | "a3c":
            return _actor_critic(config, spec)
        case "sac" | "dqn" | "td3" | "ddpg":
            return _off_policy(config)
    return {}


def _actor_critic(config: TrainConfig, spec: EnvironmentSpec) -> dict[str, Any]:
    settings: dict[str, Any] = {"initial_value_gain": 0.0, "learning_rate_schedule": "linear"}
    if spec.actions.number_count:
        settings["initial_log_std"] = -0.5
    if not spec.actions.choice_count and config.entropy.entropy_schedule == "constant":
        settings["entropy_coefficient"] = 0.0
    return settings


def _ppo(config: TrainConfig, spec: EnvironmentSpec) -> dict[str, Any]:
    plan, steps = plan_network(config.network, spec.observations), config.run.max_timestep
    grids = [each for each in plan.heads if each.keeps_grid]
    are_small = all(
        each.encoder == "small_cnn" and each.head.size <= _LARGEST_DENSE_GRID for each in grids
    )
    is_ours_to_choose = config.network.network_configuration == "auto"
    settings: dict[str, Any] = {}
    if grids and are_small and is_ours_to_choose and steps <= _SHORT_RUN:
        settings["network_configuration"] = "mlp"
    elif not plan.is_dense:
        return {}  # More epochs would multiply the time of a run that its updates already fill.
    if config.ppo.policy_loss != "ppo":
        return settings
    decisions = steps / config.environment.repeats[0]
    big_batch = 2 ** round(math.log2(decisions / _UPDATES))
    big_batch = min(max(big_batch, _SMALLEST_BIG_BATCH), _LARGEST_BIG_BATCH)
    batch_count = config.batches.big_batch_size or config.run.environment_count
    return settings | {
        "batch_size": min(max(big_batch // batch_count, _SHORTEST_BATCH), big_batch // 8),
        "minibatch_size": big_batch // 8,
        "epoch_count": 10,
        "learning_rate": 1e-3 if steps <= _SHORT_RUN else 5e-4,
    }


def _off_policy(config: TrainConfig) -> dict[str, Any]:
    return {"learning_rate_schedule": "linear", "learning_rate_decay_rate": 0.1}
