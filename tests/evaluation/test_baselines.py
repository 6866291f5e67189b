"""--baselines: rules on the agent's own episodes, and the paired comparison."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tfrl
from tests.support import rules
from tests.support.rig import QUICK, page_data, player_data, rows, spec_of
from tfrl.environment.episodes import EpisodeStart
from tfrl.environment.supervisor import Supervisor
from tfrl.evaluation.baselines import paired_difference
from tfrl.evaluation.rules.playing import RulePlayer, step_by_step
from tfrl.evaluation.rules.rule import open_rule
from tfrl.system.errors import UserError

RIGHT, STAY = "tests/support/rules.py:right", "tests.support.rules:stay"
FEW = {"episode_count": 6, "show_episodes": "none"}


def play(entry, env_type="tests.support.envs.basic:Corridor", seed=0, **flags):
    spec = step_by_step(spec_of(env_type, **flags))
    with RulePlayer(spec, Supervisor(spec.config)) as player:
        steps = player.play(open_rule(entry, "baselines", spec), EpisodeStart(seed), 4)
        return [each for each in steps if each]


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
    worked = paired_difference(np.array([1.0, 2, 3, 4]))
    assert_allclose([worked["difference_low"], worked["difference_high"]], [0.4457, 4.5543], 1e-3)


@pytest.mark.quick
def test_a_rule_gets_the_environments_own_observation_and_mask_at_every_step():
    rules.seen.clear()
    play(
        "tests.support.rules:spy",
        "tests.support.envs.basic:Counter",
        frame_stack=2,
        action_repeat=3,
    )
    assert [(each[0].tolist(), each[1]) for each in rules.seen] == [([t], None) for t in range(3)]
    first = rules.seen[0][2]
    rules.seen.clear()
    play("tests.support.rules:spy", "tests.support.envs.basic:Masked")
    assert rules.seen[0][1].tolist() == [True, False, True] and rules.seen[0][2] == first


@pytest.mark.quick
def test_random_keeps_to_the_mask_and_a_class_has_memory():
    assert {
        int(s.given) for i in range(4) for s in play("Random", "tests.support.envs.basic:Masked", i)
    } == {
        0,
        2,
    }
    for seed in range(4):
        assert (
            play("tests.support.rules:Remember", "tests.support.envs.basic:Recall", seed)[
                -1
            ].result.raw_reward
            == 1
        )


@pytest.mark.quick
@pytest.mark.parametrize(
    ("entry", "env_type", "message"),
    [
        (
            "tests.support.rules:broken",
            "Masked",
            "tests.support.rules:broken raised IndexError.*rules.py, line",
        ),
        (
            "tests.support.rules:too_far",
            "Corridor",
            "returned 7.*range of 0 to 1.*episode 4, at step 0",
        ),
        (RIGHT, "Masked", "is 1, which the action mask forbids"),
        (RIGHT, "Recall", "'answer' does not fit"),
        (
            "tests.support.rules:no_arguments",
            "Corridor",
            r"must take \(observation, mask, generator\)",
        ),
        ("tests/support/rules.py", "Corridor", "name the function too"),
        ("randon", "Corridor", "Did you mean random"),
    ],
)
def test_a_rules_mistake_is_named(entry, env_type, message):
    with pytest.raises(UserError, match=message):
        play(entry, f"tests.support.envs.basic:{env_type}")


def test_baselines_play_the_tests_own_seeds(train, command):
    folder = train()
    status, out, _ = command("test", log_dir=folder, baselines=f"{RIGHT},{STAY},{folder}", **FEW)
    (line,) = rows(folder / "test_statistics.log")
    assert status == 0 and list(line["baselines"]) == [RIGHT, STAY, str(folder)]
    episodes, (_, stay, itself) = rows(folder / line["file"]), line["baselines"].values()
    stayed = [sum(s.result.raw_reward for s in play(STAY, seed=row["seed"])) for row in episodes]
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


def test_training_reports_them_and_keeps_the_largest_loss(train, command):
    flags = {"baselines": f"random,{RIGHT}", "validation_episode_count": 5, "history_input": True}
    folder = train(
        **flags, learning_rate=0, show_episodes="best", test_after_saving=True, episode_count=3
    )
    assert f"Baseline {RIGHT} returns" in train.output and "The agent is" in train.output
    assert RIGHT in rows(folder / "test_statistics.log")[0]["baselines"]
    data = page_data(folder / "index.html")
    assert [each["name"] for each in data["baselines"]] == ["random", RIGHT]
    cards = [each for each in data["episodes"] if each["comparedWith"] == RIGHT]
    (ours,) = (each for each in cards if each["source"] == "test")
    (theirs,) = (
        each for each in cards if each["source"] == "baseline" and each["seed"] == ours["seed"]
    )
    results = rows(folder / "test_results_32.log")
    returns = [sum(s.result.raw_reward for s in play(RIGHT, seed=row["seed"])) for row in results]
    worst = min(row["extrinsic_reward"] - rule for row, rule in zip(results, returns, strict=True))
    assert_allclose(ours["reward"] - theirs["reward"], worst, atol=1e-9)
    shown = player_data(folder / "episodes" / theirs["name"])
    assert set(shown["actions"][0]["taken"]) == {"1"} and all(shown["screens"])
    assert RIGHT in command("test", log_dir=folder, **FEW)[1]


def test_a_broken_rule_stops_training_before_anything_is_written(command, tmp_path):
    flags = QUICK | {"log_dir": tmp_path / "run", "baselines": "tests.support.rules:broken"}
    status, _, errors = command("train", **flags)
    assert status == 2 and "tests.support.rules:broken" in errors and not flags["log_dir"].exists()
