"""Means over episodes and over updates."""

import math

import numpy as np
import pytest

from tfrl.stats.statistics import TrainingStatistics, episode_statistics, means_of

pytestmark = pytest.mark.quick


@pytest.mark.parametrize(
    ("given", "means"),
    [
        ([{"x": 1, "seed": 5}, {"x": 2, "seed": 6}], {"x": 1.5}),
        ([{"x": 3}, {"x": math.nan}, {"x": "text"}, {}], {"x": 3, "x_share": 0.25}),
        ([{"crashed": True}, {}], {"crashed": 0.5}),
        ([{"success": 1.0}, {}], {"success": 0.5}),
    ],
)
def test_a_mean_is_over_the_rows_that_have_a_number(given, means):
    assert means_of(given) == means


def test_the_return_has_its_spread_too():
    assert episode_statistics([{"extrinsic_reward": 1}, {"extrinsic_reward": 5}]) == {
        "extrinsic_reward": 3,
        "extrinsic_reward_std": 2,
        "extrinsic_reward_min": 1,
        "extrinsic_reward_max": 5,
    }


def test_a_report_has_the_latest_episodes_and_all_else_since_the_last_one():
    statistics = TrainingStatistics(window=2, episode_count=10, latest=[])
    statistics.add_rollout([{"extrinsic_reward": each} for each in (9, 1, 3)], 8, raw_reward=4)
    statistics.add_update({"kl": 0.1, "skipped_steps": 1})
    statistics.add_update({"kl": 0.3, "skipped_steps": 0})
    for size, skipped in ((5, 2), (7, 0)):
        statistics.add_replay({"replay_size": size, "replay_skipped_steps": skipped})
    statistics.add_numbers(np.array([[1, 0], [-1, 1], [0, 0], [0, 1]]), np.ones((4, 2), bool))
    statistics.add_seconds({"learning": 2})
    statistics.add_own({"mine": 6})
    lasting = {"extrinsic_reward": 2, "episode_count": 13}
    passing = {"kl": 0.2, "kl_max": 0.3, "skipped_steps": 3, "rollout_reward_per_step": 0.5}
    passing |= {"replay_size": 7, "replay_update_count": 2, "action_saturation": 0.5, "mine": 6}
    first, second = statistics.take_report(), statistics.take_report()
    assert first.items() >= (lasting | passing | {"time_learning": 2}).items()
    assert second.items() >= (lasting | {"time_learning": 0}).items()
    assert not second.keys() & passing.keys()
