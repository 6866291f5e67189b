from types import SimpleNamespace

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose

from tfrl.algorithms.ops import losses, returns
from tfrl.algorithms.ops.schedules import optimizer_schedules
from tfrl.environment import rewards
from tfrl.experience.accumulator import minibatch_indices
from tfrl.networks.inverse import curiosity
from tfrl.networks.moments import merged, moments_of
from tfrl.runs.settings.resolve import resolve

pytestmark = pytest.mark.quick


@pytest.fixture(params=[False, True], ids=["eager", "xla"])
def run(request):
    return lambda f: (tf.function(f, jit_compile=True) if request.param else f)().numpy()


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
def test_gae_and_reward_to_go(run, terminated, advantages, to_go):
    assert_allclose(
        run(lambda: returns.lambda_returns(example(terminated), 0.5)) - [1, 2, 1], advantages
    )
    assert_allclose(run(lambda: returns.lambda_returns(example(terminated), 1.0)), to_go)


@pytest.mark.parametrize(("n", "target"), [(1, 2), (2, 1.25), (3, 2), (50, 2)])
def test_n_step_target(run, n, target):
    assert run(lambda: returns.n_step_returns(example(), n))[0] == target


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
    assert_allclose(returns.n_step_returns(steps, 4), windows[3])
    mixture = np.append(0.3 * 0.7 ** np.arange(13), 0.7**13)
    assert_allclose(returns.lambda_returns(steps, 0.7), np.tensordot(mixture, windows, 1))


def test_policy_losses(run):
    ratio, advantage = tf.constant([1.5, 0.5, 0.5]), tf.constant([2.0, -1, 2])
    assert_allclose(
        -run(lambda: losses.ppo_policy_loss(ratio, advantage, 0.2)), [2.4, -0.8, 1], 1e-6
    )
    assert_allclose(run(lambda: losses.vanilla_policy_loss(-ratio, advantage)), [3, -0.5, 1])


def test_value_losses(run):
    value, old, target = tf.constant([1.0, 1]), tf.zeros(2), tf.constant([2.0, -1])
    assert_allclose(run(lambda: losses.vanilla_value_loss(value, target)), [1, 4])
    assert_allclose(run(lambda: losses.pvo_value_loss(value, old, target, 0.5)), [2.25, 4])


def test_standardising_ignores_padding_and_survives_no_std(run):
    def standardized(values, weight):
        return run(lambda: losses.standardized(tf.constant(values), tf.constant(weight)))

    assert_allclose(standardized([-1.0, 3, 99], [1.0, 1, 0])[:2], [-1, 1], 1e-3)
    assert_allclose(standardized([0.1] * 7, [1.0] * 7), 0, atol=1e-2)
    assert standardized([3.0], [1.0]) == 3


def test_explained_variance():
    target, ones = tf.constant([1.0, 3]), tf.ones(2)
    found = [
        losses.explained_variance(v, t, ones)
        for v, t in ((target, target), (target / 2, target), (target, ones))
    ]
    assert_allclose(found, [1, 0.75, 0])


def test_moments_merge():
    old = moments_of(tf.constant([[1.0], [2], [3]]), tf.ones(3))
    new = moments_of(tf.constant([[5.0], [7], [99]]), tf.constant([1, 1, 0]))
    assert_allclose(np.hstack(merged(old, new)), [5, 3.6, 4.64])


def test_repeated_rewards_are_discounted_for_each_head():
    assert_allclose(rewards.discount_repeats(np.array([1.0, 0, 2]), np.array([0.5, 1])), [1.5, 3])


def test_return_filter_goes_along_time_for_each_environment():
    running = rewards.ReturnFilter(2, gamma=0.5)
    reward, ended, steps = np.zeros((5, 2)), np.zeros((5, 2), bool), np.ones((5, 2), int)
    reward[1, 0] = 8
    assert_allclose(running(reward, steps, ended).T, [[0, 8, 4, 2, 1], [0] * 5])
    ended[2, 0], steps[1, 0] = True, 2
    assert_allclose(running(0 * reward, steps, ended).T, [[0.5, 0.125, 0.0625, 0, 0], [0] * 5])


@pytest.mark.parametrize(("count", "most"), [(65, 64), (64, 64), (1, 64), (100, 7)])
def test_minibatches_hold_every_sample_once_an_epoch(count, most):
    order = minibatch_indices(np.zeros(count, bool), most, 3, np.random.default_rng(0))
    assert order.shape[1] <= most
    assert np.ptp((order >= 0).sum(1)) <= 1
    for epoch in np.split(order, 3):
        assert sorted(epoch[epoch >= 0]) == list(range(count))


def scheduled(step, **flags):
    base = {
        "preset": "none",
        "max_timestep": 100,
        "learning_rate": 1,
        "clip_range": 1,
        "entropy_coefficient": 1,
    }
    config = resolve(base | flags).config.agent
    values = optimizer_schedules(config.optimizer, step, config.run.max_timestep)
    for component in (config.make_algorithm(), *config.make_terms()):
        component._attached = SimpleNamespace(config=config)
        values |= component.schedules(step)
    return [values[name] for name in ("learning_rate", "clip_range", "entropy_coefficient")]


@pytest.mark.parametrize(
    ("index", "schedule", "steps", "rate"),
    [
        (0, "learning_rate_schedule", "learning_rate_decay_steps", "learning_rate_decay_rate"),
        (0, "alpha_annealing_function", "alpha_decay_steps", "alpha_decay_rate"),
        (1, "clip_schedule", "clip_decay_steps", "clip_decay_rate"),
        (2, "entropy_schedule", "entropy_decay_steps", "entropy_decay_rate"),
    ],
)
@pytest.mark.parametrize(
    ("shape", "expected"),
    [
        ("constant", [1, 1, 1]),
        ("linear", [0.625, 0.25, 0.25]),
        ("exponential", [0.5, 0.25, 0.0625]),
        ("inverse_time", [0.4, 0.25, 1 / 7]),
        ("stepwise", [1, 0.25, 0.0625]),
    ],
)
def test_schedules(index, schedule, steps, rate, shape, expected):
    found = np.array(
        [scheduled(step, **{schedule: shape, steps: 10, rate: 0.25}) for step in (5, 10, 20)]
    )
    assert_allclose(found[:, index], expected)
    assert_allclose(np.delete(found, index, 1), 1)


def test_decay_and_entropy_switches():
    assert scheduled(25, alpha_decay=True)[0] == 0.75
    assert scheduled(25, learning_rate_decay=False, learning_rate_schedule="linear")[0] == 1
    assert scheduled(25, entropy_regularization=False)[2] == 0


def test_v_trace(run):
    ratio, values = tf.constant([1.0, 1, 0.5]), np.array([1, 2, 1])
    steps = returns.off_policy(example(), ratio)
    advantage = run(lambda: returns.lambda_returns(steps, 1.0)) - values
    assert_allclose(advantage, [0.625, -0.75, 3])
    assert_allclose(values + ratio * advantage, [1.625, 1.25, 2.5])
    assert_allclose(run(lambda: returns.n_step_returns(steps, 3)) - values, advantage)


def test_curiosity(run):
    nothing, errors = tf.zeros(0), tf.constant([0.5, -1]) - [0, 1]
    assert run(lambda: curiosity(nothing, errors, tf.ones(2))) == 0.53125
    assert (
        run(lambda: curiosity(tf.constant([0.25]), 9 * errors, tf.constant([1.0, 1, 0]))) == 0.875
    )


def test_each_minibatch_has_its_share_of_each_kind():
    kinds = np.arange(60) % 4 == 0
    order = minibatch_indices(kinds, 12, 2, np.random.default_rng(0))
    assert kinds[order].sum(1).tolist() == [3] * 10
