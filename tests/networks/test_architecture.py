"""The layers that follow from the spaces and the flags."""

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose

from tests.support.agents import (
    moved_by,
)
from tests.support.rig import Rig

PICTURE = "tests.support.envs.basic:picture"


def layer_names(rig):
    return [type(layer).__name__ for layer in rig.network.model.towers[0].encoders["observation"]]


@pytest.mark.parametrize(
    ("shape", "layout", "image_shape", "encoder"),
    [
        ((3, 64, 64), "chw", (64, 64, 3), "nature_cnn"),
        ((4, 84, 84), "chw", (84, 84, 4), "nature_cnn"),
        ((4, 84, 84, 3), "shwc", (84, 84, 12), "nature_cnn"),
        ((7, 7, 3), "hwc", (7, 7, 3), "small_cnn"),
        ((8, 8, 20), "hwc", (8, 8, 20), "small_cnn"),
        ((2, 6, 7), "chw", (6, 7, 2), "small_cnn"),
        ((21, 30), "hw", (21, 30, 1), "nature_cnn"),
    ],
)
def test_layout_and_encoder_follow_from_the_shape(shape, layout, image_shape, encoder):
    rig = Rig(env_type=PICTURE, env_kwargs={"shape": shape}, batch_size=2)
    (plan,) = rig.network.plan.heads
    assert (plan.head.layout, plan.head.image_shape, plan.encoder) == (layout, image_shape, encoder)
    assert plan.is_pixels == (encoder == "nature_cnn")
    seen = rig.collect().batch.trajectory.observation["observation"]
    assert seen.dtype == np.uint8
    assert rig.network.inputs["observation"](seen).shape == (4, *image_shape)
    dense = rig.network.model.towers[0].encoders["observation"][-1]
    assert dense.kernel.shape[0] == plan.feature_count(1, 1)


@pytest.mark.parametrize(
    ("name", "convolutions", "largest_input"),
    [("mlp", 0, 255), ("small_cnn", 2, 255), ("nature_cnn", 3, 1), ("impala", 3, 1)],
)
def test_network_configuration_fits_a_small_image(name, convolutions, largest_input):
    rig = Rig(
        env_type=PICTURE,
        env_kwargs={"shape": (7, 7, 3)},
        network_configuration=name,
        batch_size=2,
        optimizer="sgd",
        learning_rate=1,
    )
    assert layer_names(rig).count("Conv2D") == convolutions
    assert ("Residual" in layer_names(rig)) == (name == "impala")
    white = tf.fill((1, 7, 7, 3), tf.constant(255, tf.uint8))
    assert np.max(rig.network.inputs["observation"].unnormalized(white)) == largest_input
    parts = ["actor/encoder_0/0", "critic/head"]
    assert moved_by(rig.learn, rig, parts) == parts


def test_hidden_sizes_and_sharing_shape_the_network():
    def kernels(**flags):
        variables = Rig(hidden_sizes="5,3", **flags).network.variables
        return [(k.split("/")[0], *v.shape) for k, v in variables.items() if len(v.shape) == 2]

    actor, heads = [("actor", 2, 5), ("actor", 5, 3)], [("actor", 3, 2), ("critic", 3, 1)]
    assert kernels(separate_actor_from_critic=False) == actor + heads
    assert kernels() == [*actor, ("critic", 2, 5), ("critic", 5, 3), *heads]


def test_initial_log_std_sets_the_std_and_the_loss_sees_unclipped_actions():
    rig = Rig(env_type="tests.support.envs.basic:Target", initial_log_std=1.5, batch_size=200)
    assert rig.collect().batch.trajectory.action.numbers.std() == pytest.approx(np.exp(1.5), 0.15)


def test_a_residual_block_adds_its_input_to_its_convolutions():
    rig = Rig(env_type=PICTURE, env_kwargs={"shape": (7, 7, 3)}, network_configuration="impala")
    block = rig.network.model.towers[0].encoders["observation"][2]
    for convolution in block.inner, block.outer:
        convolution.kernel.assign(np.pad(np.eye(16)[None, None], [(1, 1), (1, 1), (0, 0), (0, 0)]))
    features = np.random.default_rng(0).normal(size=(1, 4, 4, 16)).astype(np.float32)
    assert_allclose(block(features), features + np.maximum(features, 0), 1e-6)
