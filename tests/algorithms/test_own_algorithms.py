"""A user's own algorithm."""

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal

import tfrl
from tests.algorithms.own_classes import SGD, change_of, own
from tests.support.agents import last_report, moved_by
from tests.support.rig import ReplayRig, Rig
from tests.support.weights import last_weights
from tfrl.runs.settings.resolve import resolve, unused_flags


def test_an_algorithm_is_trained_tested_drawn_and_exported(train, command):
    folder = train(algorithm="tests/support/components.py:Stateful", show_episodes="best")
    assert "Stateful on tests.support.envs.basic:Corridor" in train.output
    assert last_report(folder)["updates"] == 1.5
    assert list(folder.glob("episodes/*/episode.gif"))
    assert command("test", log_dir=folder, episode_count=2, show_episodes="none")[0] == 0
    served = tf.saved_model.load(str(tfrl.export(folder))).signatures["serving_default"]
    observation = np.float32([2, 1])
    exported = served(observation=tf.constant(observation[None]))["action"][0]
    assert exported == tfrl.load_policy(folder).act(observation)


@pytest.mark.quick
def test_an_algorithms_defaults_yield_to_the_command_line():
    flags = {"preset": "none", "algorithm": own("Reinforce")}
    assert resolve(flags).config.returns.gamma == 0.75
    assert resolve(flags | {"gamma": 0.5}).config.returns.gamma == 0.5


def test_algorithm_kwargs_reach_the_constructor():
    plain = change_of(algorithm=own("Reinforce"))
    doubled = change_of(algorithm=own("Reinforce"), algorithm_kwargs={"scale": 2})
    assert np.abs(plain).max() > 0.01
    assert_allclose(doubled, 2 * plain, atol=1e-6)


def test_a2c_can_be_written_through_the_public_seam():
    flags = {"gamma": 0.9, "entropy_coefficient": 0.1, "normalize_advantages": False}
    built_in = change_of(algorithm="a2c", value_coefficient=1, **flags)
    assert_allclose(change_of(algorithm=own("Reinforce"), **flags), built_in, atol=1e-6)


@pytest.mark.parametrize("compilation", ["eager", "graph"])
def test_minimize_trains_what_it_is_told_to_and_when(compilation):
    rig = Rig(algorithm=own("TwoPhases"), compilation=compilation, **SGD)
    moves = [moved_by(rig.learn, rig, ["actor", "critic"]) for _ in range(3)]
    assert moves == [["critic"], ["actor", "critic"], ["critic"]]


def test_an_algorithms_own_critic_is_trained_beside_the_networks():
    rig = Rig(algorithm=own("OwnCritic"))
    rig.learn(2)
    optimizers = rig.global_agent.learner.optimizers
    assert [optimizers.step_count(k) for k in ("actor", "critic", "algorithm_critic")] == [2] * 3


def test_a_critics_own_step_is_left_out_of_replay_by_flag():
    rig = ReplayRig(algorithm=own("TwoPhases"), train_critic_when_replaying=False).fill()
    rig.learn()
    before = rig.weights("critic"), rig.weights("actor")
    assert len(rig.replay_due()) > 1
    assert_array_equal(rig.weights("critic"), before[0])
    assert (rig.weights("actor") != before[1]).any()


def test_an_off_policy_algorithm_learns_the_true_action_values(train):
    flags = {
        "env_type": "tests.support.envs.basic:Bandit",
        "compilation": "graph",
        "learning_rate": 0.05,
    }
    flags |= {"replay_start": 32, "minibatch_size": 32, "minibatch_count": 8, "max_timestep": 320}
    folder = train(algorithm=own("SoftQ"), normalize_rewards=False, max_gradient_norm=0.5, **flags)
    weights = last_weights(folder)
    assert_allclose(weights["algorithm_q/1"], [0.5, 0.5], atol=0.15)
    assert tfrl.test(folder, {"episode_count": 20, "show_episodes": "none"}).mean_return == 1


def test_own_variables_and_frozen_policies_resume_bit_for_bit(train):
    flags = {"algorithm": own("Stateful"), "loss_terms": own("Tracker"), "env_type": "CartPole-v1"}
    flags |= {"batch_size": 2, "learning_rate": 0.05, "validation_episode_count": 0}
    unbroken = last_weights(train("unbroken", **flags, max_timestep=12))
    train(**flags, max_timestep=8)
    resumed = last_weights(train(**flags, max_timestep=12, resume=True))
    assert unbroken["algorithm_updates/0"] == 3 and resumed.keys() == unbroken.keys()
    for name, values in unbroken.items():
        assert_array_equal(resumed[name], values, name)


def test_a_flag_among_an_algorithms_defaults_is_never_called_unused(monkeypatch):
    flags = {"preset": "none", "algorithm": own("Reinforce"), "clip_range": 0.3}
    assert unused_flags(resolve(flags)) == {"clip_range": "algorithm=ppo"}
    monkeypatch.setattr(resolve(flags).config.agent.algorithm, "defaults", {"clip_range": 0.1})
    assert unused_flags(resolve(flags)) == {}
