"""--baselines: rules on the agent's own episodes, and the paired comparison."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tfrl
from tests.evaluation.playing import play_rule, rewards_of
from tests.support.recorded import RECORDED, RIGHT, WITH_BASELINE, copy_of, shown, summary
from tests.support.rig import QUICK, page_data, player_data, rows
from tfrl.evaluation.baselines import paired_difference

STAY = "tests.support.rules:stay"
FEW = {"episode_count": 6, "show_episodes": "none"}


def returns_of(rule, seeds):
    return np.array([sum(rewards_of(play_rule(rule, seed=n))) for n in seeds])


@pytest.mark.quick
@pytest.mark.parametrize(
    ("leads", "verdict"),
    [
        ([1, 2, 3, 4], "better"),
        ([-1, -2, -3, -4], "worse"),
        ([-1, 2, 3, 4], "not yet distinguishable"),
        ([0, 0], "not yet distinguishable"),
        ([9], "not yet distinguishable"),
    ],
)
def test_the_verdict_follows_students_interval(leads, verdict):
    assert paired_difference(np.array(leads))["verdict"] == verdict


@pytest.mark.quick
def test_the_interval_and_the_counts_of_a_worked_example():
    worked = paired_difference(np.array([1.0, 2, 3, 4]))
    assert_allclose([worked["difference_low"], worked["difference_high"]], [0.4457, 4.5543], 1e-3)
    counted = paired_difference(np.array([1, 2, -3, 1e-12]))
    assert (counted["episodes_won"], counted["episodes_lost"], counted["difference"]) == (2, 1, 0)


def test_baselines_play_the_tests_own_seeds(shared_run, command, tmp_path):
    folder = copy_of(shared_run(), tmp_path)
    status, out, _ = command("test", log_dir=folder, baselines=f"{RIGHT},{STAY},{folder}", **FEW)
    (line,) = rows(folder / "test_statistics.log")
    assert status == 0 and list(line["baselines"]) == [RIGHT, STAY, str(folder)]
    episodes, (_, stay, itself) = rows(folder / line["file"]), line["baselines"].values()
    stayed = returns_of(STAY, [row["seed"] for row in episodes])
    assert_allclose(stay["extrinsic_reward"], np.mean(stayed))
    assert_allclose(stay["difference"], line["extrinsic_reward"] - np.mean(stayed), atol=1e-9)
    assert itself["difference_low"] == itself["difference_high"] == 0
    assert all(itself[k] == line[k] for k in ("extrinsic_reward_std", "step", "position"))
    assert f"The agent is not yet distinguishable from {folder}" in out

    status, _, errors = command(
        "test", log_dir=folder, baselines="tests.support.rules:broken,random", **FEW
    )
    (after,) = rows(folder / "test_statistics.log")
    assert status == 2 and "tests.support.rules:broken" in errors
    assert list(after["baselines"]) == ["random"]
    from_python = tfrl.test(folder, FEW | {"baselines": [lambda *_: 0]}).baselines
    assert from_python["<python>:<lambda>"] == stay


def test_training_reports_them_for_validations_and_tests(train, command):
    flags = {"baselines": f"random,{RIGHT}", "validation_episode_count": 5}
    folder = train(**flags, test_after_saving=True, episode_count=3)
    assert f"Baseline {RIGHT} returns" in train.output and "The agent is" in train.output
    assert "In the last validation, of 5 episodes" in train.output
    (line,) = rows(folder / "test_statistics.log")
    tested = returns_of(RIGHT, [row["seed"] for row in rows(folder / line["file"])])
    assert_allclose(line["baselines"][RIGHT]["extrinsic_reward"], tested.mean())
    listed = page_data(folder / "index.html")["baselines"]
    assert [(each["name"], each["source"]) for each in listed] == [
        ("random", "test"),
        (RIGHT, "test"),
    ]

    flags = RECORDED | {"episode_count": 1}
    assert RIGHT in command("test", log_dir=folder, **flags)[1]
    paired = [summary(each) for each in shown(folder, "")]
    assert {s["source"] for s in paired if s.get("compared_with") == RIGHT} == {"test", "baseline"}


def test_the_largest_loss_is_kept_beside_the_baselines_own_episode(shared_run):
    folder = shared_run(**WITH_BASELINE)
    cards = page_data(folder / "index.html")["episodes"]
    (ours,) = (each for each in cards if each["comparedWith"] and each["source"] == "validation")
    (theirs,) = (each for each in cards if each["source"] == "baseline")
    (validation,) = rows(folder / "validations.jsonl")
    leads = validation["returns"] - returns_of(RIGHT, validation["seeds"])
    assert ours["seed"] == theirs["seed"] == str(validation["seeds"][leads.argmin()])
    assert_allclose(ours["reward"] - theirs["reward"], leads.min(), atol=1e-9)
    (written,) = rows(folder / "baselines.json")
    assert_allclose(written["baselines"][RIGHT]["difference"], leads.mean())
    played = player_data(folder / "episodes" / theirs["name"])
    assert set(played["actions"][0]["taken"]) == {"1"} and all(played["screens"])


def test_a_broken_rule_stops_training_before_anything_is_written(command, tmp_path):
    flags = QUICK | {"log_dir": tmp_path / "run", "baselines": "tests.support.rules:broken"}
    status, _, errors = command("train", **flags)
    assert status == 2 and "tests.support.rules:broken" in errors and not flags["log_dir"].exists()


def test_an_ensemble_watches_a_baseline_that_decides_at_every_step(train):
    run = train(**RECORDED, baselines=RIGHT, ensemble_repeats="1,3")
    (episode,) = shown(run, "baseline")
    assert "warning" not in train.output
    assert len(rows(episode / "episode.log")) == summary(episode)["step"] > 1
