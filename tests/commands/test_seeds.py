"""--seeds: several runs that train, stop and are tested together."""

import os
import signal
import threading

import pytest

from tests.support.rig import QUICK, as_arguments, page_data, rows
from tests.support.warm_processes import run_python
from tests.support.weights import assert_same_weights
from tfrl.commands import several_seeds
from tfrl.runs.checkpoints import Checkpoints
from tfrl.runs.config_file import read_stored
from tfrl.runs.folder import RunFolder
from tfrl.system.errors import UserError


def test_seeds_stop_together_finish_later_and_are_tested_together(command, train, tmp_path):
    parent, rivals, is_over = tmp_path / "seeds", [], threading.Event()
    flags = QUICK | {"log_dir": parent, "seeds": "1,2", "max_timestep": 10**6, "gamma": 0.5}
    flags |= {"save_interval_step": 64}

    def both_have(pattern):
        while len(list(parent.glob(pattern))) < 2:
            if is_over.wait(0.02):
                return False
        return True

    def interrupt_once_both_train():
        if both_have("seed_*"):
            rivals.append(run_python("train.py", *as_arguments(flags)))
        if both_have("*/metrics.jsonl"):
            os.kill(os.getpid(), signal.SIGINT)

    threading.Thread(target=interrupt_once_both_train).start()
    status, out, _ = command("train", **flags)
    is_over.set()
    assert (
        status == 130 and "seed 2: Saved at step" in out and "Another process" in rivals[0].stderr
    )
    reached = [Checkpoints(RunFolder(parent / f"seed_{seed}")).steps()[-1] for seed in (1, 2)]
    assert "--seeds=1,2" in command("train", log_dir=parent)[2]

    budget = max(reached) + 32
    again = {"log_dir": parent, "seeds": "1,2,3", "max_timestep": budget}
    assert "--resume" in command("train", **again)[2]
    status, out, err = command("train", resume=True, **again)
    assert status == 0 and f"seed 1: Resuming at step {reached[0]:,}" in out, err
    assert read_stored(RunFolder(parent / "seed_3")).config.returns.gamma == 0.5
    assert_same_weights(parent / "seed_3", train(seed=3, gamma=0.5, max_timestep=budget))
    assert command("train", **again)[1].count("is finished") == 3

    assert command("test", log_dir=parent, episode_count=2, show_episodes="none")[0] == 0
    (group,) = page_data(parent / "index.html")["groups"]
    for seed, run in enumerate(group["runs"], 1):
        (line,) = rows(parent / f"seed_{seed}/test_statistics.log")
        assert (run["seed"], run["test"]["extrinsic_reward"]) == (seed, line["extrinsic_reward"])
    assert seed == 3 and "Name one" in command("export", log_dir=parent)[2]


@pytest.mark.parametrize("fault", ["raise", "exit"])
def test_one_seeds_failure_leaves_the_others(command, tmp_path, fault):
    unlucky = {"env_type": "tests.support.envs.faulty:Unlucky", "env_kwargs": {"fault": fault}}
    status, _, err = command("train", log_dir=tmp_path, seeds="1,2", **QUICK | unlucky)
    cause = "the simulator broke" if fault == "raise" else "status 7"
    assert status == 1 and "seed 2: " in err and cause in err
    assert Checkpoints(RunFolder(tmp_path / "seed_1")).latest().progress["is_finished"]


def test_seeds_that_fail_only_by_the_users_mistake_end_with_its_status(
    command, tmp_path, monkeypatch
):
    monkeypatch.setattr(several_seeds, "_train_each", lambda *_: {2: UserError("No such file.")})
    status, _, err = command("train", log_dir=tmp_path, seeds="1,2", **QUICK)
    assert status == 2 and "seed 2: No such file." in err
