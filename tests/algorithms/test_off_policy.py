"""DDPG and TD3, with hindsight, objectives and groups."""

import collections
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
import tensorflow as tf
from gymnasium.utils.env_checker import check_env
from numpy.testing import assert_allclose, assert_array_equal
from optree import tree_map

import tfrl
from tests.support.envs.basic import Goals
from tests.support.q_values import SMALL_UPDATES, QRig, make_constant
from tests.support.rig import player_data, rows, spec_of
from tfrl.algorithms.acting.agent import CompiledPolicy
from tfrl.algorithms.ops import q_losses
from tfrl.environment.groups import plan_groups
from tfrl.networks.numpy_policy import NumpyPolicy
from tfrl.runs.settings.resolve import resolve
from tfrl.stats.pictures.heatmaps import FrameInputs
from tfrl.stats.pictures.value_plane import plane_heatmap

DDPG = SMALL_UPDATES | {"algorithm": "ddpg", "env_type": "tests.support.envs.basic:Steady"}
LEARNS = DDPG | {
    "compilation": "xla",
    "hidden_sizes": "32,32",
    "replay_start": 200,
    "minibatch_count": 16,
    "minibatch_size": 64,
    "learning_rate": 0.003,
    "validation_episode_count": 10,
    "save_interval_step": 10**6,
}


class OffPolicyRig(QRig):
    def __init__(self, **flags):
        super().__init__(**DDPG | flags)
        self.groups = self.model.groups


@pytest.mark.parametrize(
    ("n", "trace_decay", "expected"),
    [
        (2, 1, (1, 0.25, 1.25)),
        (3, 1, (1.5, 0.125, 2)),
        (2, 0.5, (1.5, 0.125, 1.625)),
        (3, 0.5, (1.6875, 0.03125, 1.8125)),
    ],
)
@pytest.mark.quick
def test_return_targets_match_their_worked_examples(n, trace_decay, expected):
    def target(last_value, terminated=False):
        values = [2.0, 1.0, 4.0]
        values[n - 1] = last_value
        ends = tf.constant(np.arange(3) == n - 1)[:, None]
        rows = SimpleNamespace(steps=tf.ones((3, 1)), terminated=ends & terminated, truncated=ends)
        reward, value = (tf.reshape(each, (3, 1, 1)) for each in ([1.0, 0.0, 2.0], values))
        return float(q_losses.return_target(reward, value, rows, 0.5, trace_decay)[0, 0])

    assert (target(0), target(1) - target(0), target([2, 1, 4][n - 1])) == expected
    assert target(9, terminated=True) == target(0)


@pytest.mark.parametrize(
    ("flags", "targets"),
    [
        ({}, {10}),
        ({"n_step": 3}, {10, 6, 4}),  # It shortens at an episode's end.
        ({"n_step": 2, "credit": "lambda", "gae_lambda": 0.25}, {10, 9}),
        ({"algorithm": "td3"}, {4}),
        ({"twin_critics": True, "action_repeat": 2}, {3, 4}),
    ],
    ids=str,
)
def test_the_target_bootstraps_from_the_lower_target_critic(flags, targets):
    rig = OffPolicyRig(gamma=0.5, minibatch_size=99, **flags)
    for critic, value in zip(rig.groups[0].target.critics, (18, 6), strict=False):
        make_constant(critic, value)
    assert set(rig.critic_losses().estimates.target.numpy().tolist()) == targets


def test_floating_n_draws_every_length_alike():
    flags = {"env_type": "Pendulum-v1", "max_episode_steps": 16, "n_step": 3, "floating_n": True}
    stored = OffPolicyRig(**flags, minibatch_size=3000).group.replay.draw()
    is_far_from_the_end = stored.ids[-1] >= 0
    lengths = stored.trajectory.truncated.argmax(0)[is_far_from_the_end]
    assert_allclose(np.bincount(lengths) / len(lengths), [1 / 3] * 3, atol=0.04)


def test_target_actions_are_smoothed_within_their_clip():
    smoothed = q_losses.smoothed(tf.constant([0, 0, 0.9]), tf.constant([1.0, -9, 1]), 0.2, 0.5)
    assert_allclose(smoothed, [0.2, -0.5, 1])

    def target(noise, **flags):
        return OffPolicyRig(**flags).critic_losses(noise=noise).estimates.target

    assert_array_equal(target(1), target(0))
    assert_allclose(target(3, target_noise=0.1), target(9, target_noise=1, target_noise_clip=0.3))
    assert not np.allclose(target(3, target_noise=0.1), target(0), atol=1e-5)


@pytest.mark.quick
def test_the_actor_and_the_targets_move_at_their_own_pace():
    flags = {"tau": 0.5, "tau_schedule": "stepwise", "tau_decay_steps": 10, "tau_decay_rate": 0.25}
    rig, moves = OffPolicyRig(policy_delay=2, target_update_interval=3, **flags), []
    rig.global_agent.global_step, group = 10, rig.groups[0]
    first = [each.numpy() for each, _ in group.target_pairs]
    for _ in range(3):
        before = {k: rig.weights(k) for k in ("critic", "actor", "target")}
        metrics = rig.update()
        moves.append([name for name, was in before.items() if (rig.weights(name) != was).any()])
    assert moves == [["critic"], ["critic", "actor"], ["critic", "target"]]
    assert metrics["tau"] == 0.125 and np.isfinite(list(metrics.values())).all()
    for old, (target, online) in zip(first, group.target_pairs, strict=True):
        assert_allclose(target.numpy(), 0.875 * old + 0.125 * online.numpy(), atol=1e-6)


@pytest.mark.parametrize(
    ("flags", "steps"),
    [({"replay_start": 20}, 3 * 3), ({"update_at_episode_end": True}, 3 * 12)],
    ids=str,
)
def test_the_cadence(train, flags, steps):
    folder = train(
        **DDPG | {"minibatch_count": 3, "max_timestep": 64, "compilation": "graph"} | flags
    )
    assert np.load(folder / "checkpoints/step_000000064.npz")["optimizer/critic/0"] == steps


def test_exploration_noise():
    actions = spec_of(DDPG["env_type"]).actions

    def source(**flags):
        config = resolve(DDPG | {"environment_count": 2, "action_noise_scale": 0.5} | flags).config
        return config.agent.algorithm.make_noise(
            config.agent, actions, np.random.default_rng(0), 2, 0
        )

    def draw(noise):
        return noise.draw((5000, 2), float)[..., 0]

    def correlation(values):
        return np.corrcoef(values[1:, 0], values[:-1, 0])[0, 1]

    assert abs(correlation(draw(source()))) < 0.05
    drifting = draw(source(action_noise="ornstein_uhlenbeck", action_noise_reversion=0.3))
    assert (correlation(drifting), drifting.std()) == pytest.approx((0.7, 1), abs=0.05)
    fading = source(action_noise_decay=0.5)
    fading.count(np.array([[True, False], [True, False]]))
    assert_allclose(draw(fading).std(0), [0.25, 1], rtol=0.05)
    drawn = draw(source(replay_start=4000))
    assert np.abs(drawn[:2000]).max() <= 1 < np.abs(drawn[2000:]).max()
    assert drawn[:2000].std() == pytest.approx(3**-0.5, 0.03)
    taken = OffPolicyRig(action_noise_scale=0.01).collect().batch.trajectory.action.numbers
    assert 0.005 < taken.std() < 0.02


@pytest.mark.parametrize("frame_stack", [1, 2])
def test_hindsight_takes_a_later_goal_and_recomputes_reward_and_termination(frame_stack):
    flags = {
        "env_type": "tests.support.envs.basic:Goals",
        "hindsight": True,
        "hindsight_probability": 0.7,
    }
    flags |= {"n_step": 3, "extrinsic_reward_manipulator": "scale:2", "frame_stack": frame_stack}
    rig = OffPolicyRig(**flags, minibatch_size=4000, replay_priority="value_error")
    stored = rig.group.replay.draw()
    steps, is_new = stored.trajectory, stored.ids[0] < 0
    goal, later_goal = (x["desired_goal"][0].reshape(4000, -1) for x in steps[:2])
    reached = steps.final_observation["achieved_goal"][0].reshape(4000, -1)[:, -1]
    assert is_new.mean() == pytest.approx(0.7, abs=0.03) and (goal[~is_new] == 99).all()
    assert_array_equal(goal, later_goal)
    pairs = collections.Counter(
        zip(reached[is_new].tolist(), goal[is_new, 0].tolist(), strict=True)
    )
    assert set(pairs) == {(a, b) for a in range(1, 5) for b in range(a, 5)}
    assert_array_equal(stored.reward[0], np.where(reached == goal[:, 0], 0, -2))
    assert_array_equal(steps.terminated[0], reached == goal[:, 0])
    assert (steps.terminated | steps.truncated)[0, is_new].all()

    rig = OffPolicyRig(**flags | {"hindsight_probability": 1}, replay_priority="value_error")
    before = [each.copy() for each in rig.store.storage.arrays]
    rig.update()
    for old, new in zip(before, rig.store.storage.arrays, strict=True):
        assert_array_equal(old, new)


def test_under_hindsight_both_goals_share_their_moments():
    rig = OffPolicyRig(
        env_type="tests.support.envs.basic:Goals", hindsight=True, normalize_observations=True
    )
    rig.global_agent.observe(rig.collect().batch)
    inputs = rig.network.inputs
    goals = tf.constant([[1.0], [2.0]])
    assert_array_equal(inputs["desired_goal"](goals), inputs["achieved_goal"](goals))
    assert inputs["desired_goal"].moments.mean.numpy() == (1.5 + 99) / 2


def test_hooks_get_goals_of_their_own_type_and_are_compared_with_step(train, monkeypatch):
    flags = DDPG | {"env_type": "tests.support.envs.basic:Goals", "hindsight": True}
    whole = gym.spaces.Dict(
        dict.fromkeys(Goals.observation_space, gym.spaces.Box(0, 99, (1,), int))
    )
    monkeypatch.setattr(Goals, "observation_space", whole)
    monkeypatch.setattr(Goals, "compute_reward", lambda _, a, d, info: -1.0 * (a ^ d).any(-1))
    train("agrees", **flags)
    assert "another task" not in train.output
    monkeypatch.setattr(Goals, "act", lambda *_: (10.0, False))
    train("differs", **flags, strict_contract=False)
    assert "compute_reward() gives -1 where step() gives 10" in train.output


def test_the_heatmap_moves_an_achieved_goal_with_the_observation_that_it_repeats():
    spec, generator = (
        OffPolicyRig(env_type="PointReach-v0", max_episode_steps=4).spec,
        np.random.default_rng(0),
    )
    place = generator.random((5, 2), np.float32)
    episode = {"observation": place, "achieved_goal": place.copy(), "desired_goal": 0 * place}

    def values(seen, _):
        assert_allclose(seen["observation"], seen["achieved_goal"])
        return seen["achieved_goal"].sum(-1)

    views, critic = FrameInputs(episode, np.zeros((5, 0))), SimpleNamespace(values=values)
    heatmap = plane_heatmap(spec.observations, episode, [*range(5)], views, critic, ())
    assert [axis.label for axis in heatmap.axes] == ["position x", "position y"]


def test_its_encoders_rest():
    flags = {"encoder_trainable_steps": 16, "encoder_frozen_steps": 16, "hidden_sizes": "8,8"}
    rig = OffPolicyRig(env_type="Pendulum-v1", max_episode_steps=4, **flags)
    blocks = [
        f"{side}/{block}"
        for side in ("actor/group_0/policy", "critic/group_0/q_0")
        for block in ("encoder_0", "hidden")
    ]
    for rig.global_agent.global_step, expected in ((0, [True] * 4), (16, [False, True] * 2)):
        before = [rig.weights(each) for each in blocks]
        rig.update()
        assert [
            (rig.weights(k) != was).any() for k, was in zip(blocks, before, strict=True)
        ] == expected


def test_start_up_shows_what_counts_and_warns_of_what_does_not(train):
    idle = {"hindsight_probability": 0.5, "gae_lambda": 0.5, "action_noise_reversion": 0.5}
    idle |= {"target_noise_clip": 0.1, "use_GAE": True}
    flags = {
        "env_type": "tests.support.envs.basic:Pair",
        "normalize_rewards": True,
        "replay_start": 99,
    }
    train(**DDPG | idle | flags, encoder_frozen_steps=2, encoder_trainable_steps=2)
    assert all(f"--{name} does nothing" in train.output for name in idle)
    for text in (
        "--normalize_rewards=true",
        "Each has its own: observation, the reward. Shared: -",
        "ends before it learns",
        "shorter periods",
    ):
        assert text in train.output


def test_priorities_values_and_held_out_losses_come_from_the_critic():
    flags = {"replay_priority": "value_error", "minibatch_count": 2, "minibatch_size": 200}
    rig = OffPolicyRig(**flags, gamma=0.5, learning_rate=0, tau=0, replay_hold_out=0.4)
    make_constant(rig.groups[0].target.critics[0], 18)
    make_constant(rig.groups[0].online.critics[0], 3)
    metrics, storage = rig.update(), rig.store.storage
    assert metrics["value_loss"] == metrics["held_out_value_loss"] == 49
    drawn = storage.rows_of(
        storage.trajectories.entries[~storage.trajectories.entries["is_held_out"]]
    )
    found = [storage.steps.value[drawn], storage.steps.target[drawn], storage.priority[drawn]]
    assert_allclose(np.transpose(found), [[3, 10, 7.001]] * len(drawn), 1e-6)


def test_curiosity_is_the_inverse_models_error_on_the_clipped_action():
    rig = OffPolicyRig(
        replay_priority="curiosity", action_noise_scale=1, learning_rate=0, minibatch_size=400
    )
    guess = rig.network.inverse.embedding.layers[-1]
    guess.kernel.assign(0 * guess.kernel)
    assert rig.update()["inverse_loss"] > 0
    storage = rig.store.storage
    held = storage.rows_of(storage.trajectories.entries)
    expected = np.square(storage.steps.action.numbers[held, 0].clip(-1, 1) / 2) + 0.001
    assert_allclose(storage.priority[held], expected, 1e-5)


def test_each_objective_has_its_own_target_and_the_actor_a_weighted_sum():
    flags = {
        "env_type": "tests.support.envs.basic:Tradeoff",
        "objective_weights": "3,1",
        "action_noise_scale": 1e-6,
    }
    rig = OffPolicyRig(**flags, extrinsic_reward_manipulator="scale:4")
    make_constant(rig.groups[0].online.critics[0], 1, 2)
    terms, estimates = rig.critic_losses()
    assert_allclose(terms["value_loss"], 2**2 + 3**2, 1e-4)
    assert_allclose([estimates.value, estimates.target], [[5] * 16, [-4] * 16], 1e-4)
    assert_allclose(rig.actor_loss(), -5)


def test_attention_learns_the_share_of_the_error_and_is_detached_from_the_policy():
    logits = tf.math.log([[0.25, 0.75]])
    expected = -(0.8 * np.log(0.25) + 0.2 * np.log(0.75))
    assert_allclose(q_losses.attention_loss(logits, tf.constant([[-4.0, 1]])), [expected], 1e-6)
    rig = OffPolicyRig(env_type="tests.support.envs.basic:Tradeoff", objective_attention=True)
    group = rig.groups[0]
    make_constant(group.online.critics[0], 4, 8)
    make_constant(group.attention, *logits[0])
    with tf.GradientTape(persistent=True) as tape:
        policy_loss, terms = rig.actor_loss(), rig.critic_losses().losses
    assert_allclose(policy_loss, -(0.5 * 4 + 1.5 * 8), 1e-6)
    attention, critic = (
        each.layers[-1].bias.value for each in (group.attention, group.online.critics[0])
    )
    assert tape.gradient(policy_loss, attention) is None
    by_attention, by_critic = tape.gradient(terms["attention_loss"], [attention, critic])
    assert np.any(by_attention) and by_critic is None


def test_a_group_has_its_members_observations_actions_and_objectives():
    flags = {"env_type": "PointReach-v0", "env_kwargs": {"agent_count": 2, "reward_per_axis": True}}
    rig = OffPolicyRig(**flags, agent_groups="7,3", max_episode_steps=4, history_input=True)
    second, first = (each.group for each in rig.groups)
    assert (first.numbers.tolist(), second.numbers.tolist()) == ([0, 1], [2, 3])
    assert second.entries["desired_goal"].tolist() == [False, False, True, True]
    assert ([1, 2, 4, 8] @ second.objectives).tolist() == [4, 8]
    (joint,) = plan_groups((), rig.spec)
    assert ([1, 2, 4, 8] @ joint.objectives).tolist() == [5, 10] and len(joint.numbers) == 4

    trajectory = rig.collect().batch.trajectory
    seen, mask = tree_map(lambda x: x[:, 0], (trajectory.observation, trajectory.mask))
    mirror, state = NumpyPolicy(rig.network, True), np.zeros((8, 0), np.float32)
    policy, value, _ = mirror(seen, mask, state)
    theirs = CompiledPolicy(rig.global_agent, True)(seen, mask, state)
    assert_allclose(np.hstack([policy, value]), np.hstack(theirs[:2]), atol=1e-6)
    seen["desired_goal"][:, 1] += 1
    assert (mirror(seen, mask, state)[0] != policy).all(0)[:4].tolist() == [False] * 2 + [True] * 2


def test_objective_weights_decide_the_tradeoff(train):
    flags = {
        "env_type": "tests.support.envs.basic:Tradeoff",
        "objective_weights": "3,1",
        "max_timestep": 1200,
    }
    policy = tfrl.load_policy(train(**LEARNS | flags))
    assert policy.act(np.zeros(1)) == pytest.approx([0.25], abs=0.12)


def test_groups_learn_with_curiosity_and_a_frozen_encoder(train):
    flags = {
        "env_type": "tests.support.envs.basic:Pair",
        "agent_groups": "0,1",
        "max_timestep": 1600,
    }
    flags |= {"replay_priority": "curiosity", "thread_count": 2, "replay_fresh_fraction": 0.25}
    flags |= {"encoder_trainable_steps": 300, "encoder_frozen_steps": 200}
    assert (
        rows(train(**LEARNS | flags) / "metrics.jsonl")[-1]["validation_extrinsic_reward"] > -0.25
    )


def test_td3_with_hindsight_reaches_its_goals_and_shows_q_for_the_current_one(train):
    flags = {"env_type": "PointReach-v0", "env_kwargs": {"reward_per_axis": True}, "gamma": 0.9}
    flags |= {"algorithm": "td3", "hindsight": True, "objective_attention": True, "tau": 0.05}
    flags |= {"n_step": 3, "floating_n": True, "credit": "lambda", "minibatch_size": 128}
    flags |= {"max_timestep": 6000, "max_episode_steps": 20, "replay_buffer_size": 10_000}
    folder = train(**LEARNS | flags | {"show_episodes": "best", "normalize_observations": True})
    last = rows(folder / "metrics.jsonl")[-1]
    assert last["validation_success"] >= 0.6 and last["success"] > 0 and "success" in train.output
    (heatmap,) = player_data(next(folder.glob("episodes/train*")))["heatmaps"]
    assert heatmap["title"] == "Value of each cell" and None not in heatmap["markers"][0]


def test_images_and_users_layers_serve_it_too(train):
    for flags in (
        {
            "env_type": "tests.support.envs.basic:SteadyPicture",
            "parameters_type": "float64",
            "show_episodes": "best",
        },
        {"network_configuration": "examples/gated_network.py:Gated", "epoch_count": 2},
    ):
        folder = train(str(len(flags)), **DDPG | flags)
        assert rows(folder / "metrics.jsonl")[-1]["value_loss"] > 0
        assert "could not" not in train.output
    assert "--epoch_count does nothing without --algorithm=ppo" in train.output


def test_the_reaching_world():
    env = gym.make("PointReach-v0", render_mode="rgb_array").unwrapped
    check_env(env)
    seen, _ = env.reset(seed=0)
    for _ in range(20):
        seen, reward, _, _, info = env.step((seen["desired_goal"] - seen["observation"]) / 0.15)
    assert (reward, info) == (0, {"is_success": True})
    per_axis = gym.make("PointReach-v0", reward_per_axis=True).unwrapped
    assert per_axis.compute_reward(np.array([[0, 0.1]]), np.zeros((1, 2)), {}).tolist() == [
        [0, -0.5]
    ]


def test_gymnasium_robotics_works_unchanged(train):
    flags = {"env_type": "PointMaze_UMaze-v3", "hindsight": True, "max_episode_steps": 8}
    last = rows(train(**DDPG | flags) / "metrics.jsonl")[-1]
    assert last["success"] == 0 and last["value_loss"] > 0.1  # Only hindsight has found rewards.
