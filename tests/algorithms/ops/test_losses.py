"""The on-policy losses and their statistics."""

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal

from tfrl.algorithms.learning.minimizer import summarize_steps
from tfrl.algorithms.ops import losses
from tfrl.algorithms.ops.loops import repeat

pytestmark = pytest.mark.quick


def test_policy_losses():
    ratio, advantage = tf.constant([1.5, 0.5, 0.5]), tf.constant([2.0, -1, 2])
    assert_allclose(-losses.ppo_policy_loss(ratio, advantage, 0.2).numpy(), [2.4, -0.8, 1], 1e-6)
    assert_allclose(losses.vanilla_policy_loss(-ratio, advantage).numpy(), [3, -0.5, 1])


def test_value_losses():
    value, old, target = tf.constant([1.0, 1]), tf.zeros(2), tf.constant([2.0, -1])
    assert_allclose(losses.vanilla_value_loss(value, target).numpy(), [1, 4])
    assert_allclose(losses.pvo_value_loss(value, old, target, 0.5).numpy(), [2.25, 4])


def test_standardising_ignores_padding_and_survives_no_std():
    def standardized(values, weight):
        return losses.standardized(tf.constant(values), tf.constant(weight)).numpy()

    assert_allclose(standardized([-1.0, 3, 99], [1.0, 1, 0])[:2], [-1, 1], 1e-3)
    assert_allclose(standardized([0.1] * 7, [1.0] * 7), 0, atol=1e-2)
    assert standardized([3.0], [1.0]) == 3
    given_std = losses.standardized(tf.constant([-1.0, 3]), tf.ones(2), std=tf.constant(4.0))
    assert_allclose(given_std, [-0.5, 0.5], 1e-3)


def test_explained_variance():
    target, ones = tf.constant([1.0, 3]), tf.ones(2)
    found = [
        losses.explained_variance(v, t, ones)
        for v, t in ((target, target), (target / 2, target), (target, ones))
    ]
    assert_allclose(found, [1, 0.75, 0])


def test_explained_variance_is_clipped_at_minus_1():
    target = tf.constant([1.0, 3])
    assert losses.explained_variance(-9 * target, target, tf.ones(2)) == -1


def test_a_weighted_mean_leaves_padding_out():
    values = tf.constant([1.0, 3, 99])
    assert losses.weighted_mean(values, tf.constant([1.0, 1, 0])) == 2
    assert losses.weighted_mean(values, tf.zeros(3)) == 0


def test_a_loop_that_stops_early_is_summarised_by_the_steps_that_it_took():
    def step(index):
        return {"loss": 2 * tf.cast(index, tf.float32), "skipped_steps": tf.ones(())}

    rows = repeat(5, step, "float32", stops=lambda metrics: metrics["loss"] > 3)
    assert_array_equal(rows["loss"], [0, 2, 4, np.nan, np.nan])
    assert summarize_steps(rows) == {"loss": 2, "skipped_steps": 3}
