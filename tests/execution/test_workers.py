"""Worker processes and --overlap change where and when rollouts are collected, and nothing else."""

import dataclasses
import os
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import psutil
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from optree import tree_leaves, tree_map

import tfrl
from tests.support.rig import QUICK, ROOT, Rig, as_arguments, rows, spec_of, training_episodes
from tfrl.commands.train import train as train_run
from tfrl.environment.backends.in_process import InProcessBackend
from tfrl.environment.backends.plain import PlainBackend
from tfrl.environment.episodes import EpisodePlan, EpisodeSource
from tfrl.execution.processes import count
from tfrl.runs.checkpoints import Checkpoints
from tfrl.runs.folder import RunFolder
from tfrl.runs.settings.resolve import resolve
from tfrl.system import tensorflow_setup
from tfrl.system.errors import Interrupted, UserError
from tfrl.system.lazy import tf
from tfrl.system.processes import parent as processes
from tfrl.system.seeds import Purpose
from tfrl.training.worker_group import WorkerGroup

TD3 = {"algorithm": "td3", "minibatch_count": 2, "minibatch_size": 8, "replay_start": 16}


def assert_same_weights(first, second):
    first, second = (Checkpoints(RunFolder(each)).latest().weights for each in (first, second))
    for name in first:
        assert_array_equal(first[name], second[name], name)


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
    flags = flags | {"environment_count": 5, "max_timestep": 160, "validation_episode_count": 5}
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
        "env_type": "tests.support.envs.basic:Faulty",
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
    command = [sys.executable, ROOT / "train.py", *arguments]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as learner:
        while learner.poll() is None and len({r["pid"] for r in training_episodes(tmp_path)}) < 2:
            time.sleep(0.2)
        children = psutil.Process(learner.pid).children(recursive=True)
        learner.send_signal(signal.SIGKILL)
    assert len(children) >= 2
    _, alive = psutil.wait_procs(children, timeout=30)
    assert all(each.status() == psutil.STATUS_ZOMBIE for each in alive)


@pytest.mark.quick
def test_auto_starts_processes_only_where_they_pay(monkeypatch):
    monkeypatch.setattr(count, "core_count", lambda: 4)

    def chosen(steps, wanted=None, most=8, env_type="tests.support.envs.basic:Corridor", **flags):
        config = resolve({"env_type": env_type} | flags).config
        spec = dataclasses.replace(spec_of(env_type, **flags), step_seconds=1e-4)
        return count.choose_process_count(wanted, config.agent, spec, steps, most)

    assert [chosen(10**6), chosen(10**6, most=3), chosen(1000), chosen(1000, 2)] == [4, 3, 0, 2]
    assert (
        chosen(10**6, env_restarts=1)
        == chosen(10**6, env_type="tests.support.envs.basic:Blinking")
        == 0
    )
    with pytest.raises(UserError, match="convolutions"):
        chosen(10**6, 2, env_type="tests.support.envs.basic:Blinking")


@pytest.mark.quick
def test_auto_leaves_a_python_callers_own_code_in_its_process(monkeypatch):
    monkeypatch.setattr(count, "core_count", lambda: 2)
    monkeypatch.setattr(count, "owns_process", lambda: False)

    def chosen(env_type, **flags):
        config = resolve({"env_type": env_type} | flags).config
        spec = dataclasses.replace(spec_of(env_type, **flags), step_seconds=1e-4)
        return count.choose_process_count(None, config.agent, spec, 10**6, 8)

    assert chosen("Acrobot-v1") == 2
    assert chosen("tests.support.envs.basic:Corridor") == 0
    assert chosen("Acrobot-v1", env_wrappers="gymnasium.wrappers:FlattenObservation") == 0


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


def test_a_fault_in_the_rollout_ahead_is_reported(command, tmp_path, monkeypatch):
    update = WorkerGroup.update

    def after_the_rollout_ahead(group, batch):
        group._overlap.wait()
        return update(group, batch)

    monkeypatch.setattr(WorkerGroup, "update", after_the_rollout_ahead)
    flags = {
        "env_type": "tests.support.envs.basic:Faulty",
        "env_kwargs": {"fault": "raise", "at": 20},
    }
    flags |= {"overlap": True, "max_timestep": 1000, "log_dir": tmp_path}
    status, _, error = command("train", **QUICK | flags)
    assert status == 1 and "the simulator broke" in error
    assert Checkpoints(RunFolder(tmp_path)).latest().global_step == 32


@pytest.mark.quick
@pytest.mark.parametrize(
    "env_type", ["Corridor", "Masked", "HalfActive", "Flagged", "Mixed", "Uneven", "Lives"]
)
def test_the_quick_back_end_gives_the_general_ones_results(env_type):
    spec, generator = spec_of(f"tests.support.envs.basic:{env_type}"), np.random.default_rng(0)
    source = EpisodeSource(EpisodePlan(1, Purpose.TRAINING), 3, step_cap=9)
    quick, general = (kind(spec, range(3), source) for kind in (PlainBackend, InProcessBackend))
    actions = spec.actions
    view = quick.reset()
    general.reset()
    for _ in range(25):
        policy = np.zeros((3, actions.logit_count + 2 * actions.number_count))
        noise = actions.draw_noise(generator, (3,), float)
        action = actions.sample(actions.masked(policy, view.mask), noise)
        ours, theirs = quick.step(action), general.step(action)
        assert ours.finals.keys() == theirs.finals.keys()
        for first, second in zip(tree_leaves(ours), tree_leaves(theirs), strict=True):
            assert_array_equal(first, second)
        view = ours.view


def test_overlap_acts_with_weights_exactly_one_update_old():
    with Rig(overlap=True, learning_rate=0.05) as rig:
        group, versions, lags = WorkerGroup(rig.global_agent, rig.workers, None), [], []
        for _ in range(4):
            versions.append(rig.global_agent.snapshot().weights)
            ((_, collected),) = group.collect()
            with Rig() as other:
                other.global_agent.load(versions[max(0, len(versions) - 2)])
                expected = other.global_agent.score(collected.batch.trajectory).log_prob
            assert_array_equal(collected.batch.log_prob, expected)
            lags.append(group.update(collected.batch)["policy_lag"])
        group.close()
    assert lags == [0, 1, 1, 1]


@pytest.mark.parametrize("algorithm", ["ppo", "a2c"])
def test_overlap_corrects_by_the_clipped_ratio_or_else_by_v_trace(algorithm):
    with Rig(overlap=True, algorithm=algorithm, learning_rate=0.05) as rig:
        agent, batch = rig.global_agent, rig.collect().batch
        agent.update(batch)
        now = agent.score(batch.trajectory)
        samples = agent.fresh_samples(tree_map(tf.constant, batch))
    assert np.abs(now.log_prob - batch.log_prob).max() > 1e-3
    reference = batch if algorithm == "ppo" else now
    assert_allclose(np.ravel(samples.log_prob), reference.log_prob.ravel(), atol=1e-5)
    assert_allclose(np.ravel(samples.value), now.value.ravel(), atol=1e-5)
    assert bool(samples.correction) == (algorithm == "a2c")


def test_overlap_repeats_on_any_processes_and_differs_from_plain_training(train):
    flags = {"max_timestep": 96, "learning_rate": 0.05}
    first = train("first", **flags, overlap=True)
    assert_same_weights(first, train("second", **flags, overlap=True, process_count=2))
    with pytest.raises(AssertionError):
        assert_same_weights(first, train("plain", **flags))


def test_overlap_resumes_exactly_on_a_graph_world(train):
    flags = {"env_type": "CartPole-v1", "overlap": True, "learning_rate": 0.05}
    train("stopped", **flags, max_timestep=48)
    resumed = train("stopped", **flags, max_timestep=96, resume=True)
    assert_same_weights(resumed, train("straight", **flags, max_timestep=96))


@pytest.mark.quick
@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ({"overlap": True, "asynchronous": True}, "synchronous training"),
        ({"overlap": True, "episode_return": True}, "lag of --overlap"),
        ({"process_count": 1, "thread_count": 2}, "Each thread needs a process"),
        ({"process_count": 2, "ray_address": "local"}, "worker_count"),
    ],
)
def test_combinations_that_make_no_sense_are_refused(flags, cause):
    with pytest.raises(UserError, match=cause):
        resolve(flags)


@pytest.mark.quick
def test_a_gpu_that_tensorflow_cannot_use_is_mentioned(monkeypatch, tmp_path):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(tf.config, "list_physical_devices", lambda kind: [])
    monkeypatch.setattr(tensorflow_setup, "NVIDIA_DRIVER", tmp_path)
    warnings = []
    monkeypatch.setattr(tensorflow_setup.log, "warning", warnings.append)
    for is_small in True, False:
        monkeypatch.setattr(tensorflow_setup, "_has_started", threading.Event())
        tensorflow_setup.import_tensorflow(is_small)
        assert ("[and-cuda]" in "".join(warnings)) != is_small
    with pytest.raises(UserError, match=r"\[and-cuda\]"):
        tensorflow_setup.import_tensorflow(device="gpu")
    assert os.environ["TF_FORCE_GPU_ALLOW_GROWTH"] == "true"
