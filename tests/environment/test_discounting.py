"""Rewards that are discounted over repeats, and along time."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tfrl.environment import rewards

pytestmark = pytest.mark.quick


def test_repeated_rewards_are_discounted_for_each_head():
    assert_allclose(rewards.discount_repeats(np.array([1.0, 0, 2]), np.array([0.5, 1])), [1.5, 3])


def test_return_filter_goes_along_time_for_each_environment():
    running = rewards.ReturnFilter(2, gamma=0.5)
    reward, ended, steps = np.zeros((5, 2)), np.zeros((5, 2), bool), np.ones((5, 2), int)
    reward[1, 0] = 8
    assert_allclose(running(reward, steps, ended).T, [[0, 8, 4, 2, 1], [0] * 5])
    ended[2, 0], steps[1, 0] = True, 2
    assert_allclose(running(0 * reward, steps, ended).T, [[0.5, 0.125, 0.0625, 0, 0], [0] * 5])
