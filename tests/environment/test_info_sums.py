"""What happens before an episode's last step shows in its statistics."""

import gymnasium as gym
import numpy as np
import pytest

from tests.support.envs.values import Bumps
from tests.support.rig import rows, spec_of, training_episodes
from tfrl.environment.backends.batched import NextStepBackend
from tfrl.environment.info_sums import InfoSums
from tfrl.runs.figures import describe_figures, percent
from tfrl.spaces.actions import Action
from tfrl.stats.statistics import TrainingStatistics, means_of

pytestmark = pytest.mark.quick

BUMPS = "tests.support.envs.values:Bumps"
EXPECTED = {"cost": 0, "cost_episode_sum": 2, "crash_episode_sum": 1, "info_step_episode_sum": 6}


def figures(row, prefix=""):
    return {name: row[prefix + name] for name in EXPECTED}


@pytest.mark.parametrize("flags", [{}, {"action_repeat": 4}, {"env_backend": "subprocess"}])
def test_training_and_validation_log_each_episodes_sums(train, flags):
    folder = train(env_type=BUMPS, **flags)
    last = rows(folder / "metrics.jsonl")[-1]
    assert figures(last) == figures(last, "validation_") == EXPECTED
    assert {tuple(figures(each).values()) for each in training_episodes(folder)} == {(0, 2, 1, 6)}


def test_a_test_and_its_baselines_give_the_sums(train, command):
    folder = train(env_type=BUMPS, best_metric="-cost_episode_sum")
    flags = {"episode_count": 2, "baselines": "random", "show_episodes": "none"}
    _, output, errors = command("test", log_dir=folder, **flags)
    line = rows(folder / "test_statistics.log")[-1]
    assert figures(line) == figures(line["baselines"]["random"]) == EXPECTED
    assert (output + errors).count("cost at the last step 0") == 2
    assert (output + errors).count("cost_episode_sum 2") == 2


def test_a_vector_form_leaves_its_resets_out_of_the_sums():
    backend = NextStepBackend(spec_of(BUMPS), gym.vector.SyncVectorEnv([Bumps] * 2), 2, 0)
    backend.reset()
    action = Action(np.zeros((2, 1), np.int32), np.zeros((2, 0), np.float32))
    endings = [end for _ in range(13) for _, end in backend.step(action).finals.values()]
    sums = [[end.statistics[f"{k}_episode_sum"] for k in ("cost", "crash")] for end in endings]
    assert sums == [[2, 1]] * 4


def test_a_sum_takes_single_numbers_and_skips_nan():
    sums = InfoSums()
    for value in (1, np.nan, np.array([2.0]), True, np.int8(100), np.int8(100), "3", np.ones(2)):
        sums.add({"cost": value, "action_mask": np.ones(1)})
    assert sums.statistics() == {"cost_episode_sum": 204}


def test_an_episode_that_never_reports_a_key_has_a_sum_of_zero():
    assert means_of([{"crash_episode_sum": 2.0}, {}, {}, {}]) == {"crash_episode_sum": 0.5}


def test_an_event_counts_though_its_episode_left_the_window_before_the_report():
    statistics, quiet = TrainingStatistics(2, 0, []), {"extrinsic_reward": 0.0}
    statistics.add_rollout([quiet | {"crash_episode_sum": 1.0}, *[quiet] * 9], 10, 0.0)
    assert statistics.take_report()["crash_episode_sum"] == 0.1
    assert statistics.take_report()["crash_episode_sum"] == 0


def test_the_console_drops_only_a_sum_that_repeats_its_figure():
    many = {f"count_{index}": 1e-6 for index in range(20)}
    described = describe_figures(many | {"won": 0.5, "won_episode_sum": 0.5})
    assert described == [*(f"{name} 1e-06" for name in many), "won 0.5"]


def test_a_rounded_share_never_reads_as_never_or_always():
    shares = 0, 0.0004, 0.5, 0.996, 1
    assert [percent(each) for each in shares] == ["0%", "0.04%", "50%", "99.6%", "100%"]


def test_a_games_sums_are_means_over_its_agents(train):
    last = rows(train(env_type="tests.support.envs.values:Scrapes") / "metrics.jsonl")[-1]
    assert (last["cost"], last["cost_episode_sum"], last["validation_cost_episode_sum"]) == (
        0,
        1,
        1,
    )
