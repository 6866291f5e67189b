"""`tfrl test`."""

import shutil

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.support.envs import basic as envs
from tests.support.recorded import copy_of
from tests.support.rig import rows, training_episodes
from tfrl.evaluation import tester
from tfrl.runs.checkpoints import Checkpoints
from tfrl.runs.folder import RunFolder


@pytest.fixture
def run(shared_run, tmp_path):
    return copy_of(shared_run(), tmp_path)


@pytest.mark.quick
def test_the_two_files(play, run):
    line, episodes = play(run)
    assert (line["global_step"], line["episode_count"]) == (32, 100)
    assert line["file"] == "test_results_32.log"
    assert [episode["episode"] for episode in episodes] == list(range(100))
    assert {"seed", "extrinsic_reward", "step", "value_per_step", "position"} < episodes[0].keys()
    returns = [episode["extrinsic_reward"] for episode in episodes]
    assert line["extrinsic_reward"] == pytest.approx(np.mean(returns))
    assert line["extrinsic_reward_std"] == pytest.approx(np.std(returns))


@pytest.mark.parametrize(
    "flags",
    [
        {"network_has_internal_state": True},
        {"network_configuration": "tests.support.layers:Normed", "compilation": "graph"},
    ],
    ids=["memory", "a user's layer"],
)
def test_results_do_not_depend_on_the_thread_count(train, play, flags):
    folder = train(env_type="tests.support.envs.basic:Uneven", max_timestep=16, **flags)
    alone, shared = (
        play(folder, thread_count=n, greedy=False, episode_count=21, redo=True)[1] for n in (1, 3)
    )
    assert alone == shared and {episode["step"] for episode in alone} == {1, 100}


def test_thread_count_threads_play(run, play, monkeypatch):
    jobs, run_together = [], tester.run_together
    monkeypatch.setattr(
        tester, "run_together", lambda given, stop: (jobs.extend(given), run_together(given, stop))
    )
    play(run, thread_count=3, episode_count=4)
    assert len(jobs) == 3


def test_each_episode_starts_without_memory_and_with_the_stored_normalisers(train, play):
    folder = train(env_type="tests.support.envs.basic:Counter", network_has_internal_state=True)
    values = [episode["value"] for episode in play(folder, episode_count=40, thread_count=1)[1]]
    assert_allclose(values, rows(folder / "metrics.jsonl")[-1]["validation_value"], 1e-4)


def test_a_finished_test_is_played_anew_in_its_place(play, run):
    line, episodes = play(run, episode_count=3)
    (run / line["file"]).write_text('{"marked": 1}\n')
    assert play(run, episode_count=3, thread_count=1)[1] == episodes
    assert len(rows(run / "test_statistics.log")) == 1


def test_other_settings_get_files_of_their_own(run, play):
    changes = [
        {},
        {"greedy": False},
        {"seed": 5},
        {"env_kwargs": {"limit": 2}},
        {"env_type": "tests.support.envs.basic:OwnHeatmap"},
    ]
    results = [play(run, episode_count=9, **change) for change in changes]
    assert len({line["file"] for line, _ in results}) == 5
    plain, sampled, reseeded, short, moved = (episodes for _, episodes in results)
    assert [e["position"] for e in plain] != [e["position"] for e in sampled]
    assert not {e["seed"] for e in plain} & {e["seed"] for e in reseeded + training_episodes(run)}
    assert {e["step"] for e in short} == {2}
    assert moved == plain and results[-1][0]["settings"]["env_type"] == changes[-1]["env_type"]


def test_checkpoint_choice(play, command, shared_run, tmp_path):
    run = copy_of(shared_run(save_interval_step=16), tmp_path)
    checkpoints = Checkpoints(RunFolder(run))
    first = checkpoints.steps()[0]
    assert play(run, checkpoint=first, episode_count=1)[0]["global_step"] == first
    checkpoints.save_best(checkpoints.choose(str(first)))
    assert play(run, checkpoint="best", episode_count=2)[0]["global_step"] == first
    assert f"best checkpoint of {run}, from step {first:,}" in play.output
    status, _, error = command("test", log_dir=run, checkpoint=7)
    assert status == 2 and f"latest, best, {first}" in error
    shutil.rmtree(run / "checkpoints")
    assert "no checkpoint yet" in command("test", log_dir=run)[2]
    assert "lost its checkpoints" in command("train", log_dir=run)[2]


def test_without_a_folder_the_newest_run_is_tested(
    command, train, shared_run, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    assert "no run under logs" in command("test")[2]
    shutil.copytree(shared_run(), "logs/z_older")
    train(log_dir="auto")
    assert command("test", episode_count=1, show_episodes="none")[0] == 0
    (tested,) = tmp_path.glob("logs/*/test_statistics.log")
    assert tested.parent.name.startswith("Corridor_ppo_")


def test_an_endless_episode_is_capped_and_says_so(train, play):
    folder = train(env_type="tests.support.envs.basic:Endless", episode_step_cap=20)
    assert rows(folder / "metrics.jsonl")[-1]["validation_step"] == 20
    (episode,) = play(folder, episode_count=1, episode_step_cap=7)[1]
    assert (episode["step"], episode["capped"]) == (7, True)
    assert "1 stopped at --episode_step_cap" in play.output


@pytest.mark.quick
def test_test_after_saving_tests_every_checkpoint(train):
    folder = train(test_after_saving=True, save_interval_step=16, episode_count=3, greedy=False)
    lines = rows(folder / "test_statistics.log")
    assert [(r["global_step"], r["episode_count"], r["settings"]["greedy"]) for r in lines] == [
        (16, 3, False),
        (32, 3, False),
    ]


def test_environment_count_limits_the_open_environments_and_changes_no_result(train, play):
    folder = train(env_type="tests.support.envs.basic:Scarce")
    envs.Scarce.most_open = 0
    few = play(folder, environment_count=3, thread_count=4, episode_count=20)[1]
    assert (envs.Scarce.most_open, envs.Scarce.open_now) == (3, 0)
    assert play(folder, episode_count=20, redo=True)[1] == few


def test_a_test_takes_its_own_device(command, run):
    assert "GPUs" in command("test", log_dir=run, device="gpu:99")[2]
