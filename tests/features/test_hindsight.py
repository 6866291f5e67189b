"""Hindsight: the goals that it gives, what it refuses, and what it lets an agent learn."""

import collections
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal

from tests.support.agents import (
    last_report,
)
from tests.support.envs.basic import Goals
from tests.support.q_values import SMALL_UPDATES, QRig
from tests.support.rig import QUICK, player_data, spec_of
from tfrl.stats.pictures.heatmaps import FrameInputs
from tfrl.stats.pictures.value_plane import plane_heatmap

DDPG = SMALL_UPDATES | {"algorithm": "ddpg", "env_type": "tests.support.envs.basic:Steady"}
DQN = SMALL_UPDATES | {"algorithm": "dqn", "gamma": 0.5, "n_step": 1, "minibatch_size": 64}
DQN |= {"normalize_rewards": False}
DQN_LEARNS = DQN | {
    "compilation": "graph",
    "hidden_sizes": "32,32",
    "learning_rate": 0.01,
    "tau": 0.3,
}
DQN_LEARNS |= {"minibatch_count": 16, "environment_count": 8, "save_interval_step": 10**6}


class OffPolicyRig(QRig):
    def __init__(self, **flags):
        super().__init__(**DDPG | flags)
        self.groups = self.model.groups


def probe(name, **kwargs):
    return {"env_type": f"tests.support.envs.probes:{name}", "env_kwargs": kwargs}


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
    spec = spec_of("PointReach-v0")
    place = np.random.default_rng(0).random((5, 2), np.float32)
    episode = {"observation": place, "achieved_goal": place.copy(), "desired_goal": 0 * place}

    def values(seen, _):
        assert_allclose(seen["observation"], seen["achieved_goal"])
        return seen["achieved_goal"].sum(-1)

    views, critic = FrameInputs(episode, np.zeros((5, 0))), SimpleNamespace(values=values)
    heatmap = plane_heatmap(spec.observations, episode, [*range(5)], views, critic, ())
    assert [axis.label for axis in heatmap.axes] == ["position x", "position y"]


def test_td3_with_hindsight_shows_q_for_the_current_goal(train):
    flags = {"env_type": "PointReach-v0", "env_kwargs": {"reward_per_axis": True}}
    flags |= {"algorithm": "td3", "hindsight": True, "objective_attention": True}
    flags |= {"n_step": 3, "floating_n": True, "credit": "lambda", "max_episode_steps": 5}
    folder = train(**DDPG | flags, show_episodes="best")
    # At first the attention is even over the two objectives.
    assert last_report(folder)["attention_loss"] == pytest.approx(np.log(2), abs=0.02)
    assert "success" in last_report(folder) and "success" in train.output
    (heatmap,) = player_data(next(folder.glob("episodes/train*")))["heatmaps"]
    assert heatmap["title"] == "Value of each cell" and None not in heatmap["markers"][0]


def test_gymnasium_robotics_works_unchanged(train):
    flags = {"env_type": "PointMaze_UMaze-v3", "hindsight": True, "max_episode_steps": 8}
    last = last_report(train(**DDPG | flags))
    assert last["success"] == 0 and last["value_loss"] > 0.1  # Only hindsight has found rewards.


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


def test_dqn_with_hindsight_flips_the_bits(train):
    flags = {"hindsight": True, "gamma": 0.8, "max_timestep": 1920, "validation_episode_count": 20}
    last = last_report(train(**DQN_LEARNS | probe("FlipBits") | flags))
    assert last["validation_success"] >= 0.9 and 0.05 < last["exploration_epsilon"] < 0.2


class OwnGoalOnTheWay(Goals):
    """Ends on reaching its own goal, 4."""

    def observe(self):
        here = np.array([self.t], np.float32)
        return {"observation": here, "achieved_goal": here, "desired_goal": 0 * here + 4}

    def act(self, action):
        return (0.0, True) if self.t == 4 else (-1.0, False)


def test_an_ending_at_the_old_goal_does_not_hold_for_a_new_one(monkeypatch):
    env_type = "tests.features.test_hindsight:OwnGoalOnTheWay"
    rig = OffPolicyRig(env_type=env_type, hindsight=True, hindsight_probability=1)
    (relabeler,) = rig.group._relabelers
    source = next(x for x in vars(relabeler).values() if hasattr(x, "terminations"))
    # The last step's only later goal is the old one, so let the new goals count as missed.
    answers = iter([False, True])
    monkeypatch.setattr(source, "terminations", lambda goal, _: np.full(len(goal), next(answers)))
    steps = rig.group.replay.draw().trajectory
    assert (steps.final_observation["achieved_goal"][0] == 4).any()
    assert not steps.terminated[0].any()
