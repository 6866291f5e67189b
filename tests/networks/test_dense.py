"""The dense layer's products under XLA, and --product_type."""

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal

from tests.support.rig import TINY, Rig, spec_of
from tfrl.algorithms.acting import compiler
from tfrl.networks.layers.dense import cpu_products, unrounded
from tfrl.networks.layers.encoders import LayerMaker, built
from tfrl.runs.migrations import migrated
from tfrl.runs.settings.resolve import resolve


def results(product_type, rows, inputs, units):
    """A layer's output, both gradients, and a gradient of a gradient."""
    generator = np.random.default_rng(0)
    (layer,) = built([LayerMaker(generator, "float32").dense(units, "tanh")], (inputs,))

    @tf.function(jit_compile=bool(product_type), autograph=False)
    def compute(features):
        with cpu_products(product_type), tf.GradientTape() as outer:
            with tf.GradientTape() as inner:
                inner.watch(features)
                output = layer(features)
            slopes = inner.gradient(output, [features, layer.kernel.value])
            penalty = tf.reduce_sum(tf.square(slopes[0]))
        return output, *slopes, outer.gradient(penalty, layer.kernel.value)

    return compute(generator.normal(size=(rows, inputs)).astype(np.float32))


def largest_errors(product_type, *shape):
    pairs = zip(results(product_type, *shape), results(None, *shape), strict=True)
    return np.array([np.abs(ours - exact).max() / np.abs(exact).max() for ours, exact in pairs])


@pytest.mark.parametrize("shape", [(16, 256, 256), (64, 3, 256), (64, 256, 2)])
def test_small_products_and_their_gradients_are_never_rounded(shape):
    assert largest_errors("bfloat16", *shape).max() < 1e-5


def test_large_products_and_their_gradients_are_rounded_only_on_request():
    assert largest_errors("float32", 64, 256, 300).max() < 1e-5
    rounded = largest_errors("bfloat16", 64, 300, 256)
    assert rounded.min() > 1e-4 and rounded.max() < 0.03


@pytest.mark.quick
def test_unrounded_layers_keep_their_precision_and_ask_nothing_of_plain_graphs():
    (layer,) = built([LayerMaker(np.random.default_rng(0), "float32").dense(256, None)], (256,))
    features = tf.fill((64, 256), 1.001)
    with cpu_products("bfloat16"), unrounded():
        assert_allclose(layer(features), features @ layer.kernel, atol=1e-5)


def test_the_learner_rounds_but_acting_and_the_weights_do_not():
    flags = {"hidden_sizes": "256,256", "batch_size": 32, "compilation": "xla"}
    exact, rounded = (Rig(**flags, product_type=each) for each in ("float32", "bfloat16"))
    first, second = exact.collect().batch, rounded.collect().batch
    assert_array_equal(first.trajectory.action.choices, second.trajectory.action.choices)
    assert 1e-5 < np.abs(first.value - second.value).max() < 0.02
    assert rounded.weights().dtype == np.float32


@pytest.mark.quick
@pytest.mark.parametrize(
    ("flags", "has_it", "chosen"),
    [
        ({}, True, "bfloat16"),
        ({}, False, "float32"),
        ({"product_type": "bfloat16"}, False, "bfloat16"),
        ({"product_type": migrated({})["product_type"]}, True, "float32"),
        ({"parameters_type": "float64"}, True, "float64"),
        ({"compilation": "graph"}, True, None),
    ],
)
def test_auto_goes_by_the_processor(flags, has_it, chosen, monkeypatch):
    monkeypatch.setattr(compiler, "has_bfloat16", lambda: has_it)
    config = resolve(TINY | {"compilation": "auto"} | flags).config.agent
    assert compiler.make_compiler(config, spec_of(TINY["env_type"])).product_type == chosen
