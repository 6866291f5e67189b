"""Prepares drawn sequences for the off-policy learner, which trains on the first row of each."""

from typing import Protocol

import numpy as np

from tfrl.environment.goals import ACHIEVED, DESIRED
from tfrl.environment.rewards import Manipulator
from tfrl.experience.batch import Sequences


class Judge(Protocol):
    def rewards(self, achieved: np.ndarray, desired: np.ndarray) -> np.ndarray: ...

    def terminations(self, achieved: np.ndarray, desired: np.ndarray) -> np.ndarray | None: ...


def shorten(stored: Sequences, lengths: np.ndarray) -> None:
    """Makes each sequence's credit bootstrap after lengths [N] decisions, at the latest."""
    trajectory, last = stored.trajectory, (lengths - 1, np.arange(len(lengths)))
    trajectory.truncated[last] = ~trajectory.terminated[last]


def relabel(
    stored: Sequences,
    chosen: np.ndarray,
    goals: np.ndarray,
    judge: Judge,
    manipulator: Manipulator,
    is_stacked: bool,
) -> None:
    """Gives the sequences at chosen [K] other goals [K, ...], shaped like the stored heads.

    They shrink to one step, since what followed aimed elsewhere, and lose their ids, so that
    nothing is written back.
    """
    trajectory = stored.trajectory
    achieved = trajectory.final_observation[ACHIEVED][0, chosen]
    if is_stacked:
        achieved, goals = achieved[:, -1], goals[:, -1]
    for observation in (trajectory.observation, trajectory.final_observation):
        observation[DESIRED][0, chosen] = goals[:, None] if is_stacked else goals
    rewards = manipulator(judge.rewards(achieved, goals))
    stored.reward[0, chosen] = rewards.sum(-1)
    if isinstance(stored.components, np.ndarray):
        stored.components[0, chosen] = rewards
    if (terminated := judge.terminations(achieved, goals)) is not None:
        trajectory.terminated[0, chosen] = terminated
    trajectory.truncated[0, chosen] = ~trajectory.terminated[0, chosen]
    stored.ids[:, chosen] = -1
