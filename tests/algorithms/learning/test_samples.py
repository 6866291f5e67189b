"""What a fresh batch's samples hold: targets, weights, masks and memory."""

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal

from tests.support.agents import RAW, tensors
from tests.support.rig import Rig
from tfrl.algorithms.learning.samples import samples_of, take


def test_a_time_limit_is_bootstrapped_so_the_value_nears_ten():
    rig = Rig(
        env_type="tests.support.envs.basic:Base",
        gamma=0.9,
        learning_rate=0.2,
        compilation="graph",
        **RAW,
    )
    rig.learn(120)
    assert_allclose(rig.collect().batch.value, 10, atol=0.1)


@pytest.mark.quick
def test_truncation_bootstraps_from_the_true_final_observation():
    rig = Rig(env_type="tests.support.envs.basic:Counter", gamma=0.5, **RAW)
    batch = rig.collect().batch
    value_of_three = rig.global_agent.actor(critic=True)(
        {"observation": np.float32([[3]])}, np.ones((1, 0), bool), np.zeros((1, 0), np.float32)
    )[1]
    samples = samples_of(tensors(batch), rig.network, rig.config)
    assert_allclose(samples.target.numpy().reshape(8, 2)[2], 3 + 0.5 * value_of_three[0, 0], 1e-5)


def test_a_repeated_action_is_discounted_by_its_steps():
    rig = Rig(env_type="tests.support.envs.basic:Counter", action_repeat=3, gamma=0.5, **RAW)
    batch = rig.collect().batch
    samples = samples_of(tensors(batch), rig.network, rig.config)
    assert_allclose(samples.target.numpy().ravel(), 2.75 + 0.125 * batch.final_value.ravel(), 1e-5)


def test_padding_and_reset_only_rows_have_no_weight():
    rig = Rig(env_type="CartPole-v1", env_backend="gymnasium", batch_size=100)
    batch = rig.collect().batch
    samples = samples_of(tensors(batch), rig.network, rig.config)
    assert 0 < samples.weight.numpy().sum() == batch.trajectory.steps.sum() < 200
    assert_array_equal(take(samples, tf.constant([0, -1])).weight, [[1, 0]])
    rig.global_agent.update(batch)
    assert (
        rig.network.return_moments.count.numpy()
        == rig.global_agent.global_step
        == batch.trajectory.steps.sum()
    )


def test_constant_advantages_in_padded_minibatches_move_no_policy():
    flags = {"env_type": "tests.support.envs.basic:Base", "environment_count": 1, "gamma": 0}
    rig = Rig(**flags, batch_size=65, minibatch_size=64)
    before, metrics = rig.weights("actor"), rig.learn()
    assert (metrics["policy_loss"], metrics["skipped_steps"]) == (0, 0)
    assert metrics["value_loss"] == pytest.approx(1, abs=0.01)
    assert_array_equal(rig.weights("actor"), before)


@pytest.mark.parametrize(
    "env_type", ["tests.support.envs.basic:Counter", "tests.support.layers:CounterWorld"]
)
def test_memory_carries_over_batches_and_resets_with_each_episode(env_type):
    rig = Rig(env_type=env_type, network_has_internal_state=True, recurrent_size=4)
    values = np.concatenate([rig.collect().batch.value for _ in range(3)]).reshape(8, 3, 2)
    assert rig.network.state_size == 2 * 2 * 4  # Two towers, each with an LSTM's two vectors.
    assert_allclose(values, np.broadcast_to(values[0], values.shape), atol=1e-6)


def test_inactive_actions_are_left_out_of_the_loss():
    rig = Rig(env_type="tests.support.envs.basic:HalfActive")
    rig.learn(2)
    logit_0, logit_1, mean_0, mean_1 = rig.network.model.policy_head.bias.numpy()
    assert (logit_0, logit_1, mean_1) == (0, 0, 0) and mean_0 != 0
    assert (rig.network.model.log_std.weights[0].numpy() != 0).tolist() == [True, False]


def test_a_masked_option_has_no_probability_entropy_or_gradient():
    rig = Rig(env_type="tests.support.envs.basic:Masked")
    assert rig.learn()["entropy"] == pytest.approx(np.log(2), 1e-3)
    assert (rig.network.model.policy_head.bias.numpy() != 0).tolist() == [True, False, True]
