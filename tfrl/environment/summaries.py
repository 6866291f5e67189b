"""Builds an episode's row in the logs, and lists the names that tfrl reserves there."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tfrl.spaces.observations import MASK_KEY

INTRINSIC = ("intrinsic_reward", "intrinsic_value")
SUM_SUFFIX = "_episode_sum"
_PLAIN_NUMBERS = frozenset((float, int, bool))
_NOT_FIGURES = frozenset((MASK_KEY, "active_actions", "TimeLimit.truncated"))


class InfoSums:
    """Sums the numbers in each step's `info` over an episode, since the last step's may hide them.

    A flag counts as 1, and a missing or NaN value as 0.
    """

    def __init__(self) -> None:
        self._sums: dict[Any, float] = {}

    def add(self, info: Mapping[Any, Any]) -> None:
        sums = self._sums
        for name, value in info.items():
            if type(value) not in _PLAIN_NUMBERS:
                if isinstance(value, float):  # NumPy's float64, for which this is the quickest.
                    value = float(value)
                elif isinstance(value, (np.generic, np.ndarray)) and value.size == 1:
                    value = value.item()
                if not isinstance(value, (int, float)):
                    continue
            if value == value:
                sums[name] = sums.get(name, 0.0) + value

    def statistics(self) -> dict[str, float]:
        return {f"{k}{SUM_SUFFIX}": v for k, v in self._sums.items() if k not in _NOT_FIGURES}


class VectorInfoSums:
    """`InfoSums` for B environments whose info holds arrays [B], as Gymnasium's vector forms do."""

    def __init__(self, count: int, ignored: tuple[str, ...]) -> None:
        self._count, self._ignored = count, _NOT_FIGURES.union(ignored)
        self._sums: dict[str, np.ndarray] = {}

    def add(self, info: Mapping[str, Any], is_live: np.ndarray) -> None:
        """is_live: bool [B], false where the environment was only reset."""
        for name, values in info.items():
            if name in self._ignored or name.startswith("_") or not isinstance(values, np.ndarray):
                continue
            if values.size == self._count and values.dtype.kind in "biuf":
                values = values.reshape(self._count)
                is_counted = is_live & (values == values) & info.get(f"_{name}", True)
                if name not in self._sums:
                    self._sums[name] = np.zeros(self._count)
                np.add(self._sums[name], values, out=self._sums[name], where=is_counted)

    def take(self, column: int) -> dict[str, float]:
        """The sums of the episode that has ended in this environment, whose next starts at 0."""
        statistics = {f"{k}{SUM_SUFFIX}": float(v[column]) for k, v in self._sums.items()}
        for sums in self._sums.values():
            sums[column] = 0
        return statistics


def episode_summary(
    raw_reward: float,
    manipulated_reward: float,
    value: float,
    steps: float,
    decisions: float,
    *intrinsic: float,
) -> dict[str, Any]:
    """An episode's row, from its sums over all decisions."""
    summary = {
        "extrinsic_reward": raw_reward,
        "manipulated_reward": manipulated_reward,
        "step": int(steps),
        "extrinsic_reward_per_step": raw_reward / steps,
        "value": value,
        "value_per_step": value / decisions,
    }
    for name, total in zip(INTRINSIC, intrinsic, strict=False):
        summary |= {name: total, f"{name}_per_step": total / decisions}
    return summary


def with_statistics(summary: dict[str, Any], statistics: dict[str, float]) -> dict[str, Any]:
    """Adds the environment's statistics, prefixing `info_` to any name that tfrl reserves."""
    for name, value in statistics.items():
        summary[f"info_{name}" if name.removesuffix(SUM_SUFFIX) in RESERVED_NAMES else name] = value
    return summary


LOOP_NAMES = frozenset(
    """
    extrinsic_reward manipulated_reward step extrinsic_reward_per_step value value_per_step
    extrinsic_reward_std extrinsic_reward_min extrinsic_reward_max rollout_reward_per_step
    seed episode data_id capped result environment source settings file baselines compared_with
    global_step wall_time steps_per_second episode_count update_count kept_as weights_step
    action_saturation
    intrinsic_reward intrinsic_reward_per_step intrinsic_value intrinsic_value_per_step
    kl_max policy_lag learning_rate dropped_rollouts replay_size replay_update_count
    time_environment time_acting time_learning time_recording
    """.split()  # noqa: SIM905
)
"""What the loop logs, whichever algorithm runs."""
RESERVED_NAMES = LOOP_NAMES | frozenset(
    """
    loss policy_loss value_loss entropy kl clip_frequency explained_variance gradient_norm
    skipped_steps clip_range entropy_coefficient predictor_loss tau attention_loss inverse_loss
    replay_loss replay_policy_loss replay_value_loss replay_entropy replay_kl replay_clip_frequency
    replay_constraint_loss replay_inverse_loss replay_explained_variance replay_gradient_norm
    replay_value_drift replay_masked_share replay_importance
    value_replay_loss reward_prediction_loss pixel_control_loss layer_loss replay_layer_loss
    held_out_value_loss held_out_inverse_loss held_out_attention_loss held_out_value_replay_loss
    held_out_reward_prediction_loss held_out_pixel_control_loss
    clipped_target_share exploration_epsilon gradient_step_count replay_gradient_step_count
    cloning_loss cloning_accuracy cloning_coefficient
    held_out_cloning_loss held_out_cloning_accuracy
    """.split()  # noqa: SIM905
)
"""`LOOP_NAMES`, and the names that the built-in algorithms log."""
