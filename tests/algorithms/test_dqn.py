"""DQN: its exploration, its targets on probe environments, and what it learns."""

import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from numpy.testing import assert_allclose, assert_array_equal
from optree import tree_map

import tfrl
from tests.support.q_values import SMALL_UPDATES, QRig, make_constant
from tests.support.rig import Rig, made_up_run, player_data, rows, spec_of
from tfrl.algorithms.acting.agent import CompiledPolicy
from tfrl.networks.distribution import ActionDistribution
from tfrl.networks.numpy_policy import NumpyPolicy
from tfrl.report.player_actions import _q_plot
from tfrl.report.run_page import Report
from tfrl.runs.folder import RunFolder
from tfrl.runs.settings.resolve import resolve
from tfrl.spaces.actions import MASKED_LOGIT, ActionSpec, PolicyForm

DQN = SMALL_UPDATES | {"algorithm": "dqn", "gamma": 0.5, "n_step": 1, "minibatch_size": 64}
DQN |= {"normalize_rewards": False}
PLAIN = DQN | {"dueling": False, "double_q": False}
LEARNS = DQN | {"compilation": "xla", "hidden_sizes": "32,32", "learning_rate": 0.003, "tau": 0.1}
LEARNS |= {"minibatch_count": 32, "save_interval_step": 10**6, "max_timestep": 480}


def probe(name, **kwargs):
    return {"env_type": f"tests.support.envs.probes:{name}", "env_kwargs": kwargs}


@pytest.mark.quick
def test_exploring_is_uniform_over_the_legal_options_whatever_their_values():
    actions = ActionSpec(spaces.MultiDiscrete([4, 2])).with_form(PolicyForm(epsilon=0.3))
    policy = np.tile(np.float32([-1e6, MASKED_LOGIT, 1e6, 0, 1, 0]), (20_000, 1))
    noise = actions.draw_noise(np.random.default_rng(0), (len(policy),), np.float32)
    choices = actions.sample(policy, noise).choices
    assert_allclose(np.bincount(choices[:, 0]) / len(policy), [0.1, 0, 0.8, 0.1], atol=0.01)
    assert choices[:, 1].mean() == pytest.approx(0.15, abs=0.01) and 1 not in choices[:, 0]
    in_graph = ActionDistribution(actions, tf.constant(policy)).sample(tf.constant(noise))
    assert_array_equal(in_graph.choices, choices)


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
    noise = config.algorithm.make_noise(config, actions, np.random.default_rng(0), 4, 0)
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


@pytest.mark.parametrize(("delta", "expected"), [(0, 4.5), (1, 2.5), (2, 4), (9, 4.5)])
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


def test_the_player_keeps_the_options_that_come_nearest_the_best():
    values = np.tile(np.arange(10.0), (3, 1))
    values[0, 0], values[:, 8] = 99, np.nan
    plot = _q_plot(values, np.array([0, 9, 1]), list("abcdefghij"))
    assert "".join(plot["options"]) == "acdefghj" and plot["optionsLeftOut"] == 2
    assert plot["takenValue"] == [99, 9, 1]


def test_a_choice_that_took_no_effect_learns_nothing():
    rig = QRig(**PLAIN | probe("TwoChoices", active=[True, False]))
    rig.update()
    assert (rig.model.online.layers[-1].bias.numpy() != 0).tolist() == [True] * 3 + [False] * 2


def test_the_target_network_is_copied_at_its_interval():
    rig = QRig(**DQN | probe("Chain"), tau=1, target_update_interval=2)
    is_copy = []
    for _ in range(3):
        rig.update()
        is_copy.append(np.array_equal(rig.weights("target"), rig.weights("critic")))
    assert is_copy == [False, True, False]


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (probe("Chain") | {"n_step": 2, "replay_priority": "value_error"}, 3 + 4 + 4),
        (probe("Treadmill") | {"normalize_rewards": True}, 3 * 2),
        (probe("TwoChoices") | {"final_epsilon": 0}, 3),
    ],
    ids=["a true ending", "a time limit", "two choices"],
)
def test_it_learns_the_probes_values(train, flags, expected):
    last = rows(train(**LEARNS | flags) / "metrics.jsonl")[-1]
    assert last["validation_value"] == pytest.approx(expected, rel=0.07)
    assert last["validation_extrinsic_reward"] in (3, 7)


def test_a_masked_best_action_is_not_counted_on_and_the_viewer_shows_it(train):
    flags = {"final_epsilon": 1, "history_input": True, "normalize_rewards": True}
    folder = train(**LEARNS | probe("Locked") | flags, show_episodes="best")
    assert "could not" not in train.output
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


def test_with_hindsight_it_flips_the_bits(train):
    flags = {"hindsight": True, "gamma": 0.9, "max_timestep": 2400, "validation_episode_count": 20}
    last = rows(train(**LEARNS | probe("FlipBits") | flags) / "metrics.jsonl")[-1]
    assert last["validation_success"] >= 0.9 and 0.05 < last["exploration_epsilon"] < 0.2


@pytest.mark.parametrize(
    "flags",
    [
        {
            "env_type": "tests.support.envs.basic:Buttons",
            "frame_stack": 2,
            "parameters_type": "float64",
        },
        {"network_configuration": "tests.support.layers:Normed", "replay_priority": "curiosity"},
        {"env_type": "CartPole-v1", "env_backend": "gymnasium", "max_episode_steps": 5},
        {"env_type": "CartPole-v1", "env_backend": "envpool", "max_episode_steps": 5},
        probe("Narrowing") | {"overlap": True, "replay_hold_out": 0.5, "process_count": 2},
    ],
    ids=["images", "a user's layer", "a vector form", "EnvPool", "processes"],
)
def test_it_combines_with(train, flags):
    last = rows(train(**DQN | {"show_episodes": "best"} | flags) / "metrics.jsonl")[-1]
    assert last["value_loss"] > 0 and last["skipped_steps"] == 0 and "could not" not in train.output


def test_a_users_algorithm_sees_the_next_observations_mask():
    rig = QRig(**DQN | probe("Narrowing") | {"algorithm": "tests.support.components:SoftQ"})
    batch = rig.transitions()
    states, logits = tree_map(
        lambda x: x.numpy()[0], (batch.samples.observation["observation"], batch.next.policy.logits)
    )
    assert_array_equal(logits != MASKED_LOGIT, np.array([(1, 0, 1), (1, 0, 0)])[states])


def test_the_reports_advice_names_flags_that_dqn_has(tmp_path):
    run = made_up_run(tmp_path / "run", returns=[0] * 12, algorithm="dqn")
    (advice,) = Report(RunFolder(run)).data()["advice"]
    assert "--epsilon_decay_steps" in advice["remedy"] and "intrinsic" not in advice["remedy"]
