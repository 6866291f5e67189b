"""The intrinsic reward: its network, its returns, and where it shows."""

import json

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal
from optree import tree_map
from PIL import Image

import tfrl
from tests.support.agents import RAW, last_report, tensors
from tests.support.rig import Rig, page_data, player_data, rows, training_episodes
from tfrl.algorithms.acting.agent import CompiledPolicy
from tfrl.algorithms.learning.samples import returns_of, samples_of
from tfrl.networks.numpy_policy import NumpyPolicy

ON = {"intrinsic_reward": True, "intrinsic_size": 8}
COUNTER = (
    ON
    | RAW
    | {"env_type": "tests.support.envs.basic:Counter", "environment_count": 1, "batch_size": 6}
)


def error_at(rig, *numbers):
    return rig.network.intrinsic({"observation": np.float32(numbers)[:, None]}).numpy()


@pytest.mark.quick
def test_the_reward_is_the_error_on_the_true_next_observation():
    rig = Rig(**COUNTER)
    assert_allclose(rig.collect().batch.reward[:, 0, 1], error_at(rig, 1, 2, 3, 1, 2, 3), 1e-5)


def test_it_is_divided_by_the_std_of_its_non_episodic_discounted_sum():
    rig = Rig(**COUNTER | {"intrinsic_gamma": 0.5, "environment_count": 2})
    batch = rig.collect().batch
    sums = np.convolve(batch.reward[:, 0, 1], 0.5 ** np.arange(6))[:6]
    assert_allclose(batch.return_so_far[:, 1, 1], sums, 1e-5)
    rig.global_agent.observe(batch)
    assert_allclose(rig.network.reward_scales(), [1, sums.std()], 1e-5)
    assert_allclose(rig.network.intrinsic.inputs["observation"].moments.mean, [2])
    scaled = error_at(rig, 1, 2, 3).sum() / sums.std()
    assert_allclose(rig.collect().episodes[0].summary["intrinsic_reward"], scaled, 1e-5)


@pytest.mark.parametrize("terminates", [False, True])
@pytest.mark.parametrize(
    "episodic", [(True, False), (False, True), (True, True), (False, False)], ids=str
)
def test_each_head_has_its_own_gamma_and_its_own_ending(episodic, terminates):
    flags = {"episodic_extrinsic_return": episodic[0], "episodic_intrinsic_return": episodic[1]}
    flags |= {"gamma": 0.9, "intrinsic_gamma": 0.5, "gae_lambda": 0.8}
    rig = Rig(**COUNTER | flags, env_kwargs={"terminates": terminates})
    batch = rig.collect().batch
    states = {"observation": tf.range(4.0)[None, :, None]}
    value = rig.network(states, tf.zeros((4, 0))).value.numpy()[0]
    expected = np.zeros((6, 2))
    for head, gamma in enumerate((0.9, 0.5)):
        advantage = 0
        for time in reversed(range(6)):
            following = value[time % 3 + 1, head]
            if time % 3 == 2:
                following = following * (not terminates) if episodic[head] else value[0, head]
                advantage *= not episodic[head]
            delta = batch.reward[time, 0, head] + gamma * following - value[time % 3, head]
            advantage = delta + gamma * 0.8 * advantage
            expected[time, head] = value[time % 3, head] + advantage
    assert_allclose(returns_of(tensors(batch), rig.network, rig.config)[:, 0], expected, atol=1e-5)


def test_a_non_episodic_return_passes_through_a_reset_only_row():
    rig = Rig(
        **ON, env_type="CartPole-v1", env_backend="gymnasium", max_episode_steps=3, batch_size=10
    )
    batch = rig.collect().batch
    is_live = batch.trajectory.steps[:, 0] > 0
    assert not is_live.all() and not batch.reward[~is_live].any()
    without = tree_map(lambda values: values[is_live] if len(values) > 1 else values, batch)
    ours, theirs = (returns_of(tensors(each), rig.network, rig.config) for each in (batch, without))
    assert_allclose(ours[is_live], theirs, atol=1e-5)


def test_a_graph_world_bootstraps_from_the_next_rollouts_first_observation():
    rig = Rig(**ON, env_type="CartPole-v1", max_episode_steps=4)
    first, second = rig.collect().batch, rig.collect().batch
    assert_allclose(first.final_value[-1, :, 1], second.value[0, :, 1], atol=1e-6)
    assert np.abs(first.final_value[-1, :, 0] - second.value[0, :, 0]).min() > 1e-4


def test_advantages_merge_by_their_coefficients():
    flags = {
        "extrinsic_coefficient": 3,
        "intrinsic_coefficient": 0.5,
        "normalize_advantages": False,
    }
    rig = Rig(**ON | flags)
    samples = samples_of(tensors(rig.collect().batch), rig.network, rig.config)
    policy_loss = rig.loss(samples)[1]["policy_loss"]
    assert_allclose(
        -policy_loss, np.mean((samples.returns - samples.value)[0].numpy() @ [3, 0.5]), 1e-4
    )


def test_one_head_learns_the_weighted_sum_of_the_rewards():
    rig = Rig(**COUNTER | {"split_values": False, "gamma": 0})
    batch = rig.collect().batch
    outcome = returns_of(tensors(batch), rig.network, rig.config)
    assert_allclose(outcome, batch.reward @ [[1], [0.5]], 1e-5)


@pytest.mark.parametrize(
    "mode", [{}, {"asynchronous": True}, {"algorithm": "a3c", "thread_count": 1}], ids=str
)
def test_what_is_seen_stops_being_new(mode):
    flags = {"intrinsic_learning_rate": 0.01, "learning_rate": 0, "compilation": "graph"}
    rig = Rig(**COUNTER | flags | mode)
    fixed = rig.weights(("actor", "critic", "intrinsic/target"))
    first, last = rig.learn(2), rig.learn(100)
    assert last["predictor_loss"] < 0.05 * first["predictor_loss"]
    assert error_at(rig, 7) > 10 * error_at(rig, 1, 2, 3).max()
    assert_array_equal(rig.weights(("actor", "critic", "intrinsic/target")), fixed)
    assert_array_equal(rig.weights("intrinsic", rig.workers[0].agent), rig.weights("intrinsic"))


def test_the_predictor_is_clipped_alone():
    flags = {"optimizer": "sgd", "max_gradient_norm": 1e-3, "intrinsic_learning_rate": 1}
    rig = Rig(**ON | flags, learning_rate=1, parameters_type="float64")
    parts = ("intrinsic", ("actor", "critic"))
    before = [rig.weights(each) for each in parts]
    rig.learn()
    for part, old in zip(parts, before, strict=True):
        assert_allclose(np.linalg.norm(rig.weights(part) - old), 1e-3, 1e-4)


def test_the_predictors_size_and_the_clip_on_what_it_sees():
    rig = Rig(**COUNTER | {"intrinsic_size": 4, "intrinsic_observation_clip": 0.5})
    assert rig.network.intrinsic.predictor.layers[-1].kernel.shape == (4, 4)
    inside, at_the_clip, beyond = error_at(rig, 0.25, 0.5, 9)
    assert beyond == pytest.approx(at_the_clip) and inside < at_the_clip


@pytest.mark.parametrize("size", [0, 3])
def test_the_training_state_reaches_both_towers_detached(size):
    rig = Rig(**ON, training_state_size=size, hidden_sizes="8,8")
    arguments = (
        {"observation": np.ones((2, 2), np.float32)},
        np.ones((2, 0), bool),
        np.ones((2, 0), np.float32),
    )
    before = CompiledPolicy(rig.global_agent, critic=True)(*arguments)
    bias = rig.network.intrinsic.predictor.layers[-1].bias
    bias.assign(bias + 5)
    after = CompiledPolicy(rig.global_agent, critic=True)(*arguments)
    assert [(old != new).any() for old, new in zip(before[:2], after, strict=False)] == [
        size > 0
    ] * 2
    for ours, theirs in zip(NumpyPolicy(rig.network, critic=True)(*arguments), after, strict=True):
        assert_allclose(ours, theirs, atol=1e-6)
    with tf.GradientTape() as tape:
        value = rig.global_agent.forward(*tensors(arguments), critic=True)[1]
    assert tape.gradient(value, bias.value) is None


def test_switched_off_they_leave_no_trace():
    rig = Rig(
        compilation="graph", network_has_internal_state=True, recurrent_size=4, optimizer="sgd"
    )
    collected = rig.collect()
    rig.global_agent.update(collected.batch)
    assert (
        set(rig.global_agent.compiler.trace_counts) == {"score", "update"}
        and not collected.composites
    )
    assert not [
        name for name in rig.global_agent.variables if "intrinsic" in name or "novelty" in name
    ]
    scores = rig.global_agent.score(collected.batch.trajectory)
    assert scores.intrinsic_reward.size == scores.state.size == 0 and scores.value.shape[-1] == 1


@pytest.mark.parametrize(
    ("flags", "titles"),
    [
        (
            {"env_type": "Rooms-v0", "max_episode_steps": 6, "training_state_size": 2},
            ["Value of each cell", "Novelty of each cell"],
        ),
        ({}, ["Value and visits", "Novelty and visits"]),
        (
            {"env_type": "tests.support.envs.basic:picture", "env_kwargs": {"shape": [7, 7, 3]}},
            ["Input saliency", "What looks new"],
        ),
    ],
    ids=["map", "plane", "image"],
)
def test_logs_reports_and_pictures_show_novelty(train, flags, titles):
    folder = train(**ON | flags, show_episodes="best", max_timestep=48)
    (episode,) = folder.glob("episodes/train*")
    data, steps = player_data(episode), rows(episode / "episode.log")
    assert [each["title"] for each in data["heatmaps"]] == titles
    assert Image.open(episode / "episode.gif").width > 2 * 288
    for name, plotted in zip(
        ("intrinsic_reward", "intrinsic_value"), data["intrinsic"], strict=True
    ):
        logged = [step[name] for step in steps]
        assert_allclose(plotted, logged, 1e-3, 1e-6)
        summary = json.loads((episode / "episode.json").read_text())["summary"]
        assert_allclose(summary[name], sum(logged), atol=1e-4)
        assert all(f"{name}_per_step" in each for each in training_episodes(folder))
    charted = {name for name, _ in page_data(folder / "index.html")["metrics"]}
    assert {"intrinsic_reward_per_step", "intrinsic_value_per_step", "predictor_loss"} <= charted


def test_a_run_with_novelty_resumes_tests_and_exports(train, tmp_path):
    folder = train(**COUNTER, env_kwargs={"limit": 30}, training_state_size=2, max_timestep=18)
    assert last_report(folder)["update_count"] == 1  # Two rollouts warm up.
    with pytest.raises(tfrl.UserError, match="cannot go on"):
        tfrl.train(None, {"log_dir": folder, "resume": True, "intrinsic_reward": False})
    assert (
        tfrl.train(None, {"log_dir": folder, "resume": True, "max_timestep": 24}).global_step == 24
    )

    (row,) = tfrl.test(folder, {"episode_count": 1, "show_episodes": "none"}).episodes
    rig = Rig(**COUNTER, training_state_size=2)
    rig.global_agent.load(dict(np.load(max(folder.glob("checkpoints/step_*")))))
    expected = error_at(rig, *range(1, 31)).sum() / rig.network.reward_scales()[1]
    assert_allclose(row["intrinsic_reward"], expected, 1e-4)
    assert row["intrinsic_value_per_step"] != row["value_per_step"]

    tfrl.export(folder, tmp_path / "model")
    outputs = tf.saved_model.load(tmp_path / "model").signatures["serving_default"](
        observation=tf.ones((1, 1))
    )
    assert outputs["action"][0] == tfrl.load_policy(folder).act(np.ones(1, np.float32))
