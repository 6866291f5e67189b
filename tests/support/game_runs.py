"""What the tests of games share: their flags, and a run that has solved Nim."""

import shutil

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
