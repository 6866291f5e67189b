"""The experience batch: T decisions of B environments, time-major.

Fields hold NumPy arrays outside the graphs and tensors inside. R counts the value heads.
Returns and advantages are derived from a batch when it is used, and never stored.
"""

from typing import Any, NamedTuple

from tfrl.environment.actions import Action
from tfrl.environment.observations import Observation


class Trajectory(NamedTuple):
    """What was seen and done."""

    observation: Observation
    """[T, B, ...]"""
    final_observation: Observation
    """[T, B, ...]: the true next observation, where an episode is over and in the last row."""
    mask: Any
    """Bool [T, B, logits]: the legal options. Zero-width without masks."""
    action: Action
    active: Any
    """Bool [T, B, choices + numbers]: the parts of the action that took effect."""
    steps: Any
    """Int32 [T, B]: environment steps elapsed. 0 marks a row that only reset, and is ignored."""
    terminated: Any
    truncated: Any
    """Bool [T, B]; never both."""
    initial_state: Any
    """[1, B, S]: the recurrent state before the first row. Zero-width without memory."""


class Scores(NamedTuple):
    """The acting networks' view of a trajectory."""

    policy: Any
    """[T, B, P], laid out as `ActionSpec` says."""
    log_prob: Any
    value: Any
    final_value: Any
    reward_scale: Any
    """Turns the critic's values into the units of the manipulated reward."""


class ExperienceBatch(NamedTuple):
    trajectory: Trajectory
    reward: Any
    """[T, B, R]: manipulated, and discounted over repeated steps. Not normalised."""
    return_so_far: Any
    """[T, B]: the discounted return up to here, which feeds the reward normaliser."""
    log_prob: Any
    """[T, B], under the behaviour policy."""
    value: Any
    """[T, B, R]"""
    final_value: Any
    """[T, B, R]: of `final_observation`, where truncated and in the last row."""
