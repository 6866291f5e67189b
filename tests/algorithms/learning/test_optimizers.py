"""Gradient steps: the optimisers, the clips, and the steps that are left out."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal

from tests.support.agents import (
    moved_by,
)
from tests.support.rig import Rig
from tfrl.algorithms.learning.optimizers import ACTOR_TRAINS, Optimizers, StepPlan
from tfrl.algorithms.ops.schedules import Scheduled
from tfrl.config.learning import OptimizerConfig
from tfrl.system.errors import UserError

GRADIENT = np.array([3.0, -4.0])


def stepped(gradients=(GRADIENT,), schedules=None, **settings):
    """The weights that start at 1, after a step on each gradient. And the last step's metrics."""
    weights = keras.Variable(np.ones(2), dtype="float64")
    config = OptimizerConfig(**{"optimizer": "sgd"} | settings)
    optimizers = Optimizers(config, {"actor/head/0": weights}, {}, has_several_policies=False)
    values = {"learning_rate": 0.5, "encoders_train": 1.0} | (schedules or {})
    scheduled = Scheduled(list(values), tf.constant(list(values.values()), tf.float64))
    for each in gradients:
        metrics = optimizers.step([tf.constant(each)], StepPlan([["actor"]], []), scheduled)
    return weights.numpy(), {name: float(value) for name, value in metrics.items()}


def sgd_step(**flags):
    rig = Rig(optimizer="sgd", learning_rate=1, **flags)
    before = rig.weights()
    rig.learn()
    return rig.weights() - before


@pytest.mark.quick
@pytest.mark.parametrize(
    ("settings", "change"),
    [
        ({}, [-1.5, 2]),
        ({"max_gradient_norm": 1}, [-0.3, 0.4]),
        ({"max_gradient_norm": 9}, [-1.5, 2]),
        ({"max_gradient_value": 3.5}, [-1.5, 1.75]),
        ({"max_gradient_norm": 1, "max_gradient_value": 0.7}, [-0.3, 0.35]),
        ({"weight_decay": 0.5}, [-1.75, 1.75]),
        ({"schedules": {ACTOR_TRAINS: 0.0}}, [0, 0]),
    ],
    ids=str,
)
def test_a_step_is_clipped_and_logs_the_norm_before_the_clip(settings, change):
    weights, metrics = stepped(**settings)
    assert_allclose(weights - 1, change, 1e-6)
    assert metrics == {"gradient_norm": 5, "skipped_steps": 0}


@pytest.mark.quick
@pytest.mark.parametrize(
    ("name", "in_keras", "arguments"),
    [
        ("adam", "Adam", {"epsilon": 1e-5}),
        ("adamw", "AdamW", {"epsilon": 1e-5, "weight_decay": 0}),
        ("adamax", "Adamax", {}),
        ("nadam", "Nadam", {}),
        ("rmsprop", "RMSprop", {"rho": 0.99, "epsilon": 1e-10}),
        ("adagrad", "Adagrad", {}),
        ("adadelta", "Adadelta", {}),
        ("lion", "Lion", {}),
        ("keras.optimizers:Lamb", "Lamb", {}),
    ],
)
def test_each_optimizer_takes_the_steps_of_its_keras_class(name, in_keras, arguments):
    gradients = [GRADIENT, -1e-4 * GRADIENT]
    optimizer = getattr(keras.optimizers, in_keras)(learning_rate=0.5, **arguments)
    expected = keras.Variable(np.ones(2), dtype="float64")
    for each in gradients:
        optimizer.apply([tf.constant(each)], [expected])
    assert_allclose(stepped(gradients, optimizer=name)[0], expected.numpy(), 1e-9)


@pytest.mark.quick
@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"optimizer": "keras.layers:Dense"}, "must be a subclass of keras.Optimizer"),
        ({"optimizer_kwargs": {"inertia": 1}}, "--optimizer_kwargs do not fit sgd"),
    ],
)
def test_a_wrong_optimizer_is_refused(settings, message):
    with pytest.raises(UserError, match=message):
        stepped(**settings)


def test_one_norm_clip_covers_actor_and_critic():
    assert np.linalg.norm(sgd_step(max_gradient_norm=0.01)) == pytest.approx(0.01, 1e-3)


def test_clipping_by_value():
    assert np.abs(sgd_step(max_gradient_value=0.001)).max() == pytest.approx(0.001, 1e-3)


def test_a_non_finite_gradient_is_skipped_and_counted():
    rig = Rig(
        network_configuration="tests.support.layers:Explodes",
        epoch_count=2,
        compilation="xla",
        optimizer="sgd",
    )
    before = rig.weights()
    assert rig.learn()["skipped_steps"] == 2
    assert_array_equal(rig.weights(), before)


@pytest.mark.parametrize("algorithm", ["ppo", "a3c"])
def test_a_frozen_encoder_skips_its_optimiser_step(algorithm):
    flags = {"encoder_trainable_steps": 16, "encoder_frozen_steps": 32, "hidden_sizes": "8,8"}
    rig = Rig(**flags, algorithm=algorithm, thread_count=1, optimizer="adam")
    both = ["actor/encoder", "actor/hidden"]
    assert [moved_by(rig.learn, rig, both) for _ in range(4)] == [both, both[1:], both[1:], both]
