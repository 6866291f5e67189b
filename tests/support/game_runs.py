"""What the tests of games share: their decisions as tuples, and a run that has solved Nim."""

import shutil

import numpy as np

from tests.support.rig import TINY

NIM = {"env_type": "tests.support.envs.games:Nim", "self_play": True}
PERFECT = "tests/support/envs/games.py:perfect_nim"
UNSEEN = {"show_episodes": "none"}


def game(name):
    return f"tests.support.envs.games:{name}"


def solved_nim(shared_run, folder):
    """Copies the run to this folder."""
    flags = NIM | {"env_kwargs": {"pile": 0}, "compilation": "xla", "environment_count": 8}
    flags |= {"max_timestep": 12_000, "save_interval_step": 4000, "learning_rate": 0.01}
    flags |= {"epoch_count": 4, "hidden_sizes": "16", "gamma": 1}
    return shutil.copytree(shared_run(TINY, **flags), folder)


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
