"""Tests and validations of a game, against fixed opponents."""

import json

import pytest
from scipy.stats import binomtest

import tfrl
from tests.support.agents import (
    last_report,
)
from tests.support.game_runs import NIM, PERFECT, UNSEEN, solved_nim
from tests.support.rig import page_data, player_data, rows
from tfrl.report.comparison import Comparison
from tfrl.runs.figures import game_statistics
from tfrl.runs.folder import RunFolder


@pytest.fixture
def nim_run(shared_run, tmp_path):
    return solved_nim(shared_run, tmp_path / "nim")


def test_a_test_alternates_seats_and_knows_the_games_values(nim_run, command):
    flags = {"log_dir": nim_run, "opponent": PERFECT, "env_kwargs": {"pile": 4}}
    status, out, error = command("test", **flags, episode_count=40, save_episode_gif=False)
    assert status == 0 and not error
    line = rows(nim_run / "test_statistics.log")[-1]
    assert (line["win_rate"], line["draw_rate"], line["loss_rate"]) == (0.5, 0, 0.5)
    assert (line["win_rate_as_first"], line["loss_rate_as_second"]) == (1, 1)
    assert line["win_rate_low"] < 0.5 < line["win_rate_high"] and line["rating"] == 0
    assert "as first, in 20: won 100.0% (83.9% to 100.0%)" in out and "all games ran alike" in out
    episodes = rows(nim_run / line["file"])
    assert [each["seat"] for each in episodes] == ["first", "second"] * 20
    # The loser's last value: at 3, the game is lost.
    lost = next(nim_run.glob("episodes/test*reward-1*"))
    steps = rows(lost / "episode.log")
    assert [(x["agent"], "is_opponent" in x) for x in steps[:2]] == [
        ("first", True),
        ("second", False),
    ]
    assert steps[0]["action"] == 1 and steps[1]["extrinsic_reward"] == -1
    assert steps[1]["value"] == pytest.approx(-1, abs=0.3)
    assert player_data(lost)["agents"][0]["playedBy"] == PERFECT
    status, out, _ = command("test", **flags | UNSEEN, episode_seed=episodes[1]["seed"])
    assert status == 0 and "return -1 in 3 steps" in out


def test_opponents_may_be_runs_rules_or_none_on_any_threads(nim_run):
    def tested(**flags):
        return tfrl.test(nim_run, UNSEEN | {"episode_count": 48, "redo": True} | flags)

    several = ["random", str(nim_run), "tests/support/envs/games.py:greedy_nim"]
    one, other = tested(opponent=several, thread_count=1), tested(opponent=several, thread_count=3)
    assert one.episodes == other.episodes
    assert [each["opponent"] for each in one.episodes[:6:2]] == several
    assert one.statistics["win_rate_against_random"] > one.statistics[f"win_rate_against_{nim_run}"]
    assert {each["opponent"] for each in tested().episodes} == {"random"}
    alone = tested(opponent="none").statistics
    assert "win_rate" not in alone and alone["return_first"] == -alone["return_second"] != 0
    assert tested(opponent=lambda seen, mask, generator: 1).statistics["win_rate"] > 0.5


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"opponent": "tests/support/envs/games.py:cheating_nim"}, "which the action mask forbids"),
        ({"opponent": "tests/runs/stored/format_1_grid"}, "has the observation space"),
        ({"opponent": "random,random"}, "names random twice"),
    ],
)
def test_opponents_that_cannot_play_are_refused(nim_run, command, flags, message):
    status, _, error = command("test", log_dir=nim_run, **UNSEEN | flags)
    assert status == 2 and message in error


@pytest.mark.parametrize(
    ("flags", "opponents", "metric"),
    [
        ({}, ["random"], "rating"),
        ({"validation_opponents": PERFECT, "best_metric": "win_rate"}, [PERFECT], "win_rate"),
        ({"validation_opponents": "none"}, ["none"], "extrinsic_reward"),
    ],
)
def test_a_zero_sum_game_is_rated_even_without_a_pool(train, flags, opponents, metric):
    run = train(env_type=NIM["env_type"], validation_episode_count=2, **flags)
    config = json.loads((run / "config.json").read_text())["config"]
    assert (config["validation_opponents"], config["best_metric"]) == (opponents, metric)
    last = last_report(run)
    assert ("validation_rating" in last) == (opponents != ["none"])
    assert "self_play_rating" not in last
    if PERFECT in opponents:
        assert last["validation_loss_rate_as_second"] == 1


@pytest.mark.quick
@pytest.mark.parametrize("wins", [0, 7, 30])
def test_intervals_are_wilsons(wins):
    about = {"seat": "x", "opponent": "y", "step": 1, "value": 0, "draw_rate": 0}
    games = [about | {"win_rate": i < wins, "loss_rate": i >= wins} for i in range(30)]
    found = game_statistics(games)
    expected = binomtest(wins, 30).proportion_ci(method="wilson")
    assert (found["win_rate_low"], found["win_rate_high"]) == pytest.approx(expected)
    assert found["rating_low"] < found["rating"] < found["rating_high"]


def test_a_comparison_goes_by_the_rating_and_by_the_runs_own_opponents(train):
    runs = [train(f"seed_{seed}", **NIM, seed=seed) for seed in (1, 2)]
    for run, opponent in zip(runs, (PERFECT, "none"), strict=True):
        tfrl.test(run, UNSEEN | {"opponent": opponent, "episode_count": 4})
    assert any(
        "different opponents" in each for each in Comparison(list(map(RunFolder, runs))).warnings()
    )
    for run in runs:
        tfrl.test(run, UNSEEN | {"episode_count": 2})
    comparison = Comparison(list(map(RunFolder, runs)))
    assert [run.opponents for run in comparison.runs] == [["random"]] * 2
    rating = last_report(runs[0])["validation_rating"]
    assert comparison.runs[0].curves["steps"][1][-1] == pytest.approx(rating)
    flags = {each["flags"] for each in page_data(runs[1] / "index.html")["outcomes"]}
    assert flags == {"", "--opponent=none"}
