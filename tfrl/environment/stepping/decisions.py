"""A rollout as learning takes it: each agent's own decisions, one after another."""

from typing import Any, NamedTuple

import numpy as np

from tfrl.environment.rewards import ReturnFilter
from tfrl.environment.spec import EnvironmentSpec
from tfrl.environment.stepping.rollout import Rollout
from tfrl.experience.batch import Trajectory
from tfrl.spaces.masks import usable_after


class Decisions(NamedTuple):
    """Arrays [rows, B, ...]. A single agent's rows are the rollout's own."""

    trajectory: Trajectory
    unbroken: Trajectory
    """As replay keeps it: not truncated where an agent goes on in the next rollout."""
    step_rewards: np.ndarray
    components: np.ndarray
    """Both manipulated, as `rewards.manipulate` gives them."""
    is_over: np.ndarray
    """Whether the agent's episode ends. A lost life or an ensemble's switch ends only a return."""
    is_flagged: np.ndarray
    snapshot: np.ndarray
    agents: np.ndarray | None = None
    """Whose decision each row is, if there are several."""
    as_played: Any = ...
    """The index that puts rows back in the rollout's order, [T, B]."""
    carried: tuple[tuple[int, int, int], ...] = ()
    """The row, the column and the age in steps of those that were made before this rollout."""
    moves: Any = ()
    """As in `ExperienceBatch`."""


class Regrouper:
    """Gives each agent its own trajectory, which takes no sorting in a game of one.

    For each rollout, call `regroup` first.
    """

    def __init__(self, spec: EnvironmentSpec) -> None:
        self._spec = spec

    def regroup(
        self, rollout: Rollout, step_rewards: np.ndarray, components: np.ndarray
    ) -> Decisions:
        """step_rewards, components: the rollout's, manipulated."""
        result = rollout.result
        trajectory = Trajectory(
            observation=rollout.observation,
            final_observation=rollout.final_observation,
            mask=rollout.mask,
            action=rollout.action,
            active=rollout.active,
            steps=np.ascontiguousarray(result["steps"]),
            terminated=np.ascontiguousarray(result["terminated"]),
            truncated=result["truncated"] & ~result["terminated"],
            initial_state=rollout.initial_state[None],
            following_observation={k: v[None] for k, v in rollout.following_observation.items()},
            final_mask=self._usable(rollout.final_mask, rollout.mask),
        )
        kept = result["is_over"], result["is_flagged"], rollout.snapshot
        return Decisions(trajectory, trajectory, step_rewards, components, *kept)

    def acting_log_prob(self, scored: np.ndarray) -> np.ndarray:
        """The rows' log-probabilities when they acted. scored: under this rollout's weights."""
        return scored

    def running_returns(
        self, so_far: ReturnFilter, reward: np.ndarray, steps: np.ndarray, ended: np.ndarray
    ) -> np.ndarray:
        """Runs the filter along each agent's decisions."""
        return so_far(reward, steps, ended)

    def past_version(self, rollout: Rollout, place: tuple[int, int]) -> int:
        """The snapshot that the episode ending at this time and column was against; 0 for none."""
        return 0

    def forget(self) -> None:
        """Drops what it holds of the running episodes."""

    def _usable(self, final_mask: np.ndarray, mask: np.ndarray) -> Any:
        return usable_after(self._spec.actions, final_mask, mask) if final_mask.size else ()
