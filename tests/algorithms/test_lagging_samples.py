"""Rollouts from asynchronous actors lag behind the learner, which corrects for that."""

import numpy as np
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal
from optree import tree_map

from tests.support.rig import Rig
from tfrl.algorithms.learning.samples import lagging_samples


def test_v_trace_corrects_the_lag_that_remains():
    flags = {
        "env_type": "tests.support.envs.basic:Base",
        "gamma": 0.5,
        "gae_lambda": 1,
        "normalize_rewards": False,
    }
    rig = Rig(**flags, batch_size=3, environment_count=1)
    batch = tree_map(
        tf.constant, rig.collect().batch._replace(reward=np.float32([[[1]], [[0]], [[2]]]))
    )
    scores = rig.global_agent.score_graph(batch.trajectory)._replace(
        log_prob=batch.log_prob + np.log([[2], [1], [0.5]], dtype=np.float32),
        value=tf.constant([[[1.0]], [[2.0]], [[1.0]]]),
        final_value=tf.fill((3, 1, 1), 4.0),
    )
    samples = lagging_samples(batch, scores, rig.network, rig.config)
    assert_allclose(samples.target[0, :, 0], [1.625, 1.25, 2.5], 1e-6)
    assert_allclose((samples.returns - samples.value)[0, :, 0], [0.625, -0.75, 3], 1e-6)
    assert samples.importance is None


def test_the_learner_of_asynchronous_actors_is_the_one_that_corrects():
    def learned(shift, **flags):
        rig = Rig(env_type="tests.support.envs.basic:Corridor", optimizer="sgd", **flags)
        batch = rig.collect().batch
        rig.global_agent.update(batch._replace(value=batch.value + shift))
        return rig.weights("critic")

    lagging = {"asynchronous": True, "ray_address": "local", "worker_count": 1}
    assert_array_equal(learned(0, **lagging), learned(5, **lagging))
    assert not np.allclose(learned(0), learned(5), atol=1e-7)
