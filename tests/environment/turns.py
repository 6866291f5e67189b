"""Reads a game's batch back as decisions."""

import numpy as np


def decisions(batch):
    """Each row with weight, as (observed, reward, ending, observed next)."""
    trajectory = batch.trajectory
    seen, final = trajectory.observation["observation"], trajectory.final_observation["observation"]
    for row, column in np.argwhere(trajectory.steps):
        place = row, column
        if trajectory.terminated[place]:
            ending = "end", None
        elif trajectory.truncated[place]:
            ending = "cut", final[place].item()
        else:
            ending = "on", seen[row + 1, column].item()
        yield seen[place].item(), batch.reward[place].item(), *ending
