"""A user's own layer in place of the encoders."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tests.support.q_values import QRig
from tests.support.rig import Rig, spec_of
from tfrl.algorithms.acting.agent import CompiledPolicy
from tfrl.commands.startup import fitting
from tfrl.config.fields import flatten_config
from tfrl.runs.settings.resolve import resolve
from tfrl.system.errors import UserError

TD3 = {"algorithm": "td3", "minibatch_count": 2, "minibatch_size": 8, "replay_start": 16}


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


@pytest.mark.parametrize("layer", ["AlwaysNoisy", "CentresBatch"])
def test_a_layer_that_no_ratio_survives_is_refused(layer):
    with pytest.raises(UserError, match="likelihood ratios"):
        Rig(network_configuration=f"tests.support.layers:{layer}")


def test_dropout_is_reported_as_off_only_where_it_is(caplog):
    flags = {"network_configuration": "tests.support.layers:with_dropout"}
    Rig(**flags | TD3, env_type="tests.support.envs.basic:Steady")
    assert "stays off" not in caplog.text
    Rig(**flags)
    assert "stays off" in caplog.text


@pytest.mark.parametrize(
    ("layer", "flags"),
    [
        ("regularised", {"compilation": "graph"}),
        ("PenalisedInTraining", {"algorithm": "a3c", "thread_count": 1}),
        ("regularised", {"algorithm": "ddpg"}),
    ],
)
def test_a_layers_own_losses_are_minimised(layer, flags):
    flags = flags | {"env_type": "tests.support.envs.basic:Steady", "optimizer": "sgd"}
    flags |= {"network_configuration": f"tests.support.layers:{layer}", "learning_rate": 0.01}
    is_off_policy = flags.get("algorithm") == "ddpg"
    rig = QRig(**flags) if is_off_policy else Rig(**flags)
    kernels = [v for k, v in rig.network.variables.items() if k.endswith("user/0") and v.trainable]
    before = np.array([each.numpy() for each in kernels])
    metrics = rig.update() if is_off_policy else rig.learn()
    # The observation is 0, so only the penalty of 10 w^2 moves these kernels.
    after = np.array([each.numpy() for each in kernels])
    assert len(kernels) == 2 and metrics["layer_loss"] > 0
    assert_allclose(after, (1 - 0.01 * 20) * before, 1e-4)


@pytest.mark.quick
def test_a_users_layer_keeps_the_general_presets_learning_settings():
    def chosen(**flags):
        corridor = "tests.support.envs.basic:Corridor"
        resolved = resolve({"env_type": corridor, "max_timestep": 100_000} | flags)
        fitted = fitting.fit_to_spaces(resolved, spec_of(corridor))
        values = flatten_config(fitted.config)
        return {k: values[k] for k, origin in fitted.origins.items() if origin == "preset general"}

    expected = {name: value for name, value in chosen().items() if name != "activation"}
    assert chosen(network_configuration="tests.support.layers:Normed") == expected
    assert "epoch_count" in expected
