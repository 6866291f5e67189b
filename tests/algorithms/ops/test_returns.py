"""Return targets, against worked examples and a slow reference."""

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose

from tfrl.algorithms.ops import returns

pytestmark = pytest.mark.quick


def example(terminated=False):
    ends = tf.constant([False, False, True])
    return returns.transitions(
        tf.constant([1.0, 0, 2]),
        0.5,
        tf.constant([1.0, 2, 1]),
        tf.constant([9.0, 9, 4]),
        ends & terminated,
        ends,
    )


@pytest.mark.parametrize(
    ("terminated", "advantages", "to_go"),
    [(False, [0.8125, -0.75, 3], [2, 2, 4]), (True, [0.6875, -1.25, 1], [1.5, 1, 2])],
)
def test_gae_and_reward_to_go(terminated, advantages, to_go):
    assert_allclose(
        returns.lambda_returns(example(terminated), 0.5).numpy() - [1, 2, 1], advantages
    )
    assert_allclose(returns.lambda_returns(example(terminated), 1.0).numpy(), to_go)


@pytest.mark.parametrize(("n", "target"), [(1, 2), (2, 1.25), (3, 2), (50, 2)])
def test_n_step_target(n, target):
    assert returns.n_step_returns(example(), n).numpy()[0] == target


def test_returns_match_a_slow_reference():
    generator = np.random.default_rng(0)
    shape = (13, 5, 2)
    reward, value, final = generator.normal(size=(3, *shape))
    discount = np.array([0.9, 0.99]) ** generator.integers(1, 4, (13, 5, 1))
    terminated, truncated = generator.random((2, 13, 5, 1)) < 0.15
    steps = returns.transitions(
        *map(tf.constant, (reward, discount, value, final, terminated, truncated))
    )

    def window(t, b, n):
        total, weight = 0, 1
        for k in range(t, t + n):
            total, weight = total + weight * reward[k, b], weight * discount[k, b]
            if terminated[k, b]:
                return total
            if truncated[k, b] or k == 12:
                return total + weight * final[k, b]
        return total + weight * value[t + n, b]

    windows = np.array(
        [[[window(t, b, n) for b in range(5)] for t in range(13)] for n in range(1, 15)]
    )
    compiled = tf.function(lambda: returns.n_step_returns(steps, 4), jit_compile=True)
    assert_allclose(compiled(), windows[3])
    mixture = np.append(0.3 * 0.7 ** np.arange(13), 0.7**13)
    assert_allclose(returns.lambda_returns(steps, 0.7), np.tensordot(mixture, windows, 1))


def test_v_trace():
    ratio, values = tf.constant([1.0, 1, 0.5]), np.array([1, 2, 1])
    steps = returns.off_policy(example(), ratio)
    advantage = returns.lambda_returns(steps, 1.0).numpy() - values
    assert_allclose(advantage, [0.625, -0.75, 3])
    assert_allclose(values + ratio * advantage, [1.625, 1.25, 2.5])
    assert_allclose(returns.n_step_returns(steps, 3).numpy() - values, advantage)
