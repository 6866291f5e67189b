"""DDPG and TD3, with objectives and groups."""

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal
from optree import tree_map

import tfrl
from tests.support.agents import last_report, moved_by
from tests.support.q_values import SMALL_UPDATES, QRig, make_constant
from tests.support.rig import Rig, spec_of
from tests.support.weights import last_weights
from tfrl.algorithms.acting.agent import CompiledPolicy
from tfrl.algorithms.learning.replay_layout import make_store
from tfrl.algorithms.ops import q_losses
from tfrl.environment.groups import plan_groups
from tfrl.experience.replay.priorities import MIN_PRIORITY
from tfrl.networks.numpy_policy import NumpyPolicy
from tfrl.runs.settings.resolve import resolve
from tfrl.training.worker_group import WorkerGroup

DDPG = SMALL_UPDATES | {"algorithm": "ddpg", "env_type": "tests.support.envs.basic:Steady"}
LEARNS = DDPG | {
    "hidden_sizes": "32",
    "replay_start": 200,
    "minibatch_count": 16,
    "minibatch_size": 64,
    "learning_rate": 0.01,
    "max_timestep": 480,
    "save_interval_step": 10**6,
}
TD3 = {"algorithm": "td3", "minibatch_count": 2, "minibatch_size": 8, "replay_start": 16}


class OffPolicyRig(QRig):
    def __init__(self, **flags):
        super().__init__(**DDPG | flags)
        self.groups = self.model.groups


def stored_priorities(**flags):
    """A TD3 group, after one rollout has entered its store with measured priorities."""
    flags |= {"replay_priority": "value_error", "replay_new_priority": "measured"}
    with Rig(**TD3 | {"batch_size": 10, "replay_buffer_size": 500} | flags) as rig:
        store = make_store(rig.config, rig.spec)
        WorkerGroup(rig.global_agent, rig.workers, store).receive([rig.collect()])
    drawn = store.draw(50, 1, np.random.default_rng(0))
    return rig, drawn, store.storage.priority[store.storage.find(drawn.ids[0])[2]] - MIN_PRIORITY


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
    for critic, value in zip(rig.groups[0].target_critics, (18, 6), strict=False):
        make_constant(critic, value)
    assert set(rig.critic_losses().estimates.target.numpy().tolist()) == targets


def test_floating_n_draws_every_length_alike():
    flags = {"env_type": "Pendulum-v1", "max_episode_steps": 16, "n_step": 3, "floating_n": True}
    stored = OffPolicyRig(**flags, minibatch_size=3000).transitions().stored
    is_far_from_the_end = stored.ids[-1].numpy() >= 0
    lengths = stored.trajectory.truncated.numpy().argmax(0)[is_far_from_the_end]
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
    rig = OffPolicyRig(policy_delay=2, target_update_interval=3, **flags)
    rig.global_agent.global_step = 10
    first = [each.numpy() for each, _ in rig.network.model.target_pairs]
    moves = [moved_by(rig.update, rig, ["critic", "actor", "target"]) for _ in range(3)]
    assert moves == [["critic"], ["critic", "actor"], ["critic", "target"]]
    for old, (target, online) in zip(first, rig.network.model.target_pairs, strict=True):
        assert_allclose(target.numpy(), 0.875 * old + 0.125 * online.numpy(), atol=1e-6)
    with_actor, without = rig.update(), rig.update()
    assert with_actor.keys() - without.keys() == {"policy_loss"} and without["tau"] == 0.125


@pytest.mark.parametrize(
    ("flags", "steps"),
    [({"replay_start": 20, "minibatch_count": 3}, 2 * 3), ({"update_at_episode_end": True}, 8)],
    ids=str,
)
def test_the_cadence(train, flags, steps):
    """Three rollouts of 16 steps, in which 8 episodes end."""
    assert last_weights(train(**DDPG | flags, max_timestep=48))["optimizer/critic/0"] == steps


def test_exploration_noise():
    actions = spec_of(DDPG["env_type"]).actions

    def source(**flags):
        config = resolve(DDPG | {"environment_count": 2, "action_noise_scale": 0.5} | flags).config
        return config.agent.algorithm.make_noise(
            config.agent.settings, actions, np.random.default_rng(0), 2, 0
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


def test_its_encoders_rest():
    flags = {"encoder_trainable_steps": 16, "encoder_frozen_steps": 16, "hidden_sizes": "8,8"}
    rig = OffPolicyRig(env_type="Pendulum-v1", max_episode_steps=4, **flags)
    encoders = ["actor/group_0/policy/encoder_0", "critic/group_0/q_0/encoder_0"]
    hidden = ["actor/group_0/policy/hidden", "critic/group_0/q_0/hidden"]
    assert moved_by(rig.update, rig, encoders + hidden) == encoders + hidden
    rig.global_agent.global_step = 16
    assert moved_by(rig.update, rig, encoders + hidden) == hidden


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
    make_constant(rig.groups[0].target_critics[0], 18)
    make_constant(rig.groups[0].critics[0], 3)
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
    make_constant(rig.groups[0].critics[0], 1, 2)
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
    make_constant(group.critics[0], 4, 8)
    make_constant(group.attention, *logits[0])
    with tf.GradientTape(persistent=True) as tape:
        policy_loss, terms = rig.actor_loss(), rig.critic_losses().losses
    assert_allclose(policy_loss, -(0.5 * 4 + 1.5 * 8), 1e-6)
    attention, critic = (each.head.bias.value for each in (group.attention, group.critics[0]))
    assert tape.gradient(policy_loss, attention) is None
    by_attention, by_critic = tape.gradient(terms["attention_loss"], [attention, critic])
    assert np.any(by_attention) and by_critic is None


def test_a_group_has_its_members_observations_actions_and_objectives():
    flags = {"env_type": "PointReach-v0", "env_kwargs": {"agent_count": 2, "reward_per_axis": True}}
    rig = OffPolicyRig(**flags, agent_groups="7,3", max_episode_steps=4, history_input=True)
    second, first = (each.actor.group for each in rig.network.model.networks.groups)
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
        "compilation": "xla",
        "policy_delay": 2,
        "minibatch_count": 64,
        "validation_episode_count": 0,
    }
    policy = tfrl.load_policy(train(**LEARNS | flags))
    assert policy.act(np.zeros(1)) == pytest.approx([0.25], abs=0.12)


def test_td3s_groups_learn_with_curiosity_and_a_frozen_encoder(train):
    flags = {
        "env_type": "tests.support.envs.basic:Pair",
        "agent_groups": "0,1",
        "algorithm": "td3",
        "compilation": "graph",
        "validation_episode_count": 10,
    }
    flags |= {"replay_priority": "curiosity", "thread_count": 2, "replay_fresh_fraction": 0.25}
    flags |= {"encoder_trainable_steps": 350, "encoder_frozen_steps": 50}
    assert last_report(train(**LEARNS | flags))["validation_extrinsic_reward"] > -0.25


def test_images_and_users_layers_serve_it_too(train):
    for flags in (
        {
            "env_type": "tests.support.envs.basic:SteadyPicture",
            "parameters_type": "float64",
            "show_episodes": "best",
            "max_episode_steps": 4,
        },
        {"network_configuration": "examples/gated_network.py:Gated", "epoch_count": 2},
    ):
        folder = train(str(len(flags)), **DDPG | flags, max_timestep=16)
        assert (
            last_weights(folder)["optimizer/critic/0"] >= 1
            and last_report(folder)["value_loss"] > 0
        )
        assert "could not" not in train.output
    assert "--epoch_count does nothing without --algorithm=ppo" in train.output


def test_td3s_new_priorities_are_its_own_td_errors():
    rig, drawn, priorities = stored_priorities(
        env_type="tests.support.envs.basic:Steady", twin_critics=False
    )
    assert_allclose(priorities, 1, atol=0.1)  # A reward of 1, and Q values near 0.
    losses = rig.global_agent.held_out_losses(drawn)
    assert_allclose(np.mean(priorities**2), losses["value_loss"], rtol=1e-4)


def test_errors_of_opposite_sign_do_not_cancel_in_a_priority():
    _, drawn, priorities = stored_priorities(
        env_type="tests.support.envs.basic:Tradeoff", objective_weights="1,-1"
    )
    assert_allclose(priorities, np.abs(drawn.components[0]).sum(1), atol=0.15)


@pytest.mark.parametrize("env_type", ["tests.support.envs.basic:Steady", "Pendulum-v1"])
def test_td3s_warm_up_is_uniform_whatever_the_actor_says(env_type):
    flags = {"environment_count": 20, "batch_size": 10, "replay_start": 200}
    with Rig(**TD3 | flags, env_type=env_type) as rig:
        rig.network.variables["actor/group_0/policy/head/1"].assign([5.0])
        warm_up, later = (rig.collect().batch.trajectory.action.numbers for _ in range(2))
    assert np.histogram(warm_up, 4, (-1, 1))[0].min() > 30 and np.abs(warm_up).max() <= 1
    assert later.mean() > 0.9
