"""Gives replayed transitions goals that were reached later in their trajectory."""

import numpy as np

from tfrl.environment.rewards import make_manipulator
from tfrl.environment.spec import EnvironmentSpec
from tfrl.experience.batch import Sequences
from tfrl.experience.replay.store import ReplayStore
from tfrl.features.hindsight.goals import GoalRewards, reads_info, teaches_another_task
from tfrl.spaces.observations import ACHIEVED, DESIRED

_VERIFIED_STEPS = 64
_ROUNDED_STEPS = 2
"""Rounding to the stored type may move a few goals across a threshold."""


class GoalRelabeler:
    """The `Relabeler` for hindsight: it gives some drawn steps goals that were reached later."""

    def __init__(self, probability: float, spec: EnvironmentSpec) -> None:
        self._probability, self._is_stacked = probability, spec.config.frame_stack > 1
        self._manipulator = make_manipulator(spec.config.extrinsic_reward_manipulator)
        self._goal_rewards = GoalRewards(spec)
        self._refuse = spec.config.refuse
        self._mismatches: set[int] = set()

    def relabel(
        self,
        drawn: Sequences,
        chances: np.ndarray,
        store: ReplayStore,
        generator: np.random.Generator,
    ) -> None:
        self._verify(drawn)
        if len(chosen := np.flatnonzero(chances < self._probability)):
            goals = store.later_observations(ACHIEVED, drawn.ids[0, chosen], generator)
            self._give_goals(drawn, chosen, goals, store.ending_reward())

    def close(self) -> None:
        self._goal_rewards.close()

    def _give_goals(
        self, stored: Sequences, chosen: np.ndarray, goals: np.ndarray, goal_reward: float
    ) -> None:
        """Gives the sequences at chosen [K] other goals [K, ...], shaped like the stored heads.

        They shrink to one step, since what followed aimed elsewhere, and lose their ids, so that
        nothing is written back. goal_reward: a reward that ends the episode, if no hook says so.
        """
        trajectory, source = stored.trajectory, self._goal_rewards
        achieved = self._newest(trajectory.final_observation[ACHIEVED][0, chosen])
        old_goals = self._newest(trajectory.observation[DESIRED][0, chosen])
        goals = self._newest(goals)
        was_terminated, old_rewards = trajectory.terminated[0, chosen], stored.reward[0, chosen]
        for observation in (trajectory.observation, trajectory.final_observation):
            observation[DESIRED][0, chosen] = goals[:, None] if self._is_stacked else goals
        rewards = self._manipulator(source.rewards(achieved, goals))
        stored.reward[0, chosen] = rewards.sum(-1)
        if isinstance(stored.components, np.ndarray):
            stored.components[0, chosen] = rewards
        at_old_goal = old_rewards >= goal_reward
        if (at_goal := source.terminations(achieved, goals)) is None:
            at_goal = stored.reward[0, chosen] >= goal_reward
        elif was_terminated.any():
            ended = achieved[was_terminated], old_goals[was_terminated]
            at_old_goal[was_terminated] = source.terminations(*ended)
        # An ending that the old goal does not explain, such as a fall, happens under any goal.
        trajectory.terminated[0, chosen] = at_goal | (was_terminated & ~at_old_goal)
        trajectory.truncated[0, chosen] = ~trajectory.terminated[0, chosen]
        stored.ids[:, chosen] = -1

    def _newest(self, goals: np.ndarray) -> np.ndarray:
        """The newest frame of each of N goals."""
        return goals[:, -1] if self._is_stacked else goals

    def _verify(self, drawn: Sequences) -> None:
        """Checks that compute_reward() gives some drawn steps their stored rewards."""
        trajectory, source = drawn.trajectory, self._goal_rewards
        count = _VERIFIED_STEPS * (8 if source.keys_read else 1)
        achieved = self._newest(trajectory.final_observation[ACHIEVED][0, :count])
        desired = self._newest(trajectory.observation[DESIRED][0, :count])
        following = self._newest(trajectory.final_observation[DESIRED][0, :count])
        computed = self._manipulator(source.rewards(achieved, desired)).sum(-1)
        differs = ~np.isclose(computed, drawn.reward[0, :count], 1e-3, 1e-4)
        differs &= (desired == following).reshape(len(differs), -1).all(1)  # Else either may count.
        mismatches = set(drawn.ids[0, :count][differs].tolist())  # A step may be drawn twice.
        if source.keys_read:
            self._mismatches |= mismatches
            if len(self._mismatches) > _ROUNDED_STEPS:
                self._refuse(reads_info(source.keys_read))
        elif len(mismatches) > _ROUNDED_STEPS:
            difference = "compute_reward() does not give stored steps the rewards that step() gave"
            self._refuse(teaches_another_task(difference))
