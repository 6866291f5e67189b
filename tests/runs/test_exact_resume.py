"""A run that is cut short ends with the same bits as one that is not."""

import signal

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tfrl
from tests.runs.stopping import Killed, after, interrupt, kill
from tests.support.q_values import SMALL_UPDATES
from tests.support.rig import QUICK, rows, training_episodes
from tfrl.runs.checkpoints import Checkpoints, read_checkpoint
from tfrl.runs.folder import RunFolder
from tfrl.training.checkpoint_manager import CheckpointManager
from tfrl.training.monitor import Monitor
from tfrl.training.worker_group import WorkerGroup

ON_GRAPH = QUICK | {
    "env_type": "CartPole-v1",
    "max_episode_steps": 7,
    "batch_size": 4,
    "max_timestep": 24,
    "save_interval_step": 16,
    "learning_rate_schedule": "linear",
}
EVERYTHING = {
    "max_timestep": 48,
    "thread_count": 2,
    "big_batch_size": 4,
    "intrinsic_reward": True,
    "network_has_internal_state": True,
    "recurrent_size": 4,
    "replay_mean": 1.7,
    "replay_sequence_length": 3,
    "replay_buffer_size": 30,
    "replay_priority": "value_error",
    "replay_admits_by_priority": True,
    "replay_only_best_batches": True,
    "replay_draws_per_episode": 3,
    "auxiliary_tasks": "value_replay",
    "auxiliary_batch_size": 6,
    "intrinsic_size": 8,
    "history_input": True,
}
OFF_POLICY = {
    "env_type": "Pendulum-v1",
    "algorithm": "td3",
    "replay_start": 8,
    "minibatch_count": 1,
    "action_noise": "ornstein_uhlenbeck",
    "action_noise_decay": 0.5,
}
WHOLE_EPISODES = {"use_GAE": False, "episode_return": True, "max_timestep": 28}
MID_RUN = WorkerGroup, "update", 2, interrupt


def outcome(folder):
    arrays = {}
    for path in max(folder.glob("checkpoints/step_*")), folder / "checkpoints/best.npz":
        arrays |= {(path.name, k): v for k, v in read_checkpoint(path).weights.items()}
    for path in sorted(folder.glob("checkpoints/replay_*"))[-1:]:
        arrays |= dict(np.load(path))
    validations = [
        (row["global_step"], row["validation_value"], row.get("value"), row["episode_count"])
        for row in rows(folder / "metrics.jsonl")
        if "validation_value" in row
    ]
    return arrays, training_episodes(folder), validations


@pytest.mark.parametrize(
    ("flags", "stops"),
    [
        (
            EVERYTHING,
            [
                (Monitor, "on_rollout", 2, interrupt),  # During the warm-up.
                (WorkerGroup, "receive", 1, interrupt),  # With half a big batch.
                (WorkerGroup, "update", 1, interrupt),  # Before its replayed updates.
                (Checkpoints, "save", 1, kill),  # Before the validation.
                (Checkpoints, "save_replay", 1, kill),  # Inside a save.
            ],
        ),
        (
            WHOLE_EPISODES,
            [(WorkerGroup, "update", 2, interrupt), (CheckpointManager, "validate", 1, kill)],
        ),
        (
            OFF_POLICY,
            [(WorkerGroup, "update", 1, interrupt)] * 2,  # At each phase of the actor's delay.
        ),
        (SMALL_UPDATES | {"algorithm": "sac", "env_type": "Pendulum-v1"}, [MID_RUN]),
        (SMALL_UPDATES | {"algorithm": "dqn", "epsilon_decay_steps": 22}, [MID_RUN]),
    ],
    ids=["everything", "whole episodes", "td3", "sac", "dqn"],
)
def test_a_broken_run_ends_bit_for_bit_like_the_unbroken(
    train, command, tmp_path, monkeypatch, flags, stops
):
    flags = ON_GRAPH | flags
    expected = outcome(train("unbroken", **flags))
    for stop in stops:
        with monkeypatch.context() as patch:
            after(patch, *stop)
            try:
                assert command("train", log_dir=tmp_path / "broken", **flags)[0] == 130
            except Killed:
                assert stop[-1] is kill
    found = outcome(train("broken", **flags))
    assert "Resuming" in train.output and found[1:] == expected[1:]
    assert found[0].keys() == expected[0].keys()
    for name, values in expected[0].items():
        assert_array_equal(found[0][name], values, str(name))


@pytest.mark.quick
def test_python_environments_restart_their_episodes_and_the_rest_goes_on(
    train, command, tmp_path, monkeypatch
):
    flags = QUICK | {
        "env_type": "tests.support.envs.basic:Counter",
        "env_kwargs": {"limit": 5},
        "batch_size": 4,
    }
    flags |= {"environment_count": 1, "big_batch_size": 2, "replay_mean": 1e-9}
    with monkeypatch.context() as patch:
        after(patch, WorkerGroup, "receive", 3, interrupt)
        command("train", log_dir=tmp_path / "run", **flags)
    folder = train(**flags)
    episodes = training_episodes(folder)
    assert [each["step"] for each in episodes] == [5] * 6
    assert len({each["seed"] for each in episodes}) == 6
    stored = np.load(folder / "checkpoints/replay_000000032.npz")
    assert stored["trajectory/length"].tolist() == [5, 5, 2, 5, 5, 5, 5]
    assert len(set(stored["trajectory/episode"])) == 7


def test_a_changed_batch_shape_starts_the_episodes_afresh(train):
    train(**ON_GRAPH | {"max_timestep": 8})
    train(**ON_GRAPH | {"max_timestep": 9, "environment_count": 3, "resume": True})
    assert "afresh, since environment_count" in train.output


def test_ctrl_c_in_python_saves_before_it_arrives(tmp_path, monkeypatch):
    signal.signal(
        signal.SIGINT, signal.default_int_handler
    )  # Background jobs start with it ignored.
    after(monkeypatch, WorkerGroup, "update", 1, lambda _: signal.raise_signal(signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        tfrl.train(config=QUICK | {"log_dir": tmp_path})
    assert Checkpoints(RunFolder(tmp_path)).latest().state["team"]["awaits_review"]
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
