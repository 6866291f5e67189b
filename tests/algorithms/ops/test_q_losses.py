"""The targets and losses of Q critics."""

from types import SimpleNamespace

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose

from tfrl.algorithms.ops import q_losses
from tfrl.algorithms.ops.q_losses import projected

pytestmark = pytest.mark.quick


@pytest.mark.parametrize(
    ("n", "trace_decay", "expected"),
    [
        (2, 1, (1, 0.25, 1.25)),
        (3, 1, (1.5, 0.125, 2)),
        (2, 0.5, (1.5, 0.125, 1.625)),
        (3, 0.5, (1.6875, 0.03125, 1.8125)),
    ],
)
def test_return_targets_match_their_worked_examples(n, trace_decay, expected):
    def target(last_value, terminated=False):
        values = [2.0, 1.0, 4.0]
        values[n - 1] = last_value
        ends = tf.constant(np.arange(3) == n - 1)[:, None]
        rows = SimpleNamespace(steps=tf.ones((3, 1)), terminated=ends & terminated, truncated=ends)
        reward, value = (tf.reshape(each, (3, 1, 1)) for each in ([1.0, 0.0, 2.0], values))
        return float(q_losses.return_target(reward, value, rows, 0.5, trace_decay)[0, 0])

    assert (target(0), target(1) - target(0), target([2, 1, 4][n - 1])) == expected
    assert target(9, terminated=True) == target(0)


@pytest.mark.parametrize(
    ("terminated", "truncated", "reward", "discount", "last"),
    [
        ([0, 0, 0], [0, 0, 0], 1 + 2 / 2 + 8 / 8, 1 / 16, 2),
        ([0, 1, 0], [0, 0, 0], 1 + 2 / 2, 0, 1),
        ([0, 0, 1], [1, 0, 0], 1, 1 / 2, 0),
    ],
    ids=["no ending", "a true ending", "a time limit before a true ending"],
)
def test_n_decisions_join_up_to_their_first_ending(terminated, truncated, reward, discount, last):
    trajectory = SimpleNamespace(
        steps=tf.constant([[1], [2], [1]]),
        terminated=tf.cast(terminated, tf.bool)[:, None],
        truncated=tf.cast(truncated, tf.bool)[:, None],
        final_observation={"row": tf.range(3)[:, None]},
        final_mask=tf.eye(3, dtype=tf.bool)[:, None],
    )
    joined = q_losses.n_step_terms(tf.constant([[1.0], [2], [8]]), trajectory, gamma=0.5)
    assert_allclose(joined, [[reward], [discount]])
    row, mask = trajectory.final_observation["row"], trajectory.final_mask
    assert q_losses.last_counted(row, trajectory) == last
    assert np.argmax(q_losses.last_counted(mask, trajectory)) == last


@pytest.mark.parametrize(("delta", "expected"), [(0, [0.125, 4.5]), (1, [0.125, 2.5])])
def test_the_huber_loss_is_linear_beyond_its_delta(delta, expected):
    assert_allclose(q_losses.huber(tf.constant([0.5, -3]), delta), expected)


def test_a_projected_distribution_keeps_its_mean_within_the_support():
    atoms = tf.constant([[-0.25, 0.5, 1.0], [-9.0, 0.0, 9.0]])
    found = projected(tf.constant([[0.4, 0.4, 0.2]] * 2), atoms, largest=1)
    assert_allclose(found, [[0.1, 0.3 + 0.2, 0.2 + 0.2], [0.4, 0.4, 0.2]], 1e-6)
