"""`tfrl test`."""

import shutil

import numpy as np
import pytest

from tests.support.envs import basic as envs
from tests.support.rig import ROOT, rows, training_episodes
from tfrl.runs.checkpoints import Checkpoints
from tfrl.runs.folder import RunFolder


@pytest.fixture
def play(command):
    """Gives the test's line of statistics and its episodes."""

    def run(folder, **flags):
        status, run.output, error = command(
            "test", log_dir=folder, **{"show_episodes": "none"} | flags
        )
        assert status == 0, error
        line = rows(folder / "test_statistics.log")[-1]
        return line, rows(folder / line["file"])

    return run


def test_the_two_files(play, maze_copy):
    line, episodes = play(maze_copy)
    step = Checkpoints(RunFolder(maze_copy)).steps()[-1]
    assert (line["global_step"], line["episode_count"], line["file"]) == (
        step,
        100,
        f"test_results_{step}.log",
    )
    assert [episode["episode"] for episode in episodes] == list(range(100))
    assert {"seed", "extrinsic_reward", "step", "value_per_step", "success"} < episodes[0].keys()
    returns = [episode["extrinsic_reward"] for episode in episodes]
    assert (line["extrinsic_reward"], line["extrinsic_reward_std"]) == pytest.approx(
        (np.mean(returns), np.std(returns))
    )


@pytest.mark.parametrize(
    "flags",
    [
        {"network_has_internal_state": True},
        {"network_configuration": "tests.support.layers:Normed"},
    ],
    ids=str,
)
def test_results_do_not_depend_on_the_thread_count(train, play, flags):
    folder = train(env_type="tests.support.envs.basic:Uneven", compilation="graph", **flags)
    results = [
        play(folder, thread_count=n, greedy=False, episode_count=37, redo=True)[1]
        for n in (1, 2, 5)
    ]
    assert results[0] == results[1] == results[2]
    assert {episode["step"] for episode in results[0]} == {1, 100}


def test_thread_count_threads_play(maze_copy, play, monkeypatch):
    from tfrl.evaluation import tester

    jobs, run_together = [], tester.run_together
    monkeypatch.setattr(
        tester, "run_together", lambda given, stop: (jobs.extend(given), run_together(given, stop))
    )
    play(maze_copy, thread_count=3, episode_count=4)
    assert len(jobs) == 3


def test_memory_resets_between_test_episodes(train, play):
    folder = train(
        env_type="tests.support.envs.basic:Counter",
        network_has_internal_state=True,
        compilation="graph",
    )
    values = [episode["value"] for episode in play(folder, episode_count=40, thread_count=1)[1]]
    assert np.ptp(values) < 1e-5


def test_a_finished_test_is_played_anew_in_its_place(play, maze_copy):
    line, episodes = play(maze_copy, episode_count=3)
    (maze_copy / line["file"]).write_text('{"marked": 1}\n')
    assert play(maze_copy, episode_count=3, thread_count=1)[1] == episodes
    assert len(rows(maze_copy / "test_statistics.log")) == 1


def test_other_settings_get_files_of_their_own(train, play):
    folder = train()
    changes = [
        {},
        {"greedy": False},
        {"seed": 5},
        {"env_kwargs": {"limit": 2}},
        {"env_type": "tests.support.envs.basic:OwnHeatmap"},
    ]
    results = [play(folder, episode_count=9, **change) for change in changes]
    assert len({line["file"] for line, _ in results}) == 5
    plain, sampled, reseeded, short, moved = (episodes for _, episodes in results)
    assert [e["position"] for e in plain] != [e["position"] for e in sampled]
    assert not {e["seed"] for e in plain} & {
        e["seed"] for e in reseeded + training_episodes(folder)
    }
    assert {e["step"] for e in short} == {2}
    assert (
        moved == plain
        and results[-1][0]["settings"]["env_type"] == "tests.support.envs.basic:OwnHeatmap"
    )


def test_checkpoint_choice(play, command, maze_copy):
    checkpoints = Checkpoints(RunFolder(maze_copy))
    first = checkpoints.steps()[0]
    assert play(maze_copy, checkpoint=first, episode_count=1)[0]["global_step"] == first
    checkpoints.save_best(checkpoints.choose(str(first)))
    assert play(maze_copy, checkpoint="best", episode_count=2)[0]["global_step"] == first
    assert f"best checkpoint of {maze_copy}, from step {first:,}" in play.output
    status, _, error = command("test", log_dir=maze_copy, checkpoint=7)
    assert status == 2 and f"latest, best, {first}" in error
    shutil.rmtree(maze_copy / "checkpoints")
    assert "no checkpoint yet" in command("test", log_dir=maze_copy)[2]
    assert "lost its checkpoints" in command("train", log_dir=maze_copy)[2]


def test_without_a_folder_the_newest_run_is_tested(command, train, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "no run under logs" in command("test")[2]
    train(log_dir="logs/z_older")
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


def test_normalisers_are_stored_and_frozen(train, play):
    folder = train(env_type="tests.support.envs.basic:Counter", compilation="graph")
    validated = rows(folder / "metrics.jsonl")[-1]["validation_value"]
    assert play(folder, episode_count=20)[0]["value"] == pytest.approx(validated, 1e-5)


@pytest.mark.quick
def test_test_after_saving_tests_every_checkpoint(train):
    folder = train(test_after_saving=True, save_interval_step=16, episode_count=3, greedy=False)
    lines = rows(folder / "test_statistics.log")
    assert [(r["global_step"], r["episode_count"], r["settings"]["greedy"]) for r in lines] == [
        (16, 3, False),
        (32, 3, False),
    ]


@pytest.mark.parametrize("threads", [1, 3])
def test_a_data_sets_test_visits_each_item_once(train, play, command, threads):
    folder = train(env_type="tests.support.envs.basic:Items")
    line, episodes = play(folder, thread_count=threads)
    assert [e["result"] for e in episodes] == [{"item": i, "training": False} for i in range(37)]
    assert line["item_sum"] == sum(range(37))
    assert "only 37 items" in command("test", log_dir=folder, episode_count=38)[2]


@pytest.mark.parametrize(
    "stored", sorted((ROOT / "tests/runs/stored").iterdir()), ids=lambda path: path.name
)
def test_a_stored_run_of_each_format_tests_and_resumes(stored, play, command, tmp_path):
    folder = shutil.copytree(stored, tmp_path / "run")
    expected = rows(folder / "test_statistics.log")[0]
    line, _ = play(folder, episode_count=expected["episode_count"], redo=True)
    for name in ("extrinsic_reward", "value"):
        assert line[name] == pytest.approx(expected[name], 1e-3)
    further = {"max_timestep": line["global_step"] + 1}
    assert command("train", log_dir=folder, resume=True, **further)[0] == 0
    assert Checkpoints(RunFolder(folder)).latest().global_step > line["global_step"]


def test_the_split_reaches_a_subclass_and_without_one_items_are_held_out(train, play):
    assert play(train(env_type="tests.support.envs.basic:InheritedItems"))[0]["episode_count"] == 37
    assert (
        play(train("held", env_type="tests.support.envs.basic:unsplit_items"))[0]["episode_count"]
        == 2
    )
    whole = train("whole", env_type="tests.support.envs.basic:unsplit_items", held_out_share=0)
    assert play(whole)[0]["episode_count"] == 8


def test_environment_count_limits_the_open_environments_and_changes_no_result(train, play):
    folder = train(env_type="tests.support.envs.basic:Scarce")
    envs.Scarce.most_open = 0
    few = play(folder, environment_count=3, thread_count=4, episode_count=20)[1]
    assert (envs.Scarce.most_open, envs.Scarce.open_now) == (3, 0)
    assert play(folder, episode_count=20, redo=True)[1] == few


def test_a_test_takes_its_own_device(command, maze_copy):
    assert "GPUs" in command("test", log_dir=maze_copy, device="gpu:99")[2]
