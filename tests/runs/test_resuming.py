"""What a resumed run keeps, what it refuses, and what it undoes."""

import json
import shutil

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tfrl
from tests.runs.stopping import Killed, after, kill
from tests.support.rig import (
    QUICK,
    rows,
    training_episodes,
)
from tests.support.task_runs import contents
from tfrl.runs.checkpoints import Checkpoint, Checkpoints
from tfrl.runs.folder import RunFolder
from tfrl.system.errors import Interrupted
from tfrl.training.checkpoint_manager import CheckpointManager
from tfrl.training.worker_group import WorkerGroup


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
    assert "cannot go on" in command("train", log_dir=folder, algorithm="a2c", resume=True)[2]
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
    assert Checkpoints(RunFolder(folder)).latest().weights["optimizer/actor/0"] == 3
    used = [episode["seed"] for episode in training_episodes(folder)]
    assert len(set(used)) == len(used) == reports[-1]["episode_count"]
    (change,) = json.loads((folder / "config.json").read_text())["changes"]
    assert change["global_step"] == 32
    assert change["settings"]["max_timestep"] == {"from": 32, "to": 48}
    assert set(change["settings"]) == {"max_timestep", "earlier_budgets"}


def test_resuming_passes_over_damaged_files_and_keeps_them(train):
    flags = {"replay_mean": 1e-9, "save_interval_step": 16, "max_timestep": 48}
    folder = train(**flags)
    damaged = [
        folder / f"checkpoints/{each}.npz" for each in ("step_000000048", "replay_000000032")
    ]
    for path in damaged:
        path.write_bytes(path.read_bytes()[:-9])
    train(**flags)
    assert "at step 16" in train.output
    for path in damaged:
        assert train.output.count(f"{path} is damaged") == 1
        assert path.with_suffix(".damaged").exists()
    assert Checkpoints(RunFolder(folder)).steps() == [16, 32, 48]
    assert [row["global_step"] for row in rows(folder / "metrics.jsonl")] == [16, 32, 48]


def test_a_rolled_back_run_keeps_nothing_of_the_undone_weights(train, command):
    flags = {"save_interval_step": 16, "learning_rate": 0}
    folder = train(**flags)
    old = tfrl.test(folder, {"episode_count": 2})
    old_weights = Checkpoints(RunFolder(folder)).latest().weights
    Checkpoints(RunFolder(folder)).save_best(
        Checkpoint(32, 2, old_weights, {"best_metric": "extrinsic_reward", "best_score": 99})
    )
    (folder / "checkpoints/step_000000032.npz").unlink()

    train(**flags | {"learning_rate": 0.1, "resume": True})
    assert rows(folder / "test_statistics.log") == []
    assert Checkpoints(RunFolder(folder)).best().progress["best_score"] < 99
    assert [each.name[:7] for each in folder.glob("episodes/*test_step*")] == ["undone_"] * 2
    (undone,) = rows(*folder.glob("undone_*_test_statistics.log"))
    assert rows(folder / undone["file"]) == old.episodes
    assert len(list(folder.glob("checkpoints/undone_*_best.npz"))) == 1
    assert command("test", log_dir=folder, episode_count=2, show_episodes="none")[0] == 0
    assert rows(folder / "test_statistics.log")[0]["value"] != old.statistics["value"]


def test_a_run_killed_before_its_first_checkpoint_keeps_its_settings(
    command, tmp_path, monkeypatch
):
    with monkeypatch.context() as patch, pytest.raises(Killed):
        after(patch, WorkerGroup, "update", 1, kill)
        command("train", log_dir=tmp_path, **QUICK)
    assert (
        "on tests.support.envs.basic:Corridor"
        in command("train", log_dir=tmp_path, env_timeout=99)[1]
    )
    assert Checkpoints(RunFolder(tmp_path)).steps() == [32]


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


def test_a_damaged_best_checkpoint_is_set_aside(shared_run, tmp_path, caplog):
    folder = shutil.copytree(shared_run(), tmp_path / "run")
    (best := folder / "checkpoints/best.npz").write_bytes(b"PK")
    assert tfrl.train(config={"log_dir": folder}).best_score is None
    assert "is damaged" in caplog.text and best.with_suffix(".damaged").read_bytes() == b"PK"


def test_a_new_run_starts_from_anothers_weights(train, command, tmp_path):
    source = train("source", hidden_sizes="5,3", learning_rate=0.1, env_kwargs={"limit": 4})
    flags = {k: v for k, v in QUICK.items() if k not in ("hidden_sizes", "env_type")}
    flags |= {"log_dir": tmp_path / "new", "initialize_from": source, "learning_rate": 0}
    assert "Weights from step 32" in command("train", **flags | {"max_timestep": 16})[1]
    old, new = (Checkpoints(RunFolder(each)).latest() for each in (source, tmp_path / "new"))
    assert_array_equal(new.weights["actor/head/0"], old.weights["actor/head/0"])
    assert (new.global_step, new.weights["optimizer/actor/0"]) == (16, 1)
    assert new.weights["normalizer/observation_0/0"] == 48

    other = flags | {
        "log_dir": tmp_path / "other",
        "initialize_from": source / "checkpoints/best.npz",
    }
    status, _, error = command("train", **other, hidden_sizes=7)
    assert status == 2 and "(2, 5) there and (2, 7) here" in error
    shutil.rmtree(source)
    assert "neither a run" in command("train", **other)[2] and not other["log_dir"].exists()
    assert command("train", **flags, resume=True)[0] == 0
