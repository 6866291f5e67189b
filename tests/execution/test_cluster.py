"""Real Ray: a head and a second node, as local processes."""

import io
import re
import socket
import subprocess
import sys
import threading
import time
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
import ray
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal
from optree import tree_map

from tests.commands.tuning.test_tune import SMALL_SEARCH, space_file
from tests.runs.test_resuming import after
from tests.support.envs.basic import Sleepy
from tests.support.ray_nodes import Nodes, free_port
from tests.support.rig import QUICK, ROOT, TINY, Rig, as_arguments, rows, training_episodes
from tests.training.test_hook import levels_of, promote_once, run
from tfrl.algorithms.learning.samples import lagging_samples
from tfrl.environment.supervisor import Supervisor
from tfrl.execution.cluster import connection
from tfrl.execution.cluster.code_bundle import pack
from tfrl.execution.cluster.remote_store import RemoteStore
from tfrl.execution.cluster.restarting_actor import RestartingActor, close_actors
from tfrl.execution.cluster.worker_pool import RayWorkerPool
from tfrl.runs.checkpoints import Checkpoints
from tfrl.runs.folder import RunFolder
from tfrl.runs.replay_file import write_store
from tfrl.runs.search_file import read_search
from tfrl.runs.settings.resolve import resolve
from tfrl.system.messages import log
from tfrl.training.worker_group import WorkerGroup

SHIPPED = """
import os
from tests.support.envs.basic import Corridor

class Mine(Corridor):
    def __init__(self, table, whole, near, far, render_mode=None):
        super().__init__(render_mode)
        self.table, self.counts = table, [len(os.listdir(each)) for each in (whole, near, far)]

    def info(self):
        import neighbour  # Only while it runs.
        paths = __file__, neighbour.__file__, self.table
        number = int(open(self.table).read() + open("data/more").read())
        is_copy = all("tfrl-worker-" in each for each in paths)
        return {"is_copy": is_copy, "number": number, "has_all": self.counts == [1, 1, 2]}
"""


@pytest.fixture(scope="module")
def nodes():
    with Nodes() as started:
        started.add()
        yield started


def weights(folder):
    return Checkpoints(RunFolder(folder)).latest().weights


def test_actors_train_and_test_exactly_as_threads_do_and_a_killed_driver_resumes(
    train, command, nodes, tmp_path
):
    flags = {"env_type": "Pendulum-v1", "max_episode_steps": 11, "max_timestep": 480}
    flags |= {"replay_mean": 1, "replay_priority": "value_error", "replay_draws_per_episode": 2}
    flags |= {"compilation": "graph", "save_interval_step": 128, "auxiliary_tasks": "value_replay"}
    on_threads, on_ray = train("threads", thread_count=2, **flags), tmp_path / "ray"
    flags |= {"ray_address": nodes.address, "worker_count": 2, "ray_replay_actor": True}
    arguments = as_arguments(QUICK | flags | {"log_dir": on_ray})
    driver = subprocess.Popen([sys.executable, ROOT / "train.py", *arguments])
    while not Checkpoints(RunFolder(on_ray)).steps() and driver.poll() is None:
        time.sleep(0.01)
    actors = sorted(len(nodes.workers(each)) for each in (0, -1))
    driver.kill()
    assert driver.wait() == -9 and actors == [1, 2]
    status, _, error = command("train", log_dir=on_ray)
    assert status == 2 and f"If it is yours, add --ray_address={nodes.address}" in error
    train("ray", **flags)
    assert "Resuming" in train.output and "warning" not in train.output
    for name, values in weights(on_threads).items():
        assert_array_equal(weights(on_ray)[name], values, name)
    assert training_episodes(on_ray) == training_episodes(on_threads)

    test = {"episode_count": 20, "greedy": False, "save_episode_gif": False}
    assert command("test", log_dir=on_threads, **test)[0] == 0
    assert "2 workers" in command("test", log_dir=on_ray, ray_address=nodes.address, **test)[1]
    assert rows(on_ray / "test_results_480.log") == rows(on_threads / "test_results_480.log")
    shown = [[each.name for each in run.glob("episodes/test*")] for run in (on_ray, on_threads)]
    assert shown[0] == shown[1] != []


def test_the_users_files_reach_the_workers_and_their_episodes_the_driver(
    train, nodes, tmp_path, monkeypatch
):
    for name, text in {
        "mine.py": SHIPPED,
        "neighbour.py": "",
        "table": "4",
        "data/more": "2",
        "near/level": "",
        "far/named": "",
        "far/unnamed": "",
    }.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("RAY_ADDRESS", nodes.address)
    named = {"table": "table", "whole": "data", "far": "far"}
    kwargs = {name: str(tmp_path / each) for name, each in named.items()} | {"near": "near"}
    flags = {"env_type": f"{tmp_path}/mine.py:Mine", "env_kwargs": kwargs, "thread_count": 2}
    # The nodes then lack one of the files, as those of another machine would.
    after(
        monkeypatch,
        RayWorkerPool,
        "__init__",
        1,
        lambda _: (tmp_path / "near/level").rename("near/x"),
    )
    folder = train(**flags, ray_address="auto", ray_files="data,far/named", show_episodes="best")
    assert "--thread_count does nothing on Ray" in train.output
    last = rows(folder / "metrics.jsonl")[-1]
    assert (last["is_copy"], last["validation_is_copy"], last["number"]) == (1, 1, 42)
    assert last["has_all"] == 1
    assert list(folder.glob("episodes/train*/episode.gif"))
    assert weights(folder)["normalizer/observation_0/0"] == 32


def test_an_actor_lives_on_the_node_of_its_cpu_or_moves_if_that_is_gone(nodes):
    def hosted(_):
        return SimpleNamespace(node=ray.get_runtime_context().get_node_id, close=dict)

    config = resolve(TINY).config
    with connection.connected(nodes.address, 2, threading.Event()) as node_ids:
        bundle, supervisor = ray.put(pack(config, ())), Supervisor(config.environment)
        wanted = [*node_ids * 3, ray.NodeID.from_random().hex()]
        actors = [
            RestartingActor("It", bundle, lambda: (hosted,), each, supervisor) for each in wanted
        ]
        *found, moved = [each.call("node") for each in actors]
        close_actors(actors)
    assert len(set(node_ids)) == 2 and found == node_ids * 3 and moved in node_ids


def test_without_a_barrier_the_lag_is_bounded_and_a_dead_worker_and_node_are_replaced(
    train, monkeypatch, caplog
):
    lags, learn, killed = [], WorkerGroup.update, threading.Event()

    def dead_workers():
        return set(re.findall(r"Worker (\d) has died", caplog.text))

    def disturbed(group, batch):
        lags.append(learn(group, batch))
        if lags[-1]["dropped_rollouts"] and not killed.is_set():
            killed.set()
            nodes.kill(1)
            for actor in nodes.workers(0):
                actor.kill()
        if len(dead_workers()) < 2:
            time.sleep(1)  # Or one worker may spend the budget before the other is heard of.
        return lags[-1]

    monkeypatch.setattr(WorkerGroup, "update", disturbed)
    monkeypatch.setattr(log, "handlers", [caplog.handler])  # A command's log does not propagate.
    flags = {
        "env_type": "tests.support.envs.basic:Sleepy",
        "env_kwargs": {"seconds": 0.001},
        "max_timestep": 480,
        "replay_mean": 1,
        "ray_replay_actor": True,
    }
    with Nodes() as nodes:  # Its own, since Ray counts a dead node for up to a minute.
        nodes.add()
        folder = train(**flags, asynchronous=True, ray_address=nodes.address, max_policy_lag=0)
    assert dead_workers() == {"0", "1"}
    assert "The replay store, with the steps that it held, has died" in train.output
    assert {each["policy_lag"] for each in lags} == {0}
    assert sum(each["dropped_rollouts"] for each in lags) > 0
    seeds = [each["seed"] for each in training_episodes(folder)]
    assert len(set(seeds)) == len(seeds) > 480 / Sleepy.limit  # The dropped ones are logged too.


def test_local_ray_stays_on_this_machine_and_ends_with_the_run(command, tmp_path, monkeypatch):
    before, seen = set(psutil.Process().children(recursive=True)), {}

    def look(_):
        for process in set(psutil.Process().children(recursive=True)) - before:
            sockets = process.net_connections()
            seen[process] = (
                process.cmdline(),
                [end.ip for s in sockets for end in (s.laddr, s.raddr) if end],
            )

    after(monkeypatch, WorkerGroup, "update", 1, look)
    flags = {
        "env_type": "tests.support.envs.basic:Faulty",
        "env_kwargs": {"fault": "raise", "at": 20},
    }
    flags |= {"ray_address": "LOCAL", "worker_count": 1, "max_timestep": 99}
    status, _, error = command("train", log_dir=tmp_path, **QUICK | flags)
    assert (
        status == 1
        and "the simulator broke" in error
        and Checkpoints(RunFolder(tmp_path)).steps() == [32]
    )
    commands, addresses = (
        {each for own in side for each in own} for side in zip(*seen.values(), strict=True)
    )
    assert addresses and addresses <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}
    assert not any(each.endswith("dashboard.py") for each in commands)
    assert not [each for each in psutil.wait_procs(seen, 20)[1] if each.status() != "zombie"]


def test_what_cannot_run_gets_a_clear_error(command, nodes, tmp_path, monkeypatch):
    def error(**flags):
        status, _, text = command("train", log_dir=tmp_path / "run", **QUICK | flags)
        assert status == 2 and not (tmp_path / "run").exists()
        return text

    assert "no Ray cluster answers" in error(ray_address=f"127.0.0.1:{free_port()}")
    assert "host:port" in error(ray_address="ray://head")
    many = {"worker_count": 10**5, "environment_count": 10**5}
    assert "free of 2" in error(ray_address=nodes.address, **many)
    monkeypatch.setattr(connection, "SECONDS_TO_RESERVE", 3)
    with connection.connected(nodes.address, 1, threading.Event()):
        assert "1 free of 2" in error(ray_address=nodes.address)
    assert "do not fit" in error(ray_address="local", **many)
    assert "--ray_files: there is no " in error(ray_address="local", ray_files="nowhere")
    assert "multiple" in error(ray_address="local", algorithm="a3c", environment_count=3)
    monkeypatch.setitem(sys.modules, "ray", None)
    assert "pip install 'ray" in error(ray_address="local")


def test_a_port_that_is_not_rays_is_given_up(tmp_path):
    script = (
        "import tfrl.execution.cluster.connection as c; c.SECONDS_TO_JOIN = 2; import tfrl.__main__"
    )
    with socket.create_server(("127.0.0.1", 0)) as silent:
        flags = QUICK | {"log_dir": tmp_path, "ray_address": f"127.0.0.1:{silent.getsockname()[1]}"}
        command = [sys.executable, "-c", script, "train", *as_arguments(flags)]
        done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert done.returncode == 2 and "did not start or answer" in done.stderr


def test_v_trace_corrects_the_lag_that_remains():
    flags = {
        "env_type": "tests.support.envs.basic:Base",
        "gamma": 0.5,
        "gae_lambda": 1,
        "normalize_rewards": False,
    }
    rig = Rig(**flags, batch_size=3, environment_count=1)
    batch = tree_map(
        tf.constant, rig.collect().batch._replace(reward=np.float32([[[1]], [[0]], [[2]]]))
    )
    scores = rig.global_agent.score_graph(batch.trajectory)._replace(
        log_prob=batch.log_prob + np.log([[2], [1], [0.5]], dtype=np.float32),
        value=tf.constant([[[1.0]], [[2.0]], [[1.0]]]),
        final_value=tf.fill((3, 1, 1), 4.0),
    )
    samples = lagging_samples(batch, scores, rig.network, rig.config)
    assert_allclose(samples.target[0, :, 0], [1.625, 1.25, 2.5], 1e-6)
    assert_allclose((samples.returns - samples.value)[0, :, 0], [0.625, -0.75, 3], 1e-6)
    assert samples.importance is None


def test_the_learner_of_asynchronous_actors_is_the_one_that_corrects():
    def learned(shift, **flags):
        rig = Rig(env_type="tests.support.envs.basic:Corridor", optimizer="sgd", **flags)
        batch = rig.collect().batch
        rig.global_agent.update(batch._replace(value=batch.value + shift))
        return rig.weights("critic")

    lagging = {"asynchronous": True, "ray_address": "local", "worker_count": 1}
    assert_array_equal(learned(0, **lagging), learned(5, **lagging))
    assert not np.allclose(learned(0), learned(5), atol=1e-7)


def test_a_store_that_dies_in_a_save_is_saved_anew():
    actor = SimpleNamespace(replacement_count=0)
    answers = iter([None, b"half of the old store", b"", None, b"new", b""])

    def call(*_, stop_timeout):
        answer = next(answers)
        actor.replacement_count |= answer == b""
        return answer

    actor.call, file = call, io.BytesIO()
    write_store(RemoteStore(actor), file)
    assert file.getvalue() == b"new"


def test_a_worker_that_native_code_has_frozen_exits():
    script = "import ctypes, time, tfrl.system.watchdog as w; w._SECONDS_OF_GRACE = 0;"
    script += "w.exit_if_gil_is_stuck(2); time.sleep(0.5); ctypes.PyDLL(None).sleep(100)"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=60)
    assert done.returncode == 1 and b"Timeout" in done.stderr


def test_a_search_runs_its_trials_on_the_nodes(command, nodes, tmp_path):
    flags = SMALL_SEARCH | {"log_dir": tmp_path / "search", "search_space": space_file(tmp_path)}
    status, out, _ = command(
        "tune", **flags, trial_count=2, ray_address=nodes.address, worker_count=2
    )
    search = read_search(flags["log_dir"])
    assert status == 0 and "2 at a time, on Ray" in out
    assert len(search.ranked_trials()) == 2 and search.winner()
    assert not (flags["log_dir"] / "trials").exists()


def test_a_hook_reaches_the_environments_on_the_nodes(nodes, tmp_path):
    run(tmp_path, promote_once, ray_address=nodes.address, worker_count=2)
    assert levels_of(tmp_path) == [(16, 0), (32, 5), (48, 5)]


def test_self_play_on_actors_is_that_on_threads(train, nodes):
    flags = {"env_type": "tests/support/envs/games.py:Nim", "self_play": True, "max_timestep": 160}
    flags |= {
        "validation_opponents": "tests/support/envs/games.py:perfect_nim",
        "validation_episode_count": 4,
    }
    on_threads = train("threads", thread_count=2, **flags)
    on_ray = train("ray", ray_address=nodes.address, worker_count=2, **flags)
    for name, values in weights(on_threads).items():
        assert_array_equal(weights(on_ray)[name], values, name)
    assert rows(on_ray / "validations.jsonl") == rows(on_threads / "validations.jsonl")
