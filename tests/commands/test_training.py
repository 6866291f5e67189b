"""Whole runs of `tfrl train`."""

import json
import os
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from tests.support.rig import QUICK, ROOT, as_arguments, rows, training_episodes, users_variables
from tfrl.algorithms.acting.setup import computing_threads
from tfrl.environment.summaries import RESERVED_NAMES
from tfrl.runs.checkpoints import Checkpoints
from tfrl.runs.config_file import read_stored
from tfrl.runs.folder import RunFolder
from tfrl.runs.opening import plan_run
from tfrl.runs.settings.resolve import resolve
from tfrl.stats.statistics import ACTIVITIES, means_of
from tfrl.system.errors import Interrupted, UserError
from tfrl.training.agents.local_agent import AsynchronousAgent
from tfrl.training.checkpoint_manager import CheckpointManager

MODES = [
    {"algorithm": "ppo", "epoch_count": 4},
    {"algorithm": "ppo", "epoch_count": 4, "asynchronous": True, "thread_count": 2},
    {"algorithm": "a2c", "thread_count": 2},
    {"algorithm": "a3c"},
]
LEARNS = {
    "compilation": "graph",
    "hidden_sizes": "16,16",
    "environment_count": 8,
    "learning_rate": 0.01,
    "learning_rate_schedule": "linear",
    "validation_episode_count": 20,
    "save_interval_step": 10**6,
}


def weights(folder):
    return Checkpoints(RunFolder(folder)).latest().weights


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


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


@pytest.mark.parametrize("mode", MODES, ids=str)
def test_memory_masks_and_mixed_heads_learn_together(train, command, mode):
    memory = {"network_has_internal_state": True, "recurrent_size": 16}
    # One thread, so that asynchronous runs repeat and the test cannot fail by chance.
    flags = (
        LEARNS | memory | mode | {"thread_count": 1, "learning_rate": 0.005, "compilation": "xla"}
    )
    folder = train(env_type="tests.support.envs.basic:Recall", max_timestep=16_000, **flags)
    assert command("test", log_dir=folder, show_episodes="none", episode_count=30)[0] == 0
    assert rows(folder / "test_statistics.log")[0]["extrinsic_reward"] > 0.8


def test_continuous_actions_learn_in_the_environments_own_range(train):
    folder = train(
        env_type="tests.support.envs.basic:Target", max_timestep=6000, **LEARNS | MODES[0]
    )
    assert rows(folder / "metrics.jsonl")[-1]["validation_extrinsic_reward"] > -0.5


@pytest.mark.parametrize("mode", MODES[1::2], ids=str)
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
    flags = {
        "env_type": "CartPole-v1",
        "compilation": "xla",
        "thread_count": 2,
        "max_timestep": 320,
    }
    first, again = (weights(train(name, seed=1, **flags)) for name in "ab")
    other = weights(train("c", seed=2, **flags | {"compilation": "graph"}))
    for name in first:
        assert_array_equal(first[name], again[name])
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
    checkpoint = Checkpoints(RunFolder(train(normalizer_warmup_steps=32, max_timestep=48))).latest()
    assert checkpoint.update_count == 1
    assert checkpoint.weights["normalizer/observation_0/0"] == checkpoint.global_step == 48


def test_reported_means_cover_the_latest_episodes(train):
    folder = train(environment_count=1, max_timestep=64, episode_count_for_evaluation=3)
    latest = [episode["extrinsic_reward"] for episode in training_episodes(folder)[-3:]]
    assert rows(folder / "metrics.jsonl")[-1]["extrinsic_reward"] == pytest.approx(np.mean(latest))


@pytest.mark.parametrize(
    ("flag", "shown", "hidden"),
    [("print_loss", "value_loss", "policy_lag"), ("print_policy_info", "policy_lag", "value_loss")],
)
def test_console_shows_what_was_asked_and_where_to_look(train, flag, shown, hidden):
    folder = train(**{flag: True})
    assert shown in train.output and hidden not in train.output
    assert "steps/s" in train.output and f"tfrl test --log_dir={folder}" in train.output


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
    assert Checkpoints(RunFolder(train("none", validation_episode_count=0))).best() is None


@pytest.mark.quick
def test_resuming_goes_on_with_step_schedule_and_optimiser(train, command):
    folder = train(
        learning_rate=0.01, learning_rate_schedule="linear", learning_rate_decay_steps=64
    )
    before = contents(folder)
    assert "is finished" in command("train", log_dir=folder)[1]
    status, _, error = command("train", log_dir=folder, max_timestep=48)
    assert status == 2 and "--max_timestep=48 (was 32)" in error and "--resume" in error
    status, _, error = command("train", log_dir=folder, hidden_sizes=9, resume=True)
    assert status == 2 and "cannot go on with --hidden_sizes=9" in error
    assert contents(folder) == before

    with (folder / "metrics.jsonl").open("a") as file:
        file.write('{"global_step": 40, "wall_time": 1}\n{"global_st')
    assert (
        "Resuming at step 32" in command("train", log_dir=folder, max_timestep=48, resume=True)[1]
    )
    reports = rows(folder / "metrics.jsonl")
    assert 40 not in [row["global_step"] for row in reports]
    assert (reports[-1]["global_step"], reports[-1]["learning_rate"]) == (48, 0.005)
    assert np.all(np.diff([row["wall_time"] for row in reports]) > 0)
    assert weights(folder)["optimizer/actor/0"] == 3
    used = [episode["seed"] for episode in training_episodes(folder)]
    assert len(set(used)) == len(used) == reports[-1]["episode_count"]
    (change,) = json.loads((folder / "config.json").read_text())["changes"]
    assert change["global_step"] == 32
    assert change["settings"]["max_timestep"] == {"from": 32, "to": 48}
    assert set(change["settings"]) == {"max_timestep", "earlier_budgets"}


def test_a_failed_save_leaves_the_earlier_checkpoint_whole(maze_copy, monkeypatch):
    def half_written(file, **_):
        file.write(b"PK")
        raise OSError("No space left on device")

    checkpoints, before = Checkpoints(RunFolder(maze_copy)), contents(maze_copy)
    monkeypatch.setattr(np, "savez", half_written)
    with pytest.raises(OSError):
        checkpoints.save(checkpoints.latest(), keep=1)
    assert contents(maze_copy) == before


def test_a_damaged_checkpoint_falls_back_and_a_newer_format_is_refused(maze_copy, caplog):
    *_, earlier, newest = sorted(maze_copy.glob("checkpoints/step_*"))
    newest.write_bytes(newest.read_bytes()[:-500])
    assert f"{Checkpoints(RunFolder(maze_copy)).latest().global_step:09d}" in earlier.name
    assert "is damaged" in caplog.text
    (maze_copy / "config.json").write_text('{"format_version": 99}')
    with pytest.raises(UserError, match="format 99"):
        read_stored(RunFolder(maze_copy))


def test_a_second_trainer_is_refused(command, tmp_path):
    with RunFolder(tmp_path).locked():
        status, _, error = command("train", log_dir=tmp_path, **QUICK)
    assert status == 2 and "Another process" in error


@pytest.mark.parametrize("mode", [MODES[2], MODES[3]], ids=str)
def test_an_environment_that_raises_shows_its_traceback_and_the_run_is_saved(
    command, tmp_path, mode
):
    flags = {
        "env_type": "tests.support.envs.basic:Faulty",
        "env_kwargs": {"fault": "raise", "at": 20},
        "max_timestep": 999,
    }
    status, _, error = command("train", log_dir=tmp_path, **QUICK | flags | mode)
    assert status == 1 and "RuntimeError: the simulator broke" in error and "envs.py" in error
    assert Checkpoints(RunFolder(tmp_path)).latest().global_step >= 16


def test_gradients_that_stay_non_finite_stop_the_run(command, tmp_path):
    flags = {"network_configuration": "tests.support.layers:Explodes", "max_timestep": 999}
    status, _, error = command("train", log_dir=tmp_path, **QUICK | flags)
    assert status == 2 and "5 updates in a row" in error


def test_train_py_is_quiet_saves_on_a_signal_and_the_same_command_resumes(tmp_path, command):
    flags = QUICK | {"log_dir": tmp_path, "max_timestep": 10**9, "compilation": "auto"}
    process = subprocess.Popen(
        [sys.executable, ROOT / "train.py", *as_arguments(flags)],
        stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True, env=users_variables(),
    )  # fmt: skip
    while not (tmp_path / "metrics.jsonl").exists() and process.poll() is None:
        time.sleep(0.1)
    process.send_signal(signal.SIGINT)
    assert process.communicate(timeout=120)[1].splitlines() == [
        "",
        "Stopping. Interrupt again to exit at once, without saving.",
        "Stopped.",
    ]
    assert process.returncode == 130
    step = Checkpoints(RunFolder(tmp_path)).latest().global_step
    assert step == rows(tmp_path / "metrics.jsonl")[-1]["global_step"]
    assert plan_run(flags)[1].origins["max_timestep"] == "the run"


def test_a_run_stopped_in_its_last_validation_is_completed_by_resuming(
    command, tmp_path, monkeypatch
):
    def interrupted(*_, **__):
        raise Interrupted

    with monkeypatch.context() as patch:
        patch.setattr(CheckpointManager, "validate", interrupted)
        assert command("train", log_dir=tmp_path, **QUICK)[0] == 130
    assert "Done." in command("train", log_dir=tmp_path)[1]
    assert Checkpoints(RunFolder(tmp_path)).best().global_step == 32
    assert "is finished" in command("train", log_dir=tmp_path)[1]
    assert "cannot go on" in command("train", log_dir=tmp_path, algorithm="a2c", resume=True)[2]


def test_an_unknown_best_metric_costs_no_training(train):
    assert Checkpoints(RunFolder(train(best_metric="positon"))).best() is None
    assert "Did you mean position?" in train.output


def test_reports_split_their_time_and_no_statistic_poses_as_theirs(train):
    reports = rows(train(env_type="tests.support.envs.basic:Slow") / "metrics.jsonl")
    spent = {name: sum(row[f"time_{name}"] for row in reports) for name in ACTIVITIES}
    assert spent["environment"] >= 32 * 0.02 and min(spent.values()) > 0
    assert sum(spent.values()) <= reports[-1]["wall_time"]
    assert {name.removeprefix("validation_") for name in reports[-1]} <= RESERVED_NAMES


def test_a_mean_over_some_episodes_tells_their_share():
    assert means_of([{"won": 1}, {}, {}, {"won": 1}]) == {"won": 1, "won_share": 0.5}


def test_the_compile_cache_is_reused_survives_damage_and_changes_nothing(tmp_path):
    def run(name):
        flags = QUICK | {"log_dir": tmp_path / name, "compilation": "xla"}
        variables = os.environ | {"TFRL_CACHE_DIR": str(tmp_path / "a cache")}
        subprocess.run(
            [sys.executable, "train.py", *as_arguments(flags)], env=variables, check=True
        )
        return {path: path.stat().st_mtime_ns for path in tmp_path.glob("a cache/*/*")}

    first = run("first")
    assert len(first) == 2 and run("second") == first
    for path in first:
        path.write_bytes(path.read_bytes()[:3000])
    run("damaged")
    for name in ("second", "damaged"):
        assert_array_equal(*(weights(tmp_path / each)["actor/head/0"] for each in ("first", name)))


def test_only_wide_or_recurrent_updates_take_more_cores(monkeypatch):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(3), raising=False)
    cases = [{}, {"minibatch_size": 1024}, {"network_has_internal_state": True, "thread_count": 2}]
    counts = [computing_threads(resolve(each | {"preset": "none"}).config.agent) for each in cases]
    assert counts == [1, 2, 3]


def test_large_off_policy_updates_get_a_second_thread(monkeypatch):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(2), raising=False)
    flags = {"preset": "none", "algorithm": "sac", "minibatch_size": 256}
    configs = [resolve(flags | {"hidden_sizes": width}).config.agent for width in ("128", "256")]
    assert [computing_threads(each) for each in configs] == [1, 2]
