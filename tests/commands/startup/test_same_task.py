"""A run's figures and weights belong to one task, and none outlives a change to that."""

import json
import shutil

import pytest

import tfrl
from tests.support.envs.tasks import Wage
from tests.support.rig import (
    QUICK,
    made_up_run,
    rows,
    spec_of,
)
from tests.support.task_runs import TEST, best_score, contents, env
from tfrl.config.fields import Trait, flags_with
from tfrl.environment.contract.survey import Neighbours, survey
from tfrl.report.comparison import Comparison, Run
from tfrl.runs.checkpoints import Checkpoints
from tfrl.runs.folder import RunFolder
from tfrl.runs.settings.schema import TrainConfig
from tfrl.system.errors import UserError

DQN = {"algorithm": "dqn", "replay_start": 8, "minibatch_count": 1, "minibatch_size": 4}


@pytest.fixture
def rates(tmp_path):
    (path := tmp_path / "rates.txt").write_text("1 0")
    return path


def test_a_test_is_played_anew_and_keeps_the_result_that_it_outdates(train, rates):
    folder = train(**env("Wage", rates=str(rates), length=60))
    assert tfrl.test(folder, TEST).mean_return == 60
    assert tfrl.test(folder, TEST).mean_return == 60 and not list(folder.glob("undone_*"))
    rates.write_text("1 -560")
    assert tfrl.test(folder, TEST).mean_return == -500
    (kept,) = folder.glob("undone_*_test_results_*.log")
    assert [row["extrinsic_reward"] for row in rows(kept)] == [60, 60]
    rates.write_text("1 1")
    assert tfrl.test(folder, TEST | {"redo": True}).mean_return == 61
    assert list(folder.glob("undone_*_test_results_*.log")) == [kept]
    rates.write_text("2 0")
    assert tfrl.test(folder, TEST).mean_return == 120
    assert [row["extrinsic_reward"] for row in rows(folder / "test_statistics.log")] == [61, 120]


@pytest.mark.parametrize(
    ("name", "edit", "score"),
    [("Wage", "2 0", 120), ("Wage", "1 -80", -20), ("NoisyWage", "1 -80", -20)],
    ids=["at once", "after the survey's steps", "under noise"],
)
def test_a_changed_task_is_refused_until_a_flag_decides(name, edit, score, train, command, rates):
    folder = train(**env(name, rates=str(rates), length=60), validation_episode_count=8)
    assert "is finished" in command("train", log_dir=folder)[1]
    rates.write_text(edit)
    before = contents(folder)
    status, _, error = command("train", log_dir=folder)
    assert status == 2 and "--start_over" in error and contents(folder) == before
    assert command("train", log_dir=folder, resume=True)[0] == 0
    assert best_score(folder) == pytest.approx(score, abs=2)
    assert "is finished" in command("train", log_dir=folder)[1]


def test_a_class_that_is_redefined_under_its_name_is_noticed(tmp_path):
    def train_on(wage, **flags):
        kind = type("Mine", (Wage,), {"pay": lambda self, action: wage})
        settings = {k: v for k, v in QUICK.items() if k != "env_type"}
        return tfrl.train(kind, settings | {"log_dir": tmp_path / "run"} | flags).best_score

    assert train_on(1.0) == train_on(1.0) == 5
    with pytest.raises(UserError, match="start_over"):
        train_on(-100.0)
    assert train_on(-100.0, start_over=True) == -500


def test_a_longer_test_of_a_former_task_is_not_the_headline(train, rates):
    folder = train(**env("Wage", rates=str(rates), length=60))
    tfrl.test(folder, TEST | {"episode_count": 3})
    for edit, score in ("1 5", 65), ("2 0", 120):
        rates.write_text(edit)
        tfrl.test(folder, TEST | {"episode_count": 1 + (score == 65)})
        assert Run(RunFolder(folder)).test["extrinsic_reward"] == score


@pytest.mark.quick
def test_runs_on_other_tasks_are_no_seeds_of_each_other(tmp_path):
    folders = []
    tasks = [("a", {}), ("a", {}), ("a", {"test_env_kwargs": {"length": 9}}), ("b", {})]
    for seed, (fingerprint, flags) in enumerate(tasks):
        folders.append(RunFolder(made_up_run(tmp_path / str(seed), seed=seed, **flags)))
        folders[-1].spaces.write_text(json.dumps({"fingerprint": fingerprint}))
    assert [len(group.runs) for group in Comparison(folders).groups] == [2, 1, 1]


def test_the_replay_store_of_a_former_task_is_set_aside(train, rates):
    folder = train(**env("Wage", rates=str(rates)), **DQN)
    rates.write_text("2 0")
    train(**env("Wage", rates=str(rates)), **DQN, resume=True, max_timestep=48)
    assert "store starts empty" in train.output and list(folder.glob("checkpoints/undone_*replay*"))


@pytest.mark.parametrize(
    ("change", "score"), [({"max_episode_steps": 20}, -20), ({"best_metric": "step"}, 4)]
)
def test_another_validation_scores_the_best_again_and_keeps_it(change, score, train):
    flags = env("Wage", wage=-1, length=100) | {"max_episode_steps": 4, "checkpoints_to_keep": 1}
    folder = train(**flags)
    former = (folder / "checkpoints/best.npz").read_bytes()
    train(**flags | change, resume=True, max_timestep=64)
    assert (Checkpoints(RunFolder(folder)).best().global_step, best_score(folder)) == (64, score)
    assert (folder / "checkpoints/former_best_000000032.npz").read_bytes() == former
    assert Checkpoints(RunFolder(folder)).choose("32").global_step == 32


def test_a_new_seed_or_key_is_no_new_task_and_an_unknown_metric_is_refused(train, command):
    flags = {"env_type": "CartPole-v1", "env_backend": "gymnasium"} | DQN
    folder = train(**flags)
    train(**flags, seed=5, resume=True)
    assert "has changed" not in train.output and not list(folder.rglob("undone_*"))
    status, _, error = command("train", log_dir=folder, resume=True, best_metric="nonsense")
    assert status == 2 and "none of the statistics" in error
    train("keyed", **env("Licensed", api_key="first-key-1"))
    train("keyed", **env("Licensed", api_key="second-key-2"), resume=True, max_timestep=48)
    assert "Resuming" in train.output


def test_a_finished_clone_of_an_edited_log_is_refused(train, command, tmp_path):
    (log := tmp_path / "log.csv").write_text("obs,action,done\n" + "0,0,0\n0,0,1\n" * 6)
    folder = train(**env("Wage"), algorithm="bc", demonstrations=log, max_timestep=4)
    assert "is finished" in command("train", log_dir=folder)[1]
    log.write_text(log.read_text().replace("0,0,", "0,1,"))
    for flags in {}, {"resume": True, "max_timestep": 8}:
        assert "--start_over" in command("train", log_dir=folder, **flags)[2]


def test_other_spaces_are_refused_in_tests_and_validations(train, command):
    folder = train(**env("Reshaped"))
    with pytest.raises(UserError, match="spaces differ"):
        tfrl.test(folder, {"env_kwargs": {"most": 10}})
    for flag in "validation_env_kwargs", "test_env_kwargs":
        flags = QUICK | env("Reshaped") | {flag: {"most": 10}, "log_dir": folder.with_name("new")}
        assert f"Change --{flag}" in command("train", **flags)[2]


@pytest.mark.quick
def test_a_fingerprint_stays_the_same_from_release_to_release():
    assert (
        survey(spec_of("FrozenLake-v1"), Neighbours.NONE).recording.fingerprint
        == "c9b4862faebbda0e"
    )


def test_a_run_without_a_fingerprint_is_judged_by_its_validation(train, command, rates):
    folder = train(**env("Wage", rates=str(rates)))
    stored = json.loads((folder / "spaces.json").read_text())
    del stored["fingerprint"]
    (folder / "spaces.json").write_text(json.dumps(stored))
    moved = shutil.move(folder, folder.with_name("moved"))
    assert "is finished" in command("train", log_dir=moved)[1]
    rates.write_text("3 0")
    assert "scored 5, and now 15" in command("train", log_dir=moved)[2]


@pytest.mark.quick
def test_the_flags_that_change_episodes_and_scores_are_known():
    play = "action_repeat repeat_filler max_episode_steps lift_step_limits terminal_on_life_loss"
    score = "seed best_metric validation_episode_count validation_opponents greedy episode_step_cap"
    assert flags_with(TrainConfig, Trait.SHAPES_EPISODES) == play.split()
    found = set(flags_with(TrainConfig, Trait.SHAPES_SCORE))
    assert found == {*score.split(), "extrinsic_reward_manipulator"}
