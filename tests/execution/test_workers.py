"""Worker processes change where rollouts are collected, and nothing else."""

import os
import threading
import time

import psutil
import pytest

import tfrl
from tests.support.rig import QUICK, as_arguments, rows, training_episodes
from tests.support.warm_processes import start_python
from tests.support.weights import assert_same_weights
from tfrl.commands.train import train as train_run
from tfrl.runs.checkpoints import Checkpoints
from tfrl.runs.folder import RunFolder
from tfrl.system.errors import Interrupted
from tfrl.system.processes import parent as processes
from tfrl.training.worker_group import WorkerGroup

TD3 = {"algorithm": "td3", "minibatch_count": 2, "minibatch_size": 8, "replay_start": 16}


@pytest.mark.parametrize(
    "flags",
    [
        {
            "env_type": "tests.support.envs.basic:Recall",
            "network_has_internal_state": True,
            "hidden_sizes": "64",
        },
        {"env_type": "tests.support.envs.basic:Uneven", "history_input": True, "frame_stack": 2}
        | TD3,
        {"ensemble_repeats": "1,2", "intrinsic_reward": True, "thread_count": 2},
    ],
)
def test_results_do_not_depend_on_the_processes(flags, train):
    flags = flags | {"environment_count": 5, "max_timestep": 120, "validation_episode_count": 5}
    alone, shared = train("alone", **flags, process_count=0), train(**flags, process_count=3)
    assert "Worker processes: 3" in train.output
    assert_same_weights(alone, shared)
    assert training_episodes(alone) == training_episodes(shared)
    validations = [
        {k: v for k, v in rows(each / "metrics.jsonl")[-1].items() if k.startswith("validation")}
        for each in (alone, shared)
    ]
    assert validations[0] == validations[1] != {}


def test_training_validation_and_tests_step_in_processes_without_tensorflow(train):
    folder = train(
        env_type="tests.support.envs.basic:Counter", process_count=2, show_episodes="best"
    )
    played = training_episodes(folder)
    assert len({row["pid"] for row in played} - {os.getpid()}) == 2
    assert not any(row["has_tensorflow"] for row in played)
    assert rows(folder / "metrics.jsonl")[-1]["validation_has_tensorflow"] == 0
    tested = tfrl.test(folder, {"episode_count": 6, "process_count": 2}).episodes
    assert len({row["pid"] for row in tested} - {os.getpid()}) == 2
    assert list(folder.glob("episodes/test_*"))
    assert not any(psutil.pid_exists(int(row["pid"])) for row in played + tested)


def test_a_tests_result_does_not_depend_on_the_processes(train):
    kwargs = {"source": "numpy", "after": 55, "limit": 60}
    folder = train(env_type="tests.support.envs.contract:Draws", env_kwargs=kwargs)
    settings = {"episode_count": 5, "greedy": False, "redo": True, "show_episodes": "none"}
    first, second = (tfrl.test(folder, settings | {"process_count": n}) for n in (0, 2))
    assert first.episodes == second.episodes


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("raise", "the simulator broke"),
        ("observation", "Environment 0 gave a NaN"),
        ("exit", "Worker process 0 ended with status 7"),
        ("hang", "time.sleep(3600)"),
    ],
)
def test_a_fault_in_a_process_is_named_and_the_run_saved(fault, cause, command, tmp_path):
    flags = {
        "env_type": "tests.support.envs.faulty:Faulty",
        "env_kwargs": {"fault": fault, "at": 20},
    }
    flags |= {"process_count": 2, "max_timestep": 1000, "env_timeout": 1, "log_dir": tmp_path}
    status, _, error = command("train", **QUICK | flags)
    assert status in (1, 2) and cause in error and "error: Traceback" not in error
    assert Checkpoints(RunFolder(tmp_path)).latest().global_step == 32


@pytest.mark.parametrize("overlap", [False, True])
def test_ctrl_c_stops_a_slow_rollout_in_a_process(overlap, tmp_path, monkeypatch):
    interrupt, update = threading.Event(), WorkerGroup.update
    flags = {"env_type": "tests.support.envs.basic:Slow", "process_count": 2, "overlap": overlap}
    monkeypatch.setattr(WorkerGroup, "update", lambda *each: interrupt.set() or update(*each))
    with pytest.raises(Interrupted):
        train_run(QUICK | flags | {"log_dir": tmp_path, "max_timestep": 10**6}, interrupt)
    assert Checkpoints(RunFolder(tmp_path)).latest().global_step == 16


def test_a_killed_learner_leaves_no_worker(tmp_path):
    flags = {
        "env_type": "tests.support.envs.basic:Counter",
        "process_count": 2,
        "max_timestep": 10**8,
    }
    arguments = as_arguments(QUICK | flags | {"log_dir": tmp_path})
    learner = start_python("train.py", *arguments)
    try:
        while learner.poll() is None and len({r["pid"] for r in training_episodes(tmp_path)}) < 2:
            time.sleep(0.1)
        children = psutil.Process(learner.pid).children(recursive=True)
    finally:
        learner.kill()
    assert len(children) >= 2
    _, alive = psutil.wait_procs(children, timeout=30)
    assert all(each.status() == psutil.STATUS_ZOMBIE for each in alive)


def test_a_workers_environments_end_as_they_would_in_the_learner(
    train, tmp_path, fresh_processes, monkeypatch
):
    monkeypatch.setattr(processes, "SECONDS_TO_CLOSE", 30)  # For the interpreter's own exit.
    flags = {
        "env_type": "tests.support.envs.basic:Journal",
        "env_kwargs": {"folder": str(tmp_path)},
    }
    folder = train(**flags, process_count=1, validation_episode_count=0)
    (pid,) = {int(row["pid"]) for row in training_episodes(folder)}
    journals = [each.read_text() for each in tmp_path.glob(f"{pid}_*.txt")]
    assert journals == ["." * 16 + "closed, having read b''"] * 2


def test_workers_wait_for_environments_that_are_slow_to_close(train, tmp_path, monkeypatch):
    monkeypatch.setattr(processes, "SECONDS_TO_CLOSE", 0)
    kwargs = {"folder": str(tmp_path), "seconds_to_close": 0.2}
    folder = train(env_type="tests.support.envs.basic:Journal", env_kwargs=kwargs, process_count=1)
    (pid,) = {int(row["pid"]) for row in training_episodes(folder)}
    journals = [each.read_text() for each in tmp_path.glob(f"{pid}_*.txt")]
    assert len(journals) == 3 and all("closed" in each for each in journals)
