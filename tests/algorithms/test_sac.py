"""SAC: its targets on probe environments, its kinds of critic, and what it learns."""

import numpy as np
import pytest
import tensorflow_probability as tfp
from numpy.testing import assert_allclose

import tfrl
from tests.support.agents import (
    assert_numpy_acts_as_the_graph,
    last_report,
    moved_by,
)
from tests.support.q_values import SMALL_UPDATES, QRig, make_constant
from tests.support.rig import player_data
from tests.support.weights import last_weights

SAC = SMALL_UPDATES | {
    "algorithm": "sac",
    "env_type": "tests.support.envs.basic:Steady",
    "gamma": 0.5,
}
SAC |= {"n_step": 1, "policy_delay": 1, "normalize_rewards": False, "critic_normalization": "none"}
CHAIN = SAC | {"env_type": "tests.support.envs.probes:Chain", "minibatch_size": 64}
HYPERSPHERICAL = {"critic_normalization": "hyperspherical", "normalize_rewards": True}
NO_ENTROPY = {"initial_temperature": 1e-9}
LEARNS = {"compilation": "graph", "hidden_sizes": "32", "learning_rate": 0.01, "tau": 0.1}
LEARNS |= {"minibatch_count": 32, "minibatch_size": 64, "save_interval_step": 10**6}


def tanh_normal(means, stds):
    return tfp.bijectors.Tanh()(tfp.distributions.Normal(means, stds))


@pytest.mark.parametrize(
    ("terminates", "n_step", "expected"),
    [
        (True, 1, [4, 4, 0]),
        (False, 1, [4, 4, 4]),
        (False, 2, [1 + 2, 2 + 2, 4]),
        (True, 5, [1 + 1, 2, 0]),
    ],
)
def test_targets_bootstrap_from_the_lower_critic_until_a_true_ending(terminates, n_step, expected):
    kwargs = {"terminates": terminates, "is_continuous": True}
    rig = QRig(**CHAIN | NO_ENTROPY | {"env_kwargs": kwargs, "n_step": n_step})
    for critic, value in zip(rig.model.targets, (20, 8), strict=True):
        make_constant(critic, value)
    assert rig.targets_by_state() == [{each} for each in expected]


@pytest.mark.quick
def test_the_target_and_the_actors_loss_count_the_entropy():
    rig = QRig(**SAC, initial_temperature=2)
    make_constant(rig.model.actor, 0.3, 0)
    for critic, value in zip([*rig.model.targets, *rig.model.critics], (8, 9, 5, 4), strict=True):
        make_constant(critic, value)
    log_prob = float(tanh_normal(0.3, 1.0).log_prob(np.float32(np.tanh(0.3 + 0.5))))
    losses, estimates = rig.critic_losses(noise=0.5)
    target = 1 + 0.5 * (8 - 2 * log_prob)
    assert_allclose(estimates.target, target, 1e-5)
    assert_allclose(losses["value_loss"], (target - 5) ** 2 + (target - 4) ** 2, 1e-4)
    assert_allclose(estimates.priority, (abs(target - 5) + abs(target - 4)) / 2, 1e-4)
    losses = rig.algorithm.actor_loss(rig.transitions(noise=0.5))
    assert_allclose([losses["policy_loss"], losses["entropy"]], [2 * log_prob - 4, -log_prob], 1e-5)


@pytest.mark.parametrize(("target_entropy", "direction"), [(None, -1), (0.69, 1)])
def test_the_temperature_moves_the_entropy_towards_its_target(target_entropy, direction):
    rig = QRig(
        **SAC | {"minibatch_size": 256}, target_entropy=target_entropy, initial_temperature=0.5
    )
    make_constant(rig.model.actor, 1, 0)  # An entropy of about 0.2.
    first, second = (rig.update()["entropy_coefficient"] for _ in range(2))
    assert first == pytest.approx(0.5) and np.sign(second - first) == direction


def test_the_actor_and_the_targets_move_at_their_own_pace():
    rig = QRig(**SAC | {"policy_delay": 2, "target_update_interval": 3})
    moves = [moved_by(rig.update, rig, ["critic", "actor", "target"]) for _ in range(3)]
    assert moves == [["critic"], ["critic", "actor"], ["critic", "target"]]


@pytest.mark.parametrize(
    ("normalization", "weight_count", "has_targets"),
    [("none", 2, True), ("layer", 4, True), ("batch", 6, False), ("hyperspherical", 0, True)],
)
def test_each_kind_of_critic_acts_in_numpy_as_in_the_graph(
    normalization, weight_count, has_targets
):
    flags = {"critic_normalization": normalization, "history_input": True, "learning_rate": 0.1}
    flags |= {"normalize_rewards": True}
    rig = QRig(**SAC | flags | {"env_type": "Pendulum-v1", "max_episode_steps": 4})
    rig.update()
    names = list(rig.network.variables)
    assert sum("critic/q_0/encoder_0" in name for name in names) == weight_count
    assert any(name.startswith("target") for name in names) == has_targets
    if not has_targets:
        assert np.abs(rig.network.variables["critic/q_0/encoder_0/4"]).max() > 0  # The mean moved.
    assert_numpy_acts_as_the_graph(rig)


def test_hyperspherical_critics_keep_unit_weights_and_bootstrap_from_the_lower():
    flags = HYPERSPHERICAL | {"initial_temperature": 0.1, "parameters_type": "float64"}
    rig = QRig(**SAC | flags)
    make_constant(rig.model.actor, 0, 0)
    for critic, atom in zip(rig.model.targets, (90, 70), strict=True):  # Q is 4 and 2.
        critic.weights[-3].assign(99.0 * (np.arange(101) == atom))
    bonus = 0.1 * np.log(2 * np.pi) / 2
    assert_allclose(rig.critic_losses().estimates.target, 1 + 0.5 * (2 + bonus), 1e-5)
    before = rig.model.critics[0].weights[1].numpy()
    rig.update()
    after = rig.model.critics[0].weights[1].numpy()
    assert (after != before).any()
    assert_allclose(np.linalg.norm(after, axis=0), 1, 1e-6)


def test_critics_without_target_networks_learn_the_chains_values(train):
    flags = {"env_kwargs": {"is_continuous": True}, "critic_normalization": "batch"}
    flags |= {"learning_rate": 0.003}
    last = last_report(train(**CHAIN | LEARNS | NO_ENTROPY | flags, max_timestep=400))
    assert last["validation_value"] == pytest.approx(3 + 4 + 4, rel=0.05)


def test_hyperspherical_critics_learn_a_q_beyond_their_support(train):
    flags = {
        "env_type": "tests.support.envs.probes:Treadmill",
        "env_kwargs": {"is_continuous": True},
    }
    flags |= {
        "gamma": 0.9,
        "learning_rate": 0.02,
        "max_timestep": 160,
        "tau": 0.5,
        "minibatch_size": 16,
    }
    last = last_report(train(**SAC | LEARNS | NO_ENTROPY | HYPERSPHERICAL | flags))
    assert last["validation_value_per_step"] == pytest.approx(10, rel=0.05)  # The support's is 3.7.


def test_a_run_from_anothers_weights_starts_at_its_own_temperature(train):
    flags = SAC | {"learning_rate": 0, "max_timestep": 16, "validation_episode_count": 0}
    second = train("second", **flags, initialize_from=train(**flags), initial_temperature=5)
    assert last_report(second)["entropy_coefficient"] == pytest.approx(5)


def test_it_finds_the_best_action_and_shows_it_in_the_environments_units(train):
    flags = {
        "env_type": "tests.support.envs.basic:Target",
        "compilation": "xla",
        "max_timestep": 480,
        "validation_episode_count": 0,
    }
    folder = train(**SAC | LEARNS | flags)
    policy = tfrl.load_policy(folder)
    assert [policy.act(np.float32([cue]))[0] for cue in (-1, 1)] == pytest.approx([12, 16], abs=0.3)
    sampled = [policy.act(np.ones(1), greedy=False)[0] for _ in range(50)]
    assert 0.02 < np.std(sampled) < 1
    tfrl.test(folder, {"episode_count": 1, "show_episodes": "all"})
    (plot,) = player_data(next(folder.glob("episodes/test*")))["actions"]
    assert plot["mean"] == pytest.approx(plot["taken"]) and 0.02 < plot["spread"][0] < 1


@pytest.mark.parametrize(
    "flags",
    [
        {
            "env_type": "tests.support.envs.basic:SteadyPicture",
            "frame_stack": 2,
            "show_episodes": "best",
            "critic_normalization": "batch",
            "max_episode_steps": 4,
            "max_timestep": 16,
        },
        {"network_configuration": "tests.support.layers:Normed", "parameters_type": "float64"}
        | {
            "replay_priority": "curiosity",
            "replay_hold_out": 0.5,
            "loss_terms": "replay_constraint",
        },
        {
            "env_type": "tests.support.envs.basic:Pair",
            "overlap": True,
            "replay_new_priority": "measured",
        }
        | {"replay_priority": "value_error"},
    ],
    ids=["images", "a user's layer and curiosity", "reward vectors"],
)
def test_it_combines_with(train, flags):
    folder = train(**SAC | flags)
    assert last_weights(folder)["optimizer/critic/0"] >= 1 and "could not" not in train.output
    assert last_report(folder)["value_loss"] > 0 and last_report(folder)["skipped_steps"] == 0


def test_a_hyperspherical_loss_is_the_cross_entropy_plus_the_excess_squared_error():
    rig = QRig(**SAC | HYPERSPHERICAL | {"gamma": 0})
    for critic in rig.model.critics:  # Even over the 101 atoms, with an excess of 5 * 0.4.
        critic.weights[4].assign(0 * critic.weights[4])
        critic.weights[-1].assign([0.4])
    losses, estimates = rig.critic_losses()
    assert_allclose(losses["value_loss"], 2 * (np.log(101) + 2**2), 1e-5)
    assert_allclose([estimates.value, estimates.target], [[2] * 16, [1] * 16], 1e-5)


@pytest.mark.quick
@pytest.mark.parametrize(("is_unbounded", "expected"), [(True, 40), (False, 5)])
def test_a_hyperspherical_target_keeps_a_reward_beyond_the_support(is_unbounded, expected):
    flags = {
        "env_type": "tests.support.envs.basic:Steady",
        "gamma": 0,
        "n_step": 1,
        "unbounded_q": is_unbounded,
    }
    rig = QRig(algorithm="sac", critic_normalization="hyperspherical", **flags)
    batch, scale = rig.transitions(), rig.network.reward_scale()
    batch.stored = batch.stored._replace(reward=0 * batch.stored.reward + 40 * scale)
    assert_allclose(rig.algorithm.value_estimates(batch).target / scale, expected, 1e-5)
