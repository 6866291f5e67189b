"""Searches whose trials really train, in processes of their own."""

import contextlib
import time
import tomllib

import pytest

from tests.support.rig import QUICK, as_arguments, page_data, rows
from tests.support.searches import (
    RATES,
    SMALL_SEARCH,
    space_file,
)
from tests.support.warm_processes import start_python
from tfrl.commands.tuning.slot import Job, Slot
from tfrl.report.search_page import verdict
from tfrl.runs.search_file import is_search, read_search
from tfrl.runs.settings.resolve import resolve


def test_a_killed_search_goes_on_and_ends_in_a_preset(command, train, tmp_path):
    folder = tmp_path / "search"
    flags = SMALL_SEARCH | {"log_dir": folder, "trial_count": 3, "parallel_trials": 2}
    flags |= {"search_space": space_file(tmp_path)}

    def complete():
        return read_search(folder).ranked_trials() if is_search(folder) else []

    # With one slot, since there each slot imports TensorFlow.
    process = start_python("-m", "tfrl", "tune", *as_arguments(flags | {"parallel_trials": 1}))
    while not complete() and process.poll() is None:
        time.sleep(0.02)
    process.kill()
    assert process.wait() == -9
    before = complete()

    status, _, errors = command("tune", **flags | {"gamma": 0.3})
    assert status == 2 and "cannot go on with --gamma=0.3" in errors
    status, out, errors = command("tune", **flags)
    assert (status, errors) == (0, "") and "Resuming after" in out and "left" in out
    search = read_search(folder)
    assert len(complete()) == 3 and all(each in complete() for each in before)
    assert page_data(folder / "index.html")["verdict"] == verdict(search)
    assert "untuned" in out and verdict(search) in out

    best = resolve({"preset": folder / "best.toml"}).config
    winner = search.start | search.winner().settings
    assert best.optimizer.learning_rate == winner["learning_rate"]
    assert best.environment.env_type == "tests.support.envs.basic:Bandit"
    other = {"algorithm": "dqn", "preset": folder / "best.toml"}
    assert resolve(other).config.batches == resolve(other | {"preset": "none"}).config.batches
    assert "seed" not in tomllib.loads((folder / "best.toml").read_text())
    assert command("train", preset=folder / "best.toml", log_dir=tmp_path / "best")[0] == 0
    status, _, errors = command("train", **QUICK, log_dir=folder)
    assert status == 2 and "search" in errors


def test_a_killed_trial_goes_on_from_its_checkpoint(command, tmp_path):
    folder = tmp_path / "search"
    flags = {"env_type": "tests.commands.tuning.killed_once:KilledOnce"}
    flags |= {"env_kwargs": {"folder": str(tmp_path)}, "max_timestep": 48}
    flags |= {"log_dir": folder, "trial_count": 1, "parallel_trials": 1}
    flags |= {"search_space": space_file(tmp_path, RATES)}
    status, out, _ = command("tune", **SMALL_SEARCH | flags)
    (trial,) = read_search(folder).trials
    assert status == 0 and "trials/trial_0 died" in out
    assert (trial.state, trial.step) == ("complete", 48)
    pids = [row["pid"] for row in rows(folder / trial.folder / "metrics.jsonl")]
    assert pids[0] == int((tmp_path / "killed").read_text()) != pids[-1]


@pytest.mark.parametrize(
    ("flags", "state", "message"),
    [
        ({"optimizer": "sgd", "learning_rate": 1e38}, "diverged", "finite"),
        ({"gamma": 7}, "failed", "at most 1"),
    ],
)
def test_a_slot_says_how_its_run_went_wrong(tmp_path, flags, state, message):
    run = {"env_type": "tests.support.envs.basic:Target", "max_timestep": 128, "log_dir": tmp_path}
    with contextlib.closing(Slot()) as slot:
        slot.start(Job(QUICK | run | flags, None, may_resume=False))
        while not (outcome := slot.poll().outcome):
            pass
        assert (outcome.state, outcome.was_killed) == (state, False) and message in outcome.message
        assert slot.poll().is_lost
