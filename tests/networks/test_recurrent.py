"""The recurrent core, against Keras's cells."""

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose

from tfrl.networks.layers.encoders import LayerMaker
from tfrl.networks.layers.recurrent import RecurrentCore


@pytest.mark.parametrize("kind", ["lstm", "gru"])
@pytest.mark.parametrize("compiled", [False, True])
def test_the_unrolled_core_and_its_gradients_match_keras_cells(kind, compiled):
    generator = np.random.default_rng(0)
    core = RecurrentCore(kind, 3, 4, LayerMaker(generator, "float64"))
    core.cell.bias.assign(generator.normal(size=core.cell.bias.shape))
    features, first, weight = (
        tf.constant(generator.normal(size=s))
        for s in ((6, 2, 3), (2, core.state_size), (6, 2, core.state_size))
    )
    restarts = generator.random((6, 2)) < 0.3

    def by_keras():
        states = [first]
        for time in range(6):
            parts = tf.split(states[-1] * ~restarts[time, :, None], core.state_size // 4, axis=1)
            states.append(tf.concat(tf.nest.flatten(core.cell(features[time], parts)[1]), 1))
        return tf.stack(states[1:])

    def with_gradients(unroll):
        with tf.GradientTape() as tape:
            tape.watch(features)
            states = unroll()
            loss = tf.reduce_sum(states * weight)
        return [states, *tape.gradient(loss, [features, *(w.value for w in core.cell.weights)])]

    def ours():
        return with_gradients(lambda: core.unroll(features, first, tf.constant(restarts))[1])

    found = tf.function(ours, jit_compile=True, autograph=False)() if compiled else ours()
    for one, other in zip(found, with_gradients(by_keras), strict=True):
        assert_allclose(one, other, atol=1e-9)
