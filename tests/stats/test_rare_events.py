"""The means of figures that only some episodes give."""

import pytest

from tfrl.stats.statistics import TrainingStatistics, means_of

pytestmark = pytest.mark.quick


def test_a_number_that_only_some_episodes_give_is_their_mean():
    assert means_of([{"level": 1.0}, {}]) == {"level": 1, "level_share": 0.5}


def test_an_episode_that_never_reports_a_key_has_a_sum_of_zero():
    assert means_of([{"crash_episode_sum": 2.0}, {}, {}, {}]) == {"crash_episode_sum": 0.5}


def test_success_falls_to_0_when_the_window_has_none():
    statistics = TrainingStatistics(1, 0, [{"extrinsic_reward": 1, "success": 1.0}])
    assert statistics.take_report()["success"] == 1
    statistics.add_rollout([{"extrinsic_reward": 0}], 1, 0)
    assert statistics.take_report()["success"] == 0


def test_an_event_counts_though_its_episode_left_the_window_before_the_report():
    statistics, quiet = TrainingStatistics(2, 0, []), {"extrinsic_reward": 0.0}
    statistics.add_rollout([quiet | {"crash_episode_sum": 1.0}, *[quiet] * 9], 10, 0.0)
    assert statistics.take_report()["crash_episode_sum"] == 0.1
    assert statistics.take_report()["crash_episode_sum"] == 0
