"""Values are means, even of rare large rewards, and what would teach another task is refused."""

import json

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose

from tests.runs.test_general_preset import chosen
from tests.support.q_values import QRig, make_constant
from tests.support.rig import QUICK, Rig, rows, spec_of
from tfrl.algorithms.learning.minibatch import RunningAdvantageScale
from tfrl.algorithms.learning.samples import samples_of
from tfrl.commands.startup import fitting
from tfrl.runs.config_file import read_stored
from tfrl.runs.folder import RunFolder
from tfrl.runs.settings.resolve import resolve

INSURANCE = "tests.support.envs.values:Insurance"
HYPERSPHERICAL = {"algorithm": "sac", "critic_normalization": "hyperspherical"}


@pytest.mark.quick
def test_dqns_loss_is_least_at_the_mean_of_a_rare_loss_and_its_gradient_is_not_clipped():
    flags = {"env_type": INSURANCE, "minibatch_size": 20, "n_step": 1, "dueling": False}
    rig = QRig(algorithm="dqn", **flags)
    rewards, scale = tf.constant([[-60.0] + [0.0] * 19]), float(rig.network.reward_scale())

    def loss_at(q_value):
        make_constant(rig.model.online, *[q_value / scale] * 2)
        batch = rig.transitions()
        batch.stored = batch.stored._replace(reward=rewards)
        return np.mean(rig.algorithm.held_out_losses(batch)["value_loss"])

    assert min([0, -0.7, -2.9, -3, -3.1], key=loss_at) == -3
    assert rig.config.optimizer.max_gradient_norm == 0


@pytest.mark.quick
@pytest.mark.parametrize("algorithm", ["ppo", "a2c", "a3c"])
@pytest.mark.parametrize("preset", ["auto", "none"])
def test_an_unknown_tasks_gradients_are_not_clipped(algorithm, preset):
    found = resolve(
        {"env_type": "tests.support.envs.basic:Corridor", "algorithm": algorithm, "preset": preset}
    )
    config = fitting.fit_to_spaces(found, spec_of("tests.support.envs.basic:Corridor")).config
    assert (config.optimizer.max_gradient_norm, config.returns.advantage_scale) == (0, "running")


@pytest.mark.quick
def test_a_batch_without_the_rare_reward_keeps_its_small_advantages():
    with Rig(env_type=INSURANCE) as rig:
        samples = samples_of(rig.collect().batch, rig.network, rig.config)
        scale, signs = RunningAdvantageScale(rig.network), np.resize([1.0, -1.0], (1, 16, 1))

        def largest_advantage(size):
            returns = samples.value + tf.constant(size * signs, tf.float32)
            batch = scale.applied_to(rig.minibatch(samples._replace(returns=returns)))
            return np.max(batch.advantages)

        assert largest_advantage(100) == pytest.approx(1)
        largest_advantage(np.nan)
        assert largest_advantage(1) == pytest.approx(((0.95 * 100**2 + 1) / 1.95) ** -0.5, 1e-4)


@pytest.mark.quick
def test_the_running_scale_changes_what_is_learned_after_the_first_update():
    def weights(scale):
        with Rig(advantage_scale=scale, optimizer="sgd", learning_rate=0.1) as rig:
            return [rig.learn() and rig.weights("actor") for _ in range(2)]

    own, running = weights("minibatch"), weights("running")
    assert_allclose(own[0], running[0], atol=1e-6)
    assert not np.allclose(own[1], running[1], atol=1e-6)


@pytest.mark.quick
@pytest.mark.parametrize(("is_unbounded", "expected"), [(True, 40), (False, 5)])
def test_a_hyperspherical_target_keeps_a_reward_beyond_the_support(is_unbounded, expected):
    flags = {
        "env_type": "tests.support.envs.basic:Steady",
        "gamma": 0,
        "n_step": 1,
        "unbounded_q": is_unbounded,
    }
    rig = QRig(**HYPERSPHERICAL | flags)
    batch, scale = rig.transitions(), rig.network.reward_scale()
    batch.stored = batch.stored._replace(reward=0 * batch.stored.reward + 40 * scale)
    assert_allclose(rig.algorithm.value_estimates(batch).target / scale, expected, 1e-5)


@pytest.mark.quick
@pytest.mark.parametrize(
    ("flags", "name", "earlier"),
    [
        (HYPERSPHERICAL | {"env_type": "tests.support.envs.basic:Steady"}, "unbounded_q", False),
        ({"auxiliary_tasks": "value_replay"}, "value_replay_huber_delta", 1),
        ({}, "advantage_scale", "minibatch"),
    ],
)
def test_a_run_from_before_a_flag_keeps_its_loss(flags, name, earlier, tmp_path):
    stored = {"format_version": 2, "config": QUICK | flags | {"normalize_rewards": True}}
    (tmp_path / "config.json").write_text(json.dumps(stored))
    assert read_stored(RunFolder(tmp_path)).config.agent.settings[name] == earlier


@pytest.mark.quick
def test_a_users_layer_keeps_the_general_presets_learning_settings():
    layer = {"network_configuration": "tests.support.layers:Normed"}
    expected = {name: value for name, value in chosen().items() if name != "activation"}
    assert chosen(**layer) == expected and "epoch_count" in expected


def test_tiny_rewards_that_are_not_normalised_stop_the_run_again_on_resuming(command, tmp_path):
    flags = QUICK | {"env_type": "tests.support.envs.values:LateCrumb", "log_dir": tmp_path / "run"}
    for _ in range(2):
        status, _, errors = command("train", **flags, normalize_rewards=False)
        assert status and "--normalize_rewards" in errors.partition("too little")[2]
    assert command("train", **flags | {"log_dir": tmp_path / "normalised"})[0] == 0
    assert rows(tmp_path / "normalised/metrics.jsonl")[-1]["global_step"] >= 32


@pytest.mark.quick
def test_hindsight_refuses_a_wrapper_that_changes_rewards(command, tmp_path):
    flags = {
        "env_type": "tests.support.envs.values:shifted_reach",
        "algorithm": "td3",
        "hindsight": True,
    }
    status, _, errors = command("train", **QUICK | flags, log_dir=tmp_path / "run")
    assert status and "gives -1 where step() gives 0" in errors
    assert not (tmp_path / "run").exists()
