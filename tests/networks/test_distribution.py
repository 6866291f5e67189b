"""The distribution over actions, and the inverse model's curiosity about them."""

import math

import numpy as np
import pytest
import tensorflow as tf
import tensorflow_probability as tfp
from gymnasium import spaces
from numpy.testing import assert_allclose, assert_array_equal

from tfrl.networks.distribution import ActionDistribution, squashed_sample
from tfrl.networks.inverse import curiosity
from tfrl.spaces.actions import MASKED_LOGIT, Action, ActionSpec, PolicyForm

pytestmark = pytest.mark.quick


def tanh_normal(means, stds):
    return tfp.bijectors.Tanh()(tfp.distributions.Normal(means, stds))


@pytest.mark.parametrize("active", [(True, True), (True, False), (False, True)])
def test_a_distribution_sums_over_its_active_parts(active):
    actions = ActionSpec(spaces.Tuple((spaces.Discrete(2), spaces.Box(-1, 1, (1,)))))
    policy = tf.constant([[math.log(0.25), math.log(0.75), 0.5, math.log(2)]])
    distribution = ActionDistribution(actions, policy, tf.constant([active]))
    standard = ActionDistribution(actions, tf.zeros((1, 4)))
    action = Action(tf.constant([[1]]), tf.constant([[2.5]]))
    surprise = -0.25 * math.log(0.25) - 0.75 * math.log(0.75)
    log_width = math.log(2 * math.sqrt(2 * math.pi))
    for found, by_part in [
        (distribution.log_prob(action), [math.log(0.75), -0.5 - log_width]),
        (distribution.entropy(), [surprise, 0.5 + log_width]),
        (distribution.kl_divergence(standard), [math.log(2) - surprise, 1.625 - math.log(2)]),
        (distribution.distance(action), [0.0625, 2]),
    ]:
        assert_allclose(found, [np.dot(by_part, active)], 1e-5)


def test_the_squashed_log_probability_is_tensorflow_probabilitys():
    means, log_stds, noise = np.random.default_rng(0).normal(0, 0.5, (3, 200, 2))
    action, log_prob = squashed_sample(*map(tf.constant, (means, log_stds, noise)))
    expected = tanh_normal(means, np.exp(log_stds)).log_prob(action.numpy()).numpy().sum(1)
    assert_allclose(log_prob, expected, atol=1e-6)

    actions = ActionSpec(spaces.Box(-1, 1, (2,))).with_form(PolicyForm(is_squashed=True))
    policy = np.hstack([means, log_stds])
    distribution = ActionDistribution(actions, tf.constant(policy))
    assert_allclose(distribution.log_prob(Action((), action)), expected, atol=1e-6)
    assert_allclose(distribution.sample(tf.constant(noise)).numbers, action)
    assert_allclose(actions.sample(policy, noise).numbers, action)
    assert_allclose(actions.sample(policy, 0 * noise).numbers, np.tanh(means))


def test_the_log_probability_is_exact_where_the_tanh_rounds_to_1():
    action, log_prob = squashed_sample(tf.constant([[30.0]]), tf.zeros((1, 1)), tf.zeros((1, 1)))
    assert action == 1
    assert_allclose(log_prob, [60 - np.log(4) - np.log(2 * np.pi) / 2], 1e-6)


def test_exploring_is_uniform_over_the_legal_options_whatever_their_values():
    actions = ActionSpec(spaces.MultiDiscrete([4, 2])).with_form(PolicyForm(epsilon=0.3))
    policy = np.tile(np.float32([-1e6, MASKED_LOGIT, 1e6, 0, 1, 0]), (20_000, 1))
    noise = actions.draw_noise(np.random.default_rng(0), (len(policy),), np.float32)
    choices = actions.sample(policy, noise).choices
    assert_allclose(np.bincount(choices[:, 0]) / len(policy), [0.1, 0, 0.8, 0.1], atol=0.01)
    assert choices[:, 1].mean() == pytest.approx(0.15, abs=0.01) and 1 not in choices[:, 0]
    in_graph = ActionDistribution(actions, tf.constant(policy)).sample(tf.constant(noise))
    assert_array_equal(in_graph.choices, choices)


def test_curiosity():
    nothing, errors = tf.zeros(0), tf.constant([0.5, -1]) - [0, 1]
    assert curiosity(nothing, errors, tf.ones(2)).numpy() == 0.53125
    assert curiosity(tf.constant([0.25]), 9 * errors, tf.constant([1.0, 1, 0])).numpy() == 0.875
