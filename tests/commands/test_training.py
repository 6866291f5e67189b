"""Whole runs of `tfrl train`: their threads, their reports, and how they stop."""

import os
import signal
import threading
import time

import numpy as np
import pytest

from tests.support.rig import QUICK, as_arguments, rows, training_episodes
from tests.support.warm_processes import start_python
from tfrl.environment.summaries import RESERVED_NAMES
from tfrl.runs.checkpoints import Checkpoints
from tfrl.runs.folder import RunFolder
from tfrl.runs.opening import plan_run
from tfrl.stats.statistics import ACTIVITIES, means_of
from tfrl.training.agents.local_agent import AsynchronousAgent


def weights(folder):
    return Checkpoints(RunFolder(folder)).latest().weights


@pytest.mark.parametrize(
    "mode", [{"asynchronous": True, "thread_count": 2}, {"algorithm": "a3c"}], ids=str
)
def test_a_stalled_thread_does_not_hold_up_the_other(train, monkeypatch, mode):
    learn, lags = AsynchronousAgent.update, []
    stalled, released = threading.Event(), threading.Event()

    def stalling(agent, *data):
        if agent.thread == 1:
            stalled.set()
            assert released.wait(120), "the other thread met a barrier"
        assert stalled.wait(120)  # Or a late thread may find the budget spent.
        lags.append(learn(agent, *data))
        if agent.global_agent.update_count >= 3:
            released.set()
        return lags[-1]

    monkeypatch.setattr(AsynchronousAgent, "update", stalling)
    train(**mode | {"max_timestep": 48, "epoch_count": 1})
    assert max(metrics["policy_lag"] for metrics in lags) >= 3


def test_synchronous_threads_repeat_exactly_under_a_seed(train):
    flags = {"env_type": "CartPole-v1", "thread_count": 2, "max_timestep": 160}
    first, again = (weights(train(name, compilation="graph", **flags)) for name in "ab")
    np.testing.assert_equal(first, again)


def test_the_seed_decides_the_run(train, shared_run):
    first, other = weights(shared_run()), weights(train(seed=2))
    assert not np.allclose(first["actor/head/0"], other["actor/head/0"], atol=1e-3)


@pytest.mark.quick
def test_threads_environments_and_batches_set_the_counts(train):
    folder = train(
        thread_count=2, environment_count=3, batch_size=7, big_batch_size=6, max_timestep=50
    )
    assert sorted(p.name for p in folder.glob("performance/*")) == [
        "reward_0_0.log",
        "reward_1_1.log",
        "reward_1_2.log",
    ]
    last = rows(folder / "metrics.jsonl")[-1]
    assert (last["global_step"], last["update_count"]) == (84, 2)


def test_warm_up_feeds_the_normalisers_without_learning(train):
    folder = train(normalizer_warmup_steps=32, max_timestep=48)
    checkpoint = Checkpoints(RunFolder(folder)).latest()
    assert checkpoint.update_count == 1
    assert checkpoint.weights["normalizer/observation_0/0"] == checkpoint.global_step == 48


def test_reported_means_cover_the_latest_episodes(train):
    folder = train(environment_count=1, max_timestep=32, episode_count_for_evaluation=3)
    latest = [episode["extrinsic_reward"] for episode in training_episodes(folder)[-3:]]
    assert rows(folder / "metrics.jsonl")[-1]["extrinsic_reward"] == pytest.approx(np.mean(latest))


def test_the_console_shows_the_losses_if_asked_and_where_to_look(train):
    folder = train(print_loss=True, validation_episode_count=0)
    assert "value_loss" in train.output and "policy_lag" not in train.output
    assert "steps/s" in train.output and f"tfrl test --log_dir={folder}" in train.output
    assert Checkpoints(RunFolder(folder)).best() is None


def test_the_console_shows_the_policy_if_asked_and_an_unknown_metric_costs_no_training(train):
    folder = train(print_policy_info=True, best_metric="positon")
    assert "policy_lag" in train.output and "value_loss" not in train.output
    assert "Did you mean position?" in train.output
    assert Checkpoints(RunFolder(folder)).best() is None


def test_latest_checkpoints_and_the_best_are_kept(train):
    flags = {
        "max_timestep": 96,
        "save_interval_step": 16,
        "learning_rate": 0.1,
        "validation_episode_count": 3,
    }
    folder = train(checkpoints_to_keep=2, best_metric="-value", **flags)
    assert Checkpoints(RunFolder(folder)).steps() == [80, 96]
    scores = {
        r["global_step"]: r["validation_value"]
        for r in rows(folder / "metrics.jsonl")
        if "validation_value" in r
    }
    assert len(scores) == 6
    assert Checkpoints(RunFolder(folder)).best().global_step == min(scores, key=scores.get) < 96


@pytest.mark.parametrize(
    "mode", [{"algorithm": "a2c", "thread_count": 2}, {"algorithm": "a3c"}], ids=str
)
def test_an_environment_that_raises_shows_its_traceback_and_the_run_is_saved(
    command, tmp_path, mode
):
    flags = {
        "env_type": "tests.support.envs.faulty:Faulty",
        "env_kwargs": {"fault": "raise", "at": 20},
        "max_timestep": 999,
    }
    status, _, error = command("train", log_dir=tmp_path, **QUICK | flags | mode)
    assert status == 1 and "RuntimeError: the simulator broke" in error and "faulty.py" in error
    assert Checkpoints(RunFolder(tmp_path)).latest().global_step >= 16


def test_gradients_that_stay_non_finite_stop_the_run(command, tmp_path, helpers_with_tensorflow):
    flags = {"network_configuration": "tests.support.layers:Explodes", "max_timestep": 999}
    status, _, error = command("train", log_dir=tmp_path, **QUICK | flags)
    assert status == 2 and "5 updates in a row" in error


def test_train_py_saves_on_a_signal_and_the_same_command_resumes(tmp_path):
    folder = tmp_path / "run"
    flags = QUICK | {"log_dir": folder, "max_timestep": 10**9}
    with open(os.devnull, "w") as nothing, (tmp_path / "errors").open("w") as errors:
        process = start_python("train.py", *as_arguments(flags), stdout=nothing, stderr=errors)
    while not (folder / "metrics.jsonl").exists() and process.poll() is None:
        time.sleep(0.05)
    process.send_signal(signal.SIGINT)
    assert process.wait() == 130
    stopping = "Stopping. Interrupt again to exit at once, without saving."
    assert (tmp_path / "errors").read_text().splitlines() == ["", stopping, "Stopped."]
    step = Checkpoints(RunFolder(folder)).latest().global_step
    assert step == rows(folder / "metrics.jsonl")[-1]["global_step"]
    assert plan_run(flags)[1].origins["max_timestep"] == "the run"


def test_reports_split_their_time_and_no_statistic_poses_as_theirs(train):
    reports = rows(train(env_type="tests.support.envs.basic:Slow") / "metrics.jsonl")
    spent = {name: sum(row[f"time_{name}"] for row in reports) for name in ACTIVITIES}
    assert spent["environment"] >= 32 * 0.02 and min(spent.values()) > 0
    assert sum(spent.values()) <= reports[-1]["wall_time"]
    assert {name.removeprefix("validation_") for name in reports[-1]} <= RESERVED_NAMES


def test_a_mean_over_some_episodes_tells_their_share():
    assert means_of([{"won": 1}, {}, {}, {"won": 1}]) == {"won": 1, "won_share": 0.5}
