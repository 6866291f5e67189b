"""The rewards that the agent learns from, as pure functions."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tfrl.environment.rewards import ReturnFilter, discount_repeats, make_manipulator, manipulate
from tfrl.system.errors import UserError

pytestmark = pytest.mark.quick


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("identity", [-3, -0.5, 0, 2]),
        ("clip", [-1, -0.5, 0, 1]),
        ("sign", [-1, -1, 0, 1]),
        ("scale:-2", [6, 1, 0, -4]),
        ("builtins:abs", [3, 0.5, 0, 2]),
    ],
)
def test_a_manipulator_changes_each_reward(name, expected):
    assert_array_equal(make_manipulator(name)(np.array([-3, -0.5, 0, 2])), expected)


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("scale:big", "takes a number"),
        ("clop", "Did you mean clip"),
        ("builtins:len", "one number"),
    ],
)
def test_a_manipulator_that_cannot_work_is_refused(name, advice):
    with pytest.raises(UserError, match=advice):
        make_manipulator(name)(np.ones(1))


def test_only_the_steps_taken_are_manipulated_and_each_component_on_its_own():
    components, steps = np.array([[[1.0, 2], [0, 0]]]), np.array([1])
    summed, each = manipulate(lambda x: x + 10, components.sum(-1), components, steps)
    assert (summed.tolist(), each.tolist()) == ([[23, 0]], [[[11, 12], [0, 0]]])
    summed, _ = manipulate(lambda x: x + 10, components.sum(-1), components[..., :0], steps)
    assert summed.tolist() == [[13, 0]]


def test_repeated_steps_are_discounted_by_each_gamma():
    assert discount_repeats(np.array([[1, 2, 4]]), np.array([0.5, 1])).tolist() == [[3, 7]]


def test_a_running_return_decays_by_the_steps_restarts_at_an_end_and_carries_over():
    running, ones = ReturnFilter(1, 0.5), np.ones((4, 1))
    steps, ended = np.array([[1], [2], [1], [1]]), np.array([[0], [1], [0], [0]], bool)
    assert running(ones, steps, ended)[:, 0].tolist() == [1, 1.25, 1, 1.5]
    assert running(ones, steps, ended)[0, 0] == 1.75
