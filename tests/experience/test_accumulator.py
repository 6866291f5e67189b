"""Big batches, and their minibatches."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from optree import tree_map

from tests.support.agents import (
    RAW,
    tensors,
)
from tests.support.rig import Rig
from tfrl.algorithms.learning.samples import returns_of
from tfrl.experience.accumulator import BigBatchAccumulator, EpisodePacker, minibatch_indices

pytestmark = pytest.mark.quick

COUNTER = {"env_type": "tests.support.envs.basic:Counter", "environment_count": 1, "replay_mean": 1}


def composites(rig, rollouts):
    return [each for _ in range(rollouts) for each in rig.collect().composites]


def seen(observation):
    return observation["observation"].ravel().tolist()


def test_accumulator_drops_nothing_and_passes_a_full_batch_on():
    rig = Rig()
    one, two = rig.collect().batch, rig.collect().batch
    assert BigBatchAccumulator(2).add(one) is one
    accumulator = BigBatchAccumulator(4)
    assert accumulator.add(one) is None and accumulator.waiting_steps == 16
    assert_array_equal(accumulator.add(two).log_prob, np.hstack([one.log_prob, two.log_prob]))
    assert accumulator.waiting_steps == 0


def test_every_step_of_an_episode_gets_its_return():
    flags = {"env_kwargs": {"limit": 5}, "use_GAE": False, "episode_return": True, "batch_size": 3}
    rig, packer = Rig(**COUNTER | RAW | flags | {"replay_mean": 0}), EpisodePacker(3, 2)
    packer.add(composites(rig, 5))
    first, second, third = (packer.take(1.0) for _ in range(3))
    assert third is None
    assert seen(tree_map(np.transpose, second.trajectory.observation)) == [1, 2, 3, 4, 0, 1]
    assert packer.waiting_steps == 3
    targets = returns_of(tensors(first), rig.network, rig.config)
    assert_array_equal(targets, np.full((3, 2, 1), 15))


@pytest.mark.parametrize(("count", "most"), [(65, 64), (64, 64), (1, 64), (100, 7)])
def test_minibatches_hold_every_sample_once_an_epoch(count, most):
    order = minibatch_indices(np.zeros(count, bool), most, 3, np.random.default_rng(0))
    assert order.shape[1] <= most
    assert np.ptp((order >= 0).sum(1)) <= 1
    for epoch in np.split(order, 3):
        assert sorted(epoch[epoch >= 0]) == list(range(count))


def test_each_minibatch_has_its_share_of_each_kind():
    kinds = np.arange(60) % 4 == 0
    order = minibatch_indices(kinds, 12, 2, np.random.default_rng(0))
    assert kinds[order].sum(1).tolist() == [3] * 10
