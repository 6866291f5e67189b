"""Small checks and readers that the tests of algorithms, features and networks share."""

import numpy as np
import tensorflow as tf
from numpy.testing import assert_allclose
from optree import tree_map

from tests.support.rig import rows
from tfrl.algorithms.acting.agent import CompiledPolicy
from tfrl.networks.numpy_policy import NumpyPolicy

RAW = {"normalize_rewards": False, "normalize_observations": False}


def tensors(nested):
    return tree_map(tf.constant, nested)


def last_report(folder):
    return rows(folder / "metrics.jsonl")[-1]


def moved_by(learn, rig, prefixes):
    """Those of the prefixes whose variables change when `learn` is called."""
    before = {each: rig.weights(each) for each in prefixes}
    learn()
    return [each for each in prefixes if (rig.weights(each) != before[each]).any()]


def replayed_update(replay):
    """The metrics of the first update that is due."""
    replay.plan(0)
    return replay.update(0)


def assert_numpy_acts_as_the_graph(rig):
    """On one environment's rollout, from random recurrent states."""
    trajectory = rig.collect().batch.trajectory
    seen, mask = tree_map(lambda values: values[:, 0], (trajectory.observation, trajectory.mask))
    state = np.random.default_rng(0).normal(size=(len(mask), rig.network.state_size))
    given = seen, mask, state.astype(rig.network.dtype)
    in_numpy = NumpyPolicy(rig.network, critic=True)(*given)
    in_graph = CompiledPolicy(rig.global_agent, critic=True)(*given)
    for ours, theirs in zip(in_numpy, in_graph, strict=True):
        assert ours.dtype == theirs.dtype
        assert_allclose(ours, theirs, rtol=1e-4, atol=1e-5)


def assert_knows_the_bandit(rig):
    """`Bandit` pays 1 for the arm that its cue names."""
    cues, nothing = np.float32([[-1], [1]]), np.zeros((2, 0), np.float32)
    logits, value, _ = NumpyPolicy(rig.network, True)({"observation": cues}, nothing, nothing)
    assert_allclose(tf.nn.softmax(logits), np.eye(2), atol=0.05)
    assert_allclose(value, 1, atol=0.1)
