"""The losses of IQL and TD3+BC, against the formulas."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.support.q_values import QRig, make_constant

FINE_TUNING = {"env_type": "Pendulum-v1", "max_episode_steps": 4, "gamma": 0.5, "n_step": 1}
FINE_TUNING["initialize_from"] = "some/run"


@pytest.mark.parametrize(
    ("expectile", "value", "side"), [(0.8, 1, 0.8), (0.8, 7, 0.2), (0.6, 1, 0.6)]
)
def test_v_is_an_expectile_of_the_lower_target_and_q_bootstraps_from_it(expectile, value, side):
    rig = QRig(**FINE_TUNING, algorithm="iql", expectile=expectile, normalize_rewards=False)
    for body, level in zip((*rig.model.targets, rig.model.state_value), (9, 4, value), strict=True):
        make_constant(body, level)
    batch = rig.transitions()
    losses, estimates = rig.algorithm.critic_losses(batch)
    assert_allclose(losses["expectile_loss"], side * (4 - value) ** 2, 1e-6)
    assert_allclose(estimates.target, batch.stored.reward + 0.5 * value, 1e-6)


@pytest.mark.parametrize("exponent", [0, 3])
def test_the_actor_clones_by_the_exponent_of_the_standardised_advantage(exponent):
    rig = QRig(**FINE_TUNING, algorithm="iql", advantage_exponent=exponent)
    batch, advantage = rig.transitions(), np.float32([[*range(15), 40]])
    weight = np.minimum(np.exp(exponent * (advantage - advantage.mean()) / advantage.std()), 100)
    expected = weight / weight.mean() * batch.policy.imitation_loss(batch.actions)
    for scale in (1e-3, 1e3):
        assert_allclose(rig.algorithm.actor_loss(batch, scale * advantage), expected, 1e-4)


@pytest.mark.parametrize("coefficient", [0, 4])
def test_td3_bc_weighs_q_by_its_size_against_the_distance(coefficient):
    rig = QRig(**FINE_TUNING, algorithm="td3_bc", q_coefficient=coefficient)
    make_constant(rig.model.groups[0].critics[0], -30)
    make_constant(rig.model.groups[0].actor, 0.5)
    batch = rig.transitions()
    distance = np.mean((np.tanh(0.5) - batch.taken.numbers) ** 2)
    assert_allclose(rig.algorithm.actor_loss(batch)["loss"], coefficient + distance, 1e-5)
