"""Builds an episode's row in the logs, and lists the names that tfrl reserves there."""

from typing import Any

from tfrl.environment.episodes import INTRINSIC
from tfrl.environment.info_sums import SUM_SUFFIX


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
