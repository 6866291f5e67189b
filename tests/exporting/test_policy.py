"""The policy that `tfrl.load_policy` gives."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tfrl


def test_weights_go_from_one_policy_to_another(train):
    flags = {"env_type": "tests.support.envs.basic:Target", "max_timestep": 16}
    one, other = (tfrl.load_policy(train(str(seed), seed=seed, **flags)) for seed in (1, 2))
    observation, weights = np.ones(1, np.float32), one.get_weights()
    before = other.act(observation)
    assert before != one.act(observation)
    name = next(iter(weights))
    for wrong in ({"typo": 0}, {name: np.zeros(99)}, {name: np.nan * weights[name]}):
        with pytest.raises(tfrl.UserError, match="weight"):
            other.set_weights(weights | wrong)
    assert other.act(observation) == before
    other.set_weights(weights)
    weights[name][...] = 7  # They are copies.
    assert_allclose(other.act(observation), one.act(observation))
