"""Real Ray: a head and a second node, as local processes."""

import os
import re
import socket
import sys
import threading
import time
from types import SimpleNamespace

import psutil
import pytest
import ray

import tfrl
from tests.execution.warm_nodes import WarmNodes
from tests.support.ray_nodes import free_port
from tests.support.rig import QUICK, TINY, as_arguments, rows, training_episodes
from tests.support.searches import RATES, SMALL_SEARCH, space_file
from tests.support.warm_processes import run_python, start_python
from tests.support.weights import assert_same_weights, last_weights
from tfrl.commands.train import train as train_run
from tfrl.environment.supervisor import Supervisor
from tfrl.execution.cluster import connection
from tfrl.execution.cluster.code_bundle import pack
from tfrl.execution.cluster.restarting_actor import RestartingActor, close_actors
from tfrl.execution.cluster.worker_pool import RayWorkerPool, RemoteManager
from tfrl.runs.checkpoints import Checkpoints
from tfrl.runs.folder import RunFolder
from tfrl.runs.search_file import read_search
from tfrl.runs.settings.resolve import resolve
from tfrl.system.errors import EnvironmentFailure, Interrupted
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

KILLED_AFTER_A_CHECKPOINT = """
import os, signal, sys, time
from tfrl.cli.main import main
from tfrl.training.worker_group import WorkerGroup

def update(group, batch, original=WorkerGroup.update, done=[]):
    done.append(batch)
    if len(done) == 6:
        while not os.path.exists(sys.argv[1]):
            time.sleep(0.01)
        os.kill(os.getpid(), signal.SIGKILL)
    return original(group, batch)

WorkerGroup.update = update
main(sys.argv[2:])
"""


@pytest.fixture(scope="module")
def nodes():
    with WarmNodes() as started:
        started.add()
        yield started


def after(monkeypatch, owner, method, event):
    """Calls `event` with the object, after each call of the method."""
    original = getattr(owner, method)

    def followed(self, *arguments):
        result = original(self, *arguments)
        event(self)
        return result

    monkeypatch.setattr(owner, method, followed)


def test_actors_train_and_test_exactly_as_threads_do_and_a_killed_driver_resumes(
    train, command, nodes, tmp_path, monkeypatch
):
    flags = {"env_type": "Pendulum-v1", "max_episode_steps": 11, "max_timestep": 160}
    flags |= {"replay_mean": 1, "replay_priority": "value_error", "replay_draws_per_episode": 2}
    flags |= {"compilation": "graph", "save_interval_step": 64, "auxiliary_tasks": "value_replay"}
    on_threads, on_ray = train("threads", thread_count=2, **flags), tmp_path / "ray"
    flags |= {"ray_address": nodes.address, "worker_count": 2, "ray_replay_actor": True}
    arguments = as_arguments(QUICK | flags | {"log_dir": on_ray})
    may_die = tmp_path / "may die"
    driver = start_python("-c", KILLED_AFTER_A_CHECKPOINT, may_die, "train", *arguments)
    while not Checkpoints(RunFolder(on_ray)).steps() and driver.poll() is None:
        time.sleep(0.05)
    may_die.touch()
    assert driver.wait() == -9
    status, _, error = command("train", log_dir=on_ray)
    assert status == 2 and f"If it is yours, add --ray_address={nodes.address}" in error
    pools = []
    after(monkeypatch, RayWorkerPool, "__init__", pools.append)
    train("ray", **flags)
    assert "Resuming at step 64" in train.output and "warning" not in train.output
    assert len({each._node_id for each in pools[0]._workers}) == 2 and len(pools[0]._stores) == 1
    assert any(name.startswith("replay") for name in rows(on_ray / "metrics.jsonl")[-1])
    assert_same_weights(on_ray, on_threads)
    assert training_episodes(on_ray) == training_episodes(on_threads)

    test = {"episode_count": 6, "greedy": False, "save_episode_gif": False}
    assert command("test", log_dir=on_threads, **test)[0] == 0
    assert "2 workers" in command("test", log_dir=on_ray, ray_address=nodes.address, **test)[1]
    assert rows(on_ray / "test_results_160.log") == rows(on_threads / "test_results_160.log")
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
        lambda _: (tmp_path / "near/level").rename("near/x"),
    )
    folder = train(**flags, ray_address="auto", ray_files="data,far/named", show_episodes="best")
    assert "--thread_count does nothing on Ray" in train.output
    last = rows(folder / "metrics.jsonl")[-1]
    assert (last["is_copy"], last["validation_is_copy"], last["number"]) == (1, 1, 42)
    assert last["has_all"] == 1
    assert list(folder.glob("episodes/train*/episode.gif"))
    assert last_weights(folder)["normalizer/observation_0/0"] == 32


def test_an_actor_lives_on_the_node_of_its_cpu_or_moves_if_that_is_gone(nodes):
    def hosted(_):
        return SimpleNamespace(node=ray.get_runtime_context().get_node_id, exit=os._exit)

    config = resolve(TINY).config
    with connection.connected(nodes.address, 2, threading.Event()) as node_ids:
        bundle, supervisor = ray.put(pack(config, ())), Supervisor(config.environment)
        wanted = [*node_ids * 2, ray.NodeID.from_random().hex()]
        actors = [
            RestartingActor("It", bundle, lambda: (hosted,), each, supervisor) for each in wanted
        ]
        *found, moved = [each.call("node") for each in actors]
        with pytest.raises(EnvironmentFailure, match="It died 3 times in a row"):
            actors[0].call("exit", 1)
        close_actors(actors)
    assert len(set(node_ids)) == 2 and found == node_ids * 2 and moved in node_ids


@pytest.fixture
def mortal_nodes(nodes):
    """A test may kill the last one."""
    yield nodes
    if nodes.processes[-1].poll() is not None:
        with connection.connected(nodes.address, 1, threading.Event()):
            while sum(each["Alive"] for each in ray.nodes()) > 1:
                time.sleep(0.1)
        nodes.add()


def test_without_a_barrier_the_lag_is_bounded_and_a_dead_worker_and_node_are_replaced(
    mortal_nodes, tmp_path, monkeypatch, caplog
):
    updates, learn = [], WorkerGroup.update
    killed, interrupt = threading.Event(), threading.Event()
    replaced, deadline = set(), time.monotonic() + 300

    def disturbed(group, batch):
        updates.append(learn(group, batch))
        if updates[-1]["dropped_rollouts"] and not killed.is_set():
            killed.set()
            mortal_nodes.kill(-1)
            mortal_nodes.kill_workers(0)
        if (
            replaced == {0, 1} and "The replay store" in caplog.text
        ) or time.monotonic() > deadline:
            interrupt.set()
        time.sleep(0.2)  # Leaves the cores to the actors that are starting.
        return updates[-1]

    def note_replacement(manager):
        if manager._actor.replacement_count:
            replaced.add(manager._first_assignment.thread)

    monkeypatch.setattr(WorkerGroup, "update", disturbed)
    after(monkeypatch, RemoteManager, "collect", note_replacement)
    flags = {"env_type": "tests.support.envs.basic:Counter", "env_kwargs": {"limit": 4}}
    flags |= {"log_dir": tmp_path, "max_timestep": 10**6, "asynchronous": True, "max_policy_lag": 0}
    flags |= {"ray_address": mortal_nodes.address, "replay_mean": 1, "ray_replay_actor": True}
    with pytest.raises(Interrupted):
        train_run(QUICK | flags, interrupt)
    assert replaced == {0, 1} and set(re.findall(r"Worker (\d) has died", caplog.text)) == {
        "0",
        "1",
    }
    assert "The replay store, with the steps that it held, has died" in caplog.text
    assert {each["policy_lag"] for each in updates} == {0}
    seeds = [each["seed"] for each in training_episodes(tmp_path)]
    # A rollout holds two episodes, and those of the dropped ones are logged too.
    assert len(set(seeds)) == len(seeds) > 2 * len(updates)


def test_local_ray_stays_on_this_machine_and_ends_with_the_run(command, tmp_path, monkeypatch):
    before, seen = set(psutil.Process().children(recursive=True)), {}

    def look(_):
        for process in set(psutil.Process().children(recursive=True)) - before:
            sockets = process.net_connections()
            seen[process] = (
                process.cmdline(),
                [end.ip for s in sockets for end in (s.laddr, s.raddr) if end],
            )

    after(monkeypatch, WorkerGroup, "update", look)
    flags = {
        "env_type": "tests.support.envs.faulty:Faulty",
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
    with connection.connected(nodes.address, 1, threading.Event()):
        monkeypatch.setattr(connection, "SECONDS_TO_RESERVE", 0)
        assert "1 free of 2" in error(ray_address=nodes.address)
    assert "do not fit" in error(ray_address="local", **many)
    assert "--ray_files: there is no " in error(ray_address="local", ray_files="nowhere")
    assert "multiple" in error(ray_address="local", algorithm="a3c", environment_count=3)
    monkeypatch.setitem(sys.modules, "ray", None)
    assert "pip install 'ray" in error(ray_address="local")


def test_a_port_that_is_not_rays_is_given_up(tmp_path):
    script = "import tfrl.execution.cluster.connection as c; c.SECONDS_TO_JOIN = 0.5\n"
    script += "import tfrl.__main__"
    with socket.create_server(("127.0.0.1", 0)) as silent:
        flags = QUICK | {"log_dir": tmp_path, "ray_address": f"127.0.0.1:{silent.getsockname()[1]}"}
        done = run_python("-c", script, "train", *as_arguments(flags))
    assert done.returncode == 2 and "did not start or answer" in done.stderr


def test_a_search_runs_its_trials_on_the_nodes(command, nodes, tmp_path):
    flags = SMALL_SEARCH | {"log_dir": tmp_path / "search", "trial_count": 1}
    flags |= {"search_space": space_file(tmp_path, RATES)}
    status, out, _ = command("tune", **flags, ray_address=nodes.address, worker_count=2)
    search = read_search(flags["log_dir"])
    assert status == 0 and "2 at a time, on Ray" in out
    assert [each.step for each in search.ranked_trials()] == [32] and search.winner()
    assert not (flags["log_dir"] / "trials").exists()


def test_a_hook_reaches_the_environments_on_the_nodes(nodes, tmp_path):
    def promote_once(update):
        if update.global_step == 16:
            update.set_attr("level", 2)
            assert [level for level, _ in update.call("promote", by=3)] == [5, 5]

    flags = {"env_type": "tests.support.envs.hook:Levels", "max_timestep": 48, "log_dir": tmp_path}
    flags |= {"ray_address": nodes.address, "worker_count": 2}
    tfrl.train(None, QUICK | flags, on_update=promote_once)
    paid = {(r["global_step"], r["extrinsic_reward_per_step"]) for r in training_episodes(tmp_path)}
    assert paid == {(16, 0), (32, 5), (48, 5)}


def test_self_play_on_actors_is_that_on_threads(train, nodes):
    flags = {"env_type": "tests/support/envs/games.py:Nim", "self_play": True, "max_timestep": 160}
    flags |= {
        "validation_opponents": "tests/support/envs/games.py:perfect_nim",
        "validation_episode_count": 4,
    }
    on_threads = train("threads", thread_count=2, **flags)
    on_ray = train("ray", ray_address=nodes.address, worker_count=2, **flags)
    assert_same_weights(on_ray, on_threads)
    assert rows(on_ray / "validations.jsonl") == rows(on_threads / "validations.jsonl")
