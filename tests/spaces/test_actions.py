"""Action spaces as flat vectors: sampling, decoding and encoding."""

import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from numpy.testing import assert_allclose, assert_array_equal

from tests.support.envs import basic as envs
from tests.support.random_spaces import random_space
from tests.support.rig import Rig
from tfrl.networks.distribution import ActionDistribution
from tfrl.spaces.actions import Action, ActionSpec, PolicyForm
from tfrl.spaces.nesting import leaves, pick


def wild_policy(actions, generator, count):
    policy = generator.normal(0, 2, (count, actions.logit_count + 2 * actions.number_count))
    return policy.astype(np.float32), actions.draw_noise(generator, (count,), np.float32)


def test_every_action_of_random_nested_spaces_lies_inside_its_space():
    for seed in range(150):
        generator = np.random.default_rng(seed)
        space = random_space(generator)
        actions = ActionSpec(space)
        policy, noise = wild_policy(actions, generator, 8)
        action = actions.sample(policy, noise)
        in_graph = ActionDistribution(actions, tf.constant(policy)).sample(tf.constant(noise))
        assert_array_equal(in_graph.choices, action.choices)
        assert_allclose(in_graph.numbers, action.numbers, rtol=1e-4, atol=1e-5)
        for decoded in actions.decode(action):
            assert space.contains(decoded), (space, decoded)
            for path, leaf in leaves(space):
                assert (pick(decoded, path).shape, pick(decoded, path).dtype) == (
                    leaf.shape,
                    leaf.dtype,
                )


@pytest.mark.parametrize("seed", range(4))
def test_agents_train_on_random_nested_spaces(seed, monkeypatch):
    generator = np.random.default_rng(seed)
    pair = [spaces.Tuple([random_space(generator, 1) for _ in range(3)]) for _ in range(2)]
    monkeypatch.setattr(envs, "drawn", lambda: envs.Spaced(*pair), raising=False)
    with Rig(env_type="tests.support.envs.basic:drawn", batch_size=4, minibatch_count=1) as rig:
        before, metrics = rig.weights(), rig.learn()
        assert (rig.weights() != before).any()
    # The update sees each action under the policy that chose it.
    assert metrics["kl"] == pytest.approx(0, abs=1e-5) and metrics["skipped_steps"] == 0


def decoded(space, numbers):
    numbers = np.array(numbers, np.float32)
    return np.array(
        ActionSpec(space).decode(Action(np.empty((len(numbers), 0), np.int32), numbers))
    )


def test_continuous_actions_are_rescaled_and_clipped():
    space = spaces.Box(np.float32([10, 5, -np.inf]), np.float32([20, np.inf, np.inf]))
    assert_allclose(
        decoded(space, [[-1, -1, -7], [0.5, 2, 0], [9, 9, 9]]),
        [[10, 5, -7], [17.5, 7, 0], [20, 14, 9]],
    )


def test_each_value_of_an_integer_range_has_the_same_room():
    values = decoded(spaces.Box(0, 3, (1,), np.int64), np.linspace(-0.999, 0.999, 400)[:, None])
    assert np.bincount(values.ravel()).tolist() == [100] * 4


def test_sampling_follows_the_log_probabilities_of_unequal_choices():
    actions, generator = ActionSpec(spaces.MultiDiscrete([2, 3])), np.random.default_rng(0)
    policy = np.tile(np.log(np.float32([0.2, 0.8, 0.5, 0.3, 0.2])), (20_000, 1))
    action = actions.sample(policy, actions.draw_noise(generator, (20_000,), np.float32))
    assert_allclose(np.bincount(action.choices[:, 1]) / 20_000, [0.5, 0.3, 0.2], atol=0.01)
    log_prob = ActionDistribution(actions, policy[:1], [[True, True]]).log_prob(
        Action([[0, 1]], None)
    )
    assert_allclose(np.exp(log_prob), 0.2 * 0.3, 1e-5)


@pytest.mark.quick
def test_encoding_undoes_decoding():
    actions = ActionSpec(spaces.Tuple([spaces.Discrete(3, start=-1), spaces.Box(10, 20, (2,))]))
    action = actions.encode([np.array([-1, 1]), np.array([[10, 15], [17.5, 20]])])
    assert action.choices.tolist() == [[0], [2]] and action.numbers.tolist() == [[-1, 0], [0.5, 1]]
    assert actions.decode_heads(action)[1].tolist() == [[10, 15], [17.5, 20]]


@pytest.mark.quick
@pytest.mark.parametrize(
    ("is_squashed", "noise", "expected"),
    [(False, [0], 1), (False, [0.5], 2), (True, [0.5], np.tanh(2)), (True, [0.5, 1], 0.5)],
    ids=["greedy", "sampled", "squashed", "the noise itself"],
)
def test_a_number_is_its_mean_plus_scaled_noise(is_squashed, noise, expected):
    actions = ActionSpec(spaces.Box(-1, 1, (1,))).with_form(PolicyForm(is_squashed))
    assert_allclose(actions.sample(np.array([[1, np.log(2)]]), np.array([noise])).numbers, expected)


@pytest.mark.quick
def test_epsilon_greedy_explores_evenly_among_the_legal_options():
    actions = ActionSpec(spaces.Discrete(3)).with_form(PolicyForm(epsilon=0.4))
    q_values = actions.masked(
        np.tile([9.0, 0, 99], (9999, 1)), np.tile([True, True, False], (9999, 1))
    )
    action = actions.sample(q_values, actions.draw_noise(np.random.default_rng(0), (9999,), float))
    assert_allclose(np.bincount(action.choices[:, 0]) / 9999, [0.8, 0.2], atol=0.015)
