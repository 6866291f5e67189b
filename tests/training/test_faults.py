"""Environments that fail or hang, and signals."""

import signal
import time

import psutil
import pytest

from tests.support.rig import QUICK, Rig, as_arguments, training_episodes
from tests.support.warm_processes import start_python
from tfrl.runs.checkpoints import Checkpoints
from tfrl.runs.folder import RunFolder
from tfrl.system import watchdog

IMPATIENT_COMMAND = """
import sys
from tfrl.cli.main import main
from tfrl.system import watchdog
from tfrl.system.processes import parent

watchdog.SECONDS_WHEN_STOPPING = parent.SECONDS_TO_CLOSE = 1
sys.exit(main(["train", *sys.argv[1:]]))
"""


def faulty(fault, at=20, **flags):
    own = {"env_type": "tests.support.envs.faulty:Faulty", "env_kwargs": {"fault": fault, "at": at}}
    stop_timeout = 1 if "hang" in fault else 30  # A busy machine must not pass for a hang.
    return QUICK | own | {"max_timestep": 96, "env_timeout": stop_timeout} | flags


def saved_step(folder):
    return Checkpoints(RunFolder(folder)).latest().global_step


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize(
    ("fault", "backend", "cause"),
    [
        (
            "shape",
            "gymnasium",
            "Environment 0, at step 5: The environment's 'observation' does not fit",
        ),
        ("reward", "gymnasium", "infinite reward"),
        ("hang", "gymnasium", "time.sleep(3600)"),
        ("hang", "subprocess", "Environment 0 gave no answer"),
        ("exit", "subprocess", "Environment 0 ended with status 7"),
        ("fork and exit", "subprocess", "Environment 0 ended with status 7"),
    ],
)
def test_a_fault_stops_the_run_with_its_cause_and_a_checkpoint(
    command, tmp_path, fault, backend, cause
):
    status, _, error = command("train", log_dir=tmp_path, **faulty(fault, env_backend=backend))
    assert status in (1, 2) and cause in error
    assert saved_step(tmp_path) == 32


@pytest.mark.parametrize("asynchronous", [False, True])
def test_a_hung_thread_is_left_behind(command, tmp_path, asynchronous, monkeypatch):
    # The check at the start would meet the hang before training does.
    monkeypatch.setattr("tfrl.commands.startup.contract.ParallelCheck.check_flags", lambda *_: None)
    flags = {
        "env_type": "tests.support.envs.faulty:HangsOffMain",
        "thread_count": 2,
        "env_timeout": 0.5,
    }
    flags |= {"asynchronous": asynchronous, "max_timestep": 10**6, "validation_episode_count": 0}
    status, _, error = command("train", log_dir=tmp_path, **QUICK | flags)
    assert status == 1 and "Environment 1 gave no answer" in error
    assert saved_step(tmp_path) >= 16


def test_a_hang_in_the_check_of_threads_is_reported(command, tmp_path):
    flags = {
        "env_type": "tests.support.envs.faulty:HangsOffMain",
        "thread_count": 2,
        "env_timeout": 0.5,
    }
    status, _, error = command("train", log_dir=tmp_path, **QUICK | flags)
    assert status == 1 and "gave no answer" in error


def test_a_test_has_a_timeout_too(train, command):
    folder = train(**faulty("hang", at=1000, env_timeout=3600, max_timestep=16))
    status, _, error = command(
        "test", log_dir=folder, env_kwargs={"at": 3}, env_timeout=0.5, show_episodes="none"
    )
    assert status == 1 and "--env_timeout" in error


@pytest.mark.parametrize("fault", ["raise", "exit", "hang", "shape"])
def test_restarts_keep_the_run_going(train, fault):
    flags = faulty(fault, at=30, environment_count=1, max_timestep=40, env_restarts=1)
    folder = train(**flags)
    assert train.output.count("It is restarted (1 of --env_restarts=1)") == 1
    episodes = training_episodes(folder)
    assert {each["extrinsic_reward"] for each in episodes} == {5}
    assert len({each["seed"] for each in episodes}) == len(episodes) == 8


def test_restarts_are_bounded_and_cover_validation(command, tmp_path):
    flags = faulty("exit", at=4, environment_count=1, env_restarts=2, save_interval_step=1)
    status, _, error = command("train", log_dir=tmp_path, **flags | {"batch_size": 2})
    assert "episodes are skipped (1 of" in error and "restarted (2 of" in error
    assert status == 1 and "used up" in error and "status 7" in error
    probed = faulty("exit", at=1, env_restarts=1)
    assert "used up" in command("train", log_dir=tmp_path / "probed", **probed)[2]
    assert "own" in command("train", env_restarts=1, env_backend="gymnasium")[2]


@pytest.mark.quick
def test_a_lost_episode_is_cut_and_bootstrapped_where_it_was_last_seen():
    flags = faulty("raise", at=3, environment_count=1, env_restarts=5, batch_size=6)
    with Rig(**flags | {"replay_mean": 1}) as rig:
        collected = rig.collect()
    trajectory = collected.batch.trajectory
    assert trajectory.steps[:, 0].tolist() == [1, 1, 0, 1, 1, 0]
    assert not collected.episodes and collected.batch.return_so_far[3, 0, 0] == 1
    ends = [each.steps.truncated.tolist() for each in collected.composites]
    assert ends == [[False, True]] * 2 and not trajectory.terminated.any()


def test_a_renderer_that_hangs_costs_only_the_screens(train, monkeypatch):
    monkeypatch.setattr(watchdog, "SECONDS_TO_START", 1)
    flags = {"show_episodes": "best", "env_timeout": 1, "validation_episode_count": 0}
    folder = train(env_type="tests.support.envs.faulty:HangingRenderer", **flags)
    assert "no answer" in train.output and list(folder.glob("episodes/*/episode.gif"))


@pytest.mark.parametrize(
    ("fault", "flags", "signals", "status"),
    [
        ("hang", {"env_backend": "subprocess", "env_timeout": 0}, 1, 130),
        ("hang", {"env_backend": "subprocess", "env_timeout": 0}, 2, 130),
        ("hang", {"env_timeout": 0}, 1, 130),
        ("native hang", {}, 0, 1),
    ],
)
def test_a_stuck_command_ends_and_leaves_no_orphan(tmp_path, fault, flags, signals, status):
    folder, notes = tmp_path / "run", tmp_path / "notes"
    own = {"fault": fault, "at": 20, "notes": str(notes)}
    flags = faulty(
        fault,
        environment_count=1,
        env_type="tests.support.envs.faulty:WithSimulator",
        env_kwargs=own,
        **flags,
    )
    arguments = as_arguments(flags | {"log_dir": folder})
    process = start_python("-c", IMPATIENT_COMMAND, *arguments)
    wait_until(lambda: notes.exists() and notes.read_text())
    family = [each.pid for each in psutil.Process(process.pid).children(recursive=True)]
    for _ in range(signals):
        process.send_signal(signal.SIGTERM)
        time.sleep(0.2)
    assert process.wait(60) == status
    # In tfrl's own process, only the environment can end it.
    if signals and "env_backend" not in flags:
        simulator = int(notes.read_text().split()[1])
        psutil.Process(simulator).kill()
    wait_until(lambda: all(map(is_gone, family)))
    assert signals == 2 or saved_step(folder) == 16
