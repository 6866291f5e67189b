"""Whole on-policy runs that must learn a task whose best return is known."""

import json

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from tests.support.rig import (
    rows,
    training_episodes,
)

LEARNS = {
    "compilation": "graph",
    "hidden_sizes": "16,16",
    "environment_count": 8,
    "learning_rate": 0.01,
    "learning_rate_schedule": "linear",
    "validation_episode_count": 20,
    "save_interval_step": 10**6,
}


def test_the_default_run_learns_the_maze_and_leaves_its_files(maze_run):
    last = rows(maze_run / "metrics.jsonl")[-1]
    assert last["global_step"] >= 120_000 and last["wall_time"] > 0
    assert last["success"] > 0.8 and last["validation_success"] > 0.5
    assert {"kl", "clip_frequency", "entropy", "explained_variance", "value_per_step"} < last.keys()
    assert len(training_episodes(maze_run)) == last["episode_count"]
    assert (maze_run / "learning_curve.png").read_bytes().startswith(b"\x89PNG")
    assert list(maze_run.glob("episodes/train_step*_reward1.00_*/episode.gif"))
    stored = json.loads((maze_run / "config.json").read_text())
    assert stored["format_version"] == 2 and "tensorflow" in stored["versions"]
    event = EventAccumulator(str(maze_run / "events")).Reload().Scalars("extrinsic_reward")[-1]
    assert (event.step, event.value) == (
        last["global_step"],
        pytest.approx(last["extrinsic_reward"]),
    )


def last_score(folder):
    return rows(folder / "metrics.jsonl")[-1]["validation_extrinsic_reward"]


def test_ppo_learns_memory_masks_and_mixed_heads_together(train):
    flags = LEARNS | {"network_has_internal_state": True, "recurrent_size": 16, "epoch_count": 4}
    flags |= {"learning_rate": 0.005, "compilation": "xla", "max_timestep": 8000}
    assert last_score(train(env_type="tests.support.envs.basic:Recall", **flags)) > 0.8


@pytest.mark.parametrize("algorithm", ["a2c", "a3c"])
def test_an_actor_critic_learns_which_action_the_observation_names(train, algorithm):
    # One thread, so that an asynchronous run repeats and the test cannot fail by chance.
    flags = LEARNS | {"algorithm": algorithm, "thread_count": 1, "max_timestep": 1500}
    assert last_score(train(env_type="tests.support.envs.basic:Bandit", **flags)) == 1


def test_asynchronous_ppo_learns_continuous_actions_in_the_environments_own_range(train):
    flags = LEARNS | {"asynchronous": True, "epoch_count": 4, "max_timestep": 3000}
    assert last_score(train(env_type="tests.support.envs.basic:Target", **flags)) > -0.5
