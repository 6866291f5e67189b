"""DQN: its exploration, its targets on probe environments, and what it learns."""

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal
from optree import tree_map

import tfrl
from tests.support.agents import (
    last_report,
)
from tests.support.q_values import SMALL_UPDATES, QRig, make_constant
from tests.support.rig import Rig, player_data, rows, spec_of
from tests.support.weights import last_weights
from tfrl.algorithms.acting.agent import CompiledPolicy
from tfrl.networks.numpy_policy import NumpyPolicy
from tfrl.runs.settings.resolve import resolve
from tfrl.spaces.actions import MASKED_LOGIT

DQN = SMALL_UPDATES | {"algorithm": "dqn", "gamma": 0.5, "n_step": 1, "minibatch_size": 64}
DQN |= {"normalize_rewards": False}
PLAIN = DQN | {"dueling": False, "double_q": False}
LEARNS = DQN | {"compilation": "xla", "hidden_sizes": "32", "learning_rate": 0.003, "tau": 0.1}
LEARNS |= {"minibatch_count": 32, "save_interval_step": 10**6, "max_timestep": 480}
INSURANCE = "tests.support.envs.values:Insurance"


def probe(name, **kwargs):
    return {"env_type": f"tests.support.envs.probes:{name}", "env_kwargs": kwargs}


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ({}, [0.7, 0.25, 0.1, 0.1]),
        ({"epsilon_decay_steps": 1600}, [0.8, 0.6, 0.4, 0.2]),
        ({"replay_start": 400}, [1, 0.25, 0.1, 0.1]),
    ],
)
@pytest.mark.quick
def test_epsilon_falls_with_the_global_step(flags, expected):
    flags = flags | {"initial_epsilon": 0.9, "final_epsilon": 0.1, "max_timestep": 4000}
    config = resolve(DQN | flags | {"preset": "none", "environment_count": 4}).config.agent
    actions = spec_of("tests.support.envs.basic:Bandit").actions
    noise = config.algorithm.make_noise(config.settings, actions, np.random.default_rng(0), 4, 0)
    shares = [noise.draw((100, 500), np.float32).any(-1).mean() for _ in range(4)]
    assert_allclose(shares, expected, atol=0.06)


@pytest.mark.parametrize(
    ("terminates", "flags", "expected"),
    [
        (True, {}, [4, 4, 0]),
        (False, {}, [4, 4, 4]),
        (True, {"n_step": 2}, [1 + 2, 2, 0]),
        (False, {"n_step": 2}, [1 + 2, 2 + 2, 4]),
        (True, {"n_step": 5}, [1 + 1, 2, 0]),
        (False, {"n_step": 5}, [1 + 1 + 1, 2 + 2, 4]),
        (False, {"n_step": 5, "composite_batch_size": 2}, [1 + 2, 4, 4]),
        (False, {"n_step": 2, "action_repeat": 2}, [1 + 1, 4]),
    ],
    ids=str,
)
def test_targets_bootstrap_until_a_true_ending(terminates, flags, expected):
    rig = QRig(**PLAIN | probe("Chain", terminates=terminates) | flags)
    make_constant(rig.model.target, 8, -8)
    assert rig.targets_by_state() == [{each} for each in expected]


@pytest.mark.parametrize(("double_q", "expected"), [(False, 4), (True, -4)])
def test_double_q_lets_the_online_network_choose(double_q, expected):
    rig = QRig(**PLAIN | probe("Treadmill") | {"double_q": double_q})
    make_constant(rig.model.target, 8, -8)
    make_constant(rig.model.online, 0, 1)
    assert rig.targets_by_state() == [{expected}]


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (probe("Narrowing"), [3, 1]),
        (probe("Narrowing", source="info") | {"double_q": True}, [3, 1]),
        (probe("Narrowing") | {"env_backend": "subprocess", "composite_batch_size": 1}, [3, 1]),
        (probe("narrowing_world") | {"batch_size": 7}, [3, 1]),
        (probe("Narrowing", last=[0, 0, 0]), [3, 3]),
    ],
    ids=["method", "info", "subprocess", "graph", "nothing legal at the limit"],
)
def test_the_target_takes_the_best_action_that_the_next_mask_allows(flags, expected):
    with QRig(**PLAIN | flags) as rig:
        for network in rig.model.target, rig.model.online:
            make_constant(network, 2, 99, 6)
        assert rig.targets_by_state() == [{each} for each in expected]


def test_the_dueling_mean_counts_only_each_choices_legal_options():
    rig = QRig(**DQN | {"env_type": "tests.support.envs.basic:Buttons", "observation_keys": "x"})
    make_constant(rig.model.online, 99, 1, 3, 10, 20, 0, 4, 100)
    seen = {"x": np.zeros((1, 2), np.float32)}, np.arange(7)[None] > 0, np.zeros((1, 0), np.float32)
    for actor in NumpyPolicy(rig.network, True), CompiledPolicy(rig.global_agent, True):
        q_values, value, _ = actor(*seen)
        assert_allclose(q_values, [[MASKED_LOGIT, 99, 101, 95, 105, 98, 102]])
        assert_allclose(value, [[(101 + 105 + 102) / 3]])


@pytest.mark.parametrize(("delta", "expected"), [(0, 4.5), (2, 4)])
def test_the_loss_is_half_the_squared_error_up_to_any_delta(delta, expected):
    rig = QRig(**PLAIN | probe("Treadmill"), huber_delta=delta)
    make_constant(rig.model.target, 8, 8)
    make_constant(rig.model.online, 2, 2)
    losses, estimates = rig.critic_losses()
    assert_allclose([losses["value_loss"], estimates.priority], [[expected] * 64, [3] * 64])


@pytest.mark.parametrize(
    ("flags", "shapes"),
    [
        ({"observation_keys": "x"}, [(2, 8), (8,), (8,), (8,), (8, 8), (8,)]),
        ({"observation_keys": "x", "layer_normalization": False}, [(2, 8), (8,), (8, 8), (8,)]),
        ({"observation_keys": "board"}, [(144, 8), (8,), (8, 8), (8,)]),
    ],
)
def test_the_q_networks_last_layers(flags, shapes):
    variables = Rig(**DQN | flags, env_type="tests.support.envs.basic:Buttons").network.variables
    found = [tuple(each.shape) for name, each in variables.items() if name.startswith("critic")]
    assert found[-len(shapes) :] == shapes


def test_a_choice_that_took_no_effect_learns_nothing():
    rig = QRig(**PLAIN | probe("TwoChoices", active=[True, False]))
    rig.update()
    assert (rig.model.online.head.bias.numpy() != 0).tolist() == [True] * 3 + [False] * 2


def test_the_target_network_is_copied_at_its_interval():
    rig = QRig(**DQN | probe("Chain"), tau=1, target_update_interval=2)
    is_copy = []
    for _ in range(3):
        rig.update()
        is_copy.append(np.array_equal(rig.weights("target"), rig.weights("critic")))
    assert is_copy == [False, True, False]


def test_it_learns_the_values_under_a_mask_and_the_viewer_shows_them(train):
    flags = {"final_epsilon": 1, "history_input": True, "normalize_rewards": True}
    flags |= {"validation_episode_count": 0}
    folder = train(**LEARNS | probe("Locked") | flags)
    tfrl.test(folder, {"episode_count": 1, "show_episodes": "all"})
    episode = next(folder.glob("episodes/test*"))
    first, second = (row["q_values"] for row in rows(episode / "episode.log"))
    assert first == pytest.approx([1 + 1, 9 + 1, 2 + 1], abs=0.2)
    assert second[1] is None and second[::2] == pytest.approx([1, 2], abs=0.2)
    data = player_data(episode)
    assert data["actions"][0]["qValues"][1] == [pytest.approx(10, abs=0.2), None]
    assert data["actions"][0]["taken"] == ["1", "2"] and data["heatmaps"][0]["low"] < 3

    policy = tfrl.load_policy(folder)
    sampled = set()
    for _ in range(30):
        policy.reset()
        sampled.add(int(policy.act(np.zeros(1), [1, 0, 1], greedy=False)))
    assert sampled == {0, 2}


@pytest.mark.parametrize(
    "flags",
    [
        {
            "env_type": "tests.support.envs.basic:Buttons",
            "frame_stack": 2,
            "show_episodes": "best",
            "parameters_type": "float64",
        },
        {
            "network_configuration": "tests.support.layers:Normed",
            "replay_priority": "curiosity",
            "show_episodes": "best",
        },
        {"env_type": "CartPole-v1", "env_backend": "gymnasium", "max_episode_steps": 5},
        {"env_type": "CartPole-v1", "env_backend": "envpool", "max_episode_steps": 5},
        probe("Narrowing") | {"overlap": True, "replay_hold_out": 0.5, "process_count": 2},
    ],
    ids=["images", "a user's layer", "a vector form", "EnvPool", "processes"],
)
def test_it_combines_with(train, flags):
    folder = train(**DQN | flags)
    assert last_weights(folder)["optimizer/critic/0"] >= 2 and "could not" not in train.output
    assert last_report(folder)["value_loss"] > 0 and last_report(folder)["skipped_steps"] == 0


def test_a_users_algorithm_sees_the_next_observations_mask():
    rig = QRig(**DQN | probe("Narrowing") | {"algorithm": "tests.support.components:SoftQ"})
    batch = rig.transitions()
    states, logits = tree_map(
        lambda x: x.numpy()[0], (batch.samples.observation["observation"], batch.next.policy.logits)
    )
    assert_array_equal(logits != MASKED_LOGIT, np.array([(1, 0, 1), (1, 0, 0)])[states])


def test_each_choice_regresses_on_the_mean_of_the_choices_best_next_values():
    rig = QRig(**PLAIN | {"env_type": "tests.support.envs.basic:Buttons", "observation_keys": "x"})
    make_constant(rig.model.target, 0, 0, 0, 0, 0, 6, 6)
    make_constant(rig.model.online, 1, 1, 1, 2, 2, 6, 6)
    losses, estimates = rig.critic_losses()
    assert_allclose(estimates.target, 1 + 0.5 * 6 / 3)
    assert_allclose(estimates.value, (1 + 2 + 6) / 3)
    assert_allclose(losses["value_loss"], (1 + 0 + 16) / 2 / 3)
    assert_allclose(estimates.priority, (1 + 0 + 4) / 3)


def test_targets_are_learned_in_scaled_rewards_and_stored_in_the_environments():
    rig = QRig(**PLAIN | probe("Treadmill") | {"normalize_rewards": True})
    rig.global_agent.observe(rig.collect().batch)
    scale = float(rig.network.reward_scale())
    make_constant(rig.model.target, 8, 8)
    make_constant(rig.model.online, 2, 2)
    estimates = rig.critic_losses().estimates
    assert scale < 0.5
    assert_allclose(estimates.target, 1 + 4 * scale, 1e-5)
    assert_allclose(estimates.value, 2 * scale, 1e-5)
    assert_allclose(estimates.priority, 1 / scale + 4 - 2, 1e-5)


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
