import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal

from tests.support.rig import Rig
from tfrl.algorithms.acting.agent import CompiledPolicy
from tfrl.networks.layers.encoders import LayerMaker
from tfrl.networks.layers.recurrent import RecurrentCore
from tfrl.networks.numpy_policy import NumpyPolicy
from tfrl.system.errors import UserError

PICTURE = "tests.support.envs.basic:picture"


def layer_names(rig):
    return [type(layer).__name__ for layer in rig.network.model.towers[0].encoders["observation"]]


@pytest.mark.parametrize(
    "flags",
    [
        {"activation": "elu", "hidden_sizes": "5,6,7"},
        {
            "activation": "silu",
            "separate_actor_from_critic": False,
            "network_has_internal_state": True,
        },
        {
            "env_type": "tests.support.envs.basic:Recall",
            "network_has_internal_state": True,
            "hidden_sizes": "5,6",
        },
        {
            "env_type": "tests.support.envs.basic:Recall",
            "network_has_internal_state": True,
            "recurrent_cell": "gru",
        },
        {
            "env_type": "tests.support.envs.basic:Recall",
            "activation": "relu",
            "frame_stack": 3,
            "parameters_type": "float64",
        },
        {"env_type": PICTURE, "env_kwargs": {"shape": [24, 24, 3]}, "network_configuration": "mlp"},
    ],
    ids=str,
)
def test_acting_in_numpy_agrees_with_the_graph(flags):
    rig = Rig(learning_rate=0.05, recurrent_size=4, **flags)
    rig.learn(2)
    trajectory = rig.collect().batch.trajectory
    observation = {name: values[0] for name, values in trajectory.observation.items()}
    state = (
        np.random.default_rng(0).normal(size=(2, rig.network.state_size)).astype(rig.network.dtype)
    )
    outputs = [
        actor(observation, trajectory.mask[0], state)
        for actor in (
            NumpyPolicy(rig.network, critic=True),
            CompiledPolicy(rig.global_agent, critic=True),
        )
    ]
    for mirrored, expected in zip(*outputs, strict=True):
        assert mirrored.dtype == expected.dtype
        assert_allclose(mirrored, expected, atol=1e-4, rtol=1e-4)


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
    assert rig.collect().batch.trajectory.observation["observation"].dtype == np.uint8
    assert np.isfinite(rig.learn()["loss"])


def test_image_layout_overrides_the_guess_and_moves_the_channels():
    rig = Rig(env_type=PICTURE, env_kwargs={"shape": (5, 5, 3)}, image_layout="chw")
    image = np.arange(75, dtype=np.uint8).reshape(1, 5, 5, 3)
    assert_array_equal(
        rig.network.inputs["observation"].unnormalized(image), image.transpose(0, 2, 3, 1)
    )


@pytest.mark.parametrize(
    ("name", "convolutions", "largest_input"),
    [("mlp", 0, 255), ("small_cnn", 2, 255), ("nature_cnn", 3, 1), ("impala", 3, 1)],
)
def test_network_configuration_fits_a_small_image(name, convolutions, largest_input):
    rig = Rig(
        env_type=PICTURE, env_kwargs={"shape": (7, 7, 3)}, network_configuration=name, batch_size=2
    )
    assert layer_names(rig).count("Conv2D") == convolutions
    assert ("Residual" in layer_names(rig)) == (name == "impala")
    white = tf.fill((1, 7, 7, 3), tf.constant(255, tf.uint8))
    assert np.max(rig.network.inputs["observation"].unnormalized(white)) == largest_input
    assert np.isfinite(rig.learn()["loss"])


def test_small_cnn_does_not_downsample():
    rig = Rig(env_type=PICTURE, env_kwargs={"shape": (7, 7, 3)})
    assert rig.network.model.towers[0].encoders["observation"][-1].kernel.shape[0] % 49 == 0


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


def test_a_users_layer_is_seeded_and_acts_through_the_graph():
    first, again, other = (
        Rig(network_configuration="tests.support.layers:Normed", seed=seed, compilation="auto")
        for seed in (1, 1, 2)
    )
    assert_array_equal(first.weights(), again.weights())
    assert not np.array_equal(first.weights("actor/user"), other.weights("actor/user"))
    assert isinstance(first.global_agent.actor(critic=False), CompiledPolicy)


def test_a_users_layer_gets_several_heads_by_name():
    rig = Rig(
        env_type="tests.support.envs.basic:Recall",
        network_configuration="tests.support.layers:TakesDict",
    )
    assert rig.network.model.towers[0].hidden[0].kernel.shape == (4, 8)


@pytest.mark.parametrize(
    ("name", "complaint"),
    [
        ("tests.support.layers:WrongRank", "one .batch, features."),
        ("tests.support.layers:TakesDict", "failed on"),
        ("impala", "two or more axes"),
    ],
)
def test_a_network_that_does_not_fit_is_refused(name, complaint):
    with pytest.raises(UserError, match=complaint):
        Rig(network_configuration=name)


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


def test_a_layer_that_xla_cannot_compile_points_to_plain_graphs():
    with pytest.raises(UserError, match="--compilation=graph"):
        Rig(network_configuration="tests.support.layers:CallsPython", compilation="xla").learn()
    assert np.isfinite(
        Rig(network_configuration="tests.support.layers:CallsPython", compilation="graph").learn()[
            "loss"
        ]
    )
