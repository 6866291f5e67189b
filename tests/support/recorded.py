"""Flags of runs that several files of tests share, and the episodes that a run has recorded."""

import json
import shutil

RECORDED = {"show_episodes": "best", "save_episode_gif": False}
RIGHT = "tests/support/rules.py:right"

MIXED = RECORDED | {
    "env_type": "tests.support.envs.basic:Mixed",
    "network_configuration": "mlp",
    "frame_stack": 2,
    "initial_log_std": -1,
}
PONG = {
    "env_type": "ALE/Pong-v5",
    "preset": "auto",
    "network_configuration": "mlp",
    "environment_count": 1,
    "max_episode_steps": 5,
    "max_timestep": 8,
    "show_episodes": "best",
    "validation_episode_count": 0,
}
WITH_BASELINE = {
    "baselines": RIGHT,
    "validation_episode_count": 4,
    "history_input": True,
    "learning_rate": 0,
    "show_episodes": "best",
}


def copy_of(run, tmp_path):
    return shutil.copytree(run, tmp_path / "copy")


def shown(run, source="train"):
    return sorted(run.glob(f"episodes/{source}*"))


def summary(episode):
    return json.loads((episode / "episode.json").read_text())["summary"]
