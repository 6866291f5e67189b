"""What happens before an episode's last step shows in its statistics."""

import numpy as np
import pytest

import tfrl
from tests.support.rig import Rig, rows, training_episodes
from tests.support.surveys import TEST, env
from tfrl.environment.summaries import InfoSums
from tfrl.stats.statistics import means_of

BUMPS = "tests.support.envs.values:Bumps"
EXPECTED = {"cost": 0, "cost_episode_sum": 2, "crash_episode_sum": 1, "info_step_episode_sum": 6}


def figures(row, prefix=""):
    return {name: row[prefix + name] for name in EXPECTED}


def test_a_sum_takes_single_numbers_and_skips_nan():
    sums = InfoSums()
    for value in (1, np.nan, np.array([2.0]), True, np.int8(100), np.int8(100), "3", np.ones(2)):
        sums.add({"cost": value, "action_mask": np.ones(1)})
    assert sums.statistics() == {"cost_episode_sum": 204}


@pytest.mark.quick
@pytest.mark.parametrize("flags", [{}, {"action_repeat": 4}, {"env_backend": "subprocess"}])
def test_each_episode_has_its_own_sums(flags):
    with Rig(env_type=BUMPS, batch_size=12, **flags) as rig:
        episodes = rig.collect().episodes
    assert len(episodes) >= 4 and all(figures(each.summary) == EXPECTED for each in episodes)


def test_training_validation_tests_and_baselines_give_the_sums(train, command):
    folder = train(env_type=BUMPS, best_metric="-cost_episode_sum")
    last = rows(folder / "metrics.jsonl")[-1]
    assert figures(last) == figures(last, "validation_") == EXPECTED
    assert {tuple(figures(each).values()) for each in training_episodes(folder)} == {(0, 2, 1, 6)}
    flags = {"episode_count": 2, "baselines": "random", "show_episodes": "none"}
    _, output, errors = command("test", log_dir=folder, **flags)
    line = rows(folder / "test_statistics.log")[-1]
    assert figures(line) == figures(line["baselines"]["random"]) == EXPECTED
    assert (output + errors).count("cost at the last step 0") == 2
    assert (output + errors).count("cost_episode_sum 2") == 2


@pytest.mark.quick
def test_a_games_sums_are_means_over_its_agents():
    with Rig(env_type="tests.support.envs.values:Scrapes") as rig:
        summary = rig.collect().episodes[0].summary
    assert (summary["cost"], summary["cost_episode_sum"]) == (0, 1)


@pytest.mark.quick
@pytest.mark.parametrize(
    ("kwargs", "name"),
    [
        ({}, "success"),
        ({"as_array": True}, "success"),
        ({"key": "success", "at": 2}, "success"),
        ({"key": "crashed", "as_array": True}, "crashed"),
    ],
)
def test_a_flag_that_only_some_episodes_raise_counts_all_of_them(kwargs, name):
    with Rig(**env("Wins", **kwargs), batch_size=20) as rig:
        assert means_of([each.summary for each in rig.collect().episodes])[name] == 0.25


def test_reports_validations_and_tests_count_such_a_flag_alike(train):
    flags = env("Wins", key="crashed") | {"max_timestep": 40, "batch_size": 20}
    folder = train(**flags, validation_episode_count=4)
    report = rows(folder / "metrics.jsonl")[-1]
    assert report["crashed"] == report["validation_crashed"] == 0.25
    assert tfrl.test(folder, TEST).statistics["crashed"] == 0.25
