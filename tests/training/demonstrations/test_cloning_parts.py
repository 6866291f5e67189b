"""The parts of learning from demonstrations: the loss, the samples, DAgger and replay."""

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal

import tfrl
from tests.support.rig import Rig, spec_of
from tests.training.demonstrations.loading import load
from tfrl.algorithms.learning.demonstration_samples import DemonstrationSamples, returns_to_go
from tfrl.algorithms.learning.replay_layout import make_store
from tfrl.config.demonstrations import DemonstrationConfig
from tfrl.environment.supervisor import Supervisor
from tfrl.networks.distribution import ActionDistribution
from tfrl.runs.settings.resolve import resolve
from tfrl.spaces.actions import MASKED_LOGIT, Action
from tfrl.training.demonstrations.cloning import split_episodes
from tfrl.training.demonstrations.source import DemonstrationSource
from tfrl.training.worker_group import WorkerGroup


@pytest.mark.quick
@pytest.mark.parametrize("smoothing", [0, 0.2])
def test_the_loss_is_the_cross_entropy_over_legal_options_plus_the_scaled_error(smoothing):
    actions = spec_of("tests.support.envs.basic:Recall").actions
    policy = tf.constant([[np.log(3), MASKED_LOGIT, 0, 0.5, np.log(0.5)]], tf.float32)
    with tf.GradientTape() as tape:
        tape.watch(policy)
        shown, active = Action(tf.constant([[0]]), tf.constant([[-0.5]])), tf.ones((1, 2), bool)
        loss = ActionDistribution(actions, policy, active).imitation_loss(shown, smoothing)
    entropy = -(1 - smoothing / 2) * np.log(0.75) - smoothing / 2 * np.log(0.25)
    assert_allclose(loss, [entropy + 2], 1e-5)
    assert tape.gradient(loss, policy)[0, -1] == 0


@pytest.mark.quick
def test_returns_stop_at_a_termination_and_go_on_after_a_time_limit():
    config = resolve({"gamma": 0.5}).config.agent
    for terminates, expected in ((True, [2.75, 3.5, 3]), (False, [3.25, 4.5, 5])):
        (episode,) = load(
            "random", "tests.support.envs.basic:Counter", 1, env_kwargs={"terminates": terminates}
        )
        assert_allclose(returns_to_go(episode, config), expected)


@pytest.mark.quick
def test_whole_episodes_are_held_out_and_never_cut_for_memory():
    episodes = load("random", count=10)
    learned, held_out = split_episodes(episodes, 0.2)
    assert list(map(id, held_out)) == [id(episodes[4]), id(episodes[9])] and len(learned) == 8
    (start,), (end,) = split_episodes(load("random", "tests.support.envs.basic:Patches", 1), 0.1)
    assert (start.length, end.observation["observation"][0, 0]) == (54, 54)
    table = DemonstrationSamples(episodes, resolve({}).config.agent, 4, 1.0).table
    is_live, time = table.weight > 0, table.observation["observation"][..., 1]
    assert is_live.sum() == sum(each.length for each in episodes)
    assert_array_equal(table.restarts[is_live], time[is_live] == 0)


class Staying:
    def initial_state(self, width):
        return np.zeros((width, 0))

    def __call__(self, observation, mask, state):
        return np.array([[1.0, 0]]), None, state


def test_dagger_labels_the_states_that_the_driver_reaches():
    spec = spec_of("tests.support.envs.basic:Corridor")
    config = DemonstrationConfig("tests.support.rules:right", 1)
    source = DemonstrationSource(config, spec, 1, (), Supervisor(spec.config))
    (episode,) = source.play(1, Staying())
    assert episode.action.choices.all() and not np.ptp(episode.observation["observation"][:, 0])


@pytest.mark.parametrize(("coefficient", "smoothing"), [(0, 0), (5, 0), (5, 0.9)])
def test_the_cloning_term_pulls_towards_the_demonstrations(coefficient, smoothing):
    flags = {
        "env_type": "tests.support.envs.basic:Patches",
        "demonstrations": "tests.support.rules:right",
    }  # Unpaid.
    flags |= {"cloning_coefficient": coefficient, "label_smoothing": smoothing}
    flags |= {"critic_warmup_steps": 0, "initial_value_gain": 0, "entropy_coefficient": 0}
    rig = Rig(**flags, optimizer="sgd", learning_rate=0.02, max_gradient_norm=0)
    shown = load(flags["demonstrations"], "tests.support.envs.basic:Patches", 2)
    group = WorkerGroup(rig.global_agent, rig.workers, None, demonstrations=shown)
    first, second = (group.update(rig.collect().batch)["cloning_loss"] for _ in range(2))
    assert (first - second > 0.05) == (coefficient > 0 and not smoothing)


@pytest.mark.parametrize("share", [0.25, 0.5])
def test_demonstrations_fill_their_share_of_each_off_policy_minibatch(share):
    flags = {"algorithm": "dqn", "demonstrations": "random", "demonstration_share": share}
    flags |= {"minibatch_size": 8, "minibatch_count": 3, "replay_buffer_size": 40, "n_step": 2}
    rig = Rig(**flags, replay_priority="value_error", frame_stack=2, env_kwargs={"prize": 0})
    shown = load("tests.support.rules:right", count=3, frame_stack=2)
    store = make_store(rig.config, rig.spec)
    group = WorkerGroup(rig.global_agent, rig.workers, store, demonstrations=shown)
    for _ in range(6):  # Several times the store's size.
        group.receive([rig.collect()])
    drawn = group.replay.draw()
    is_shown = drawn.ids[0] < 0
    assert [is_shown[i::3].mean() for i in range(3)] == [share] * 3
    assert drawn.trajectory.action.choices[0, is_shown].all()
    assert drawn.reward[:, is_shown].max() == 3


@pytest.mark.quick
@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"algorithm": "bc"}, "BC clones --demonstrations"),
        (
            {"demonstrations": "random", "algorithm": "bc", "replay_mean": 1},
            "BC does not work with --replay_mean",
        ),
        ({"demonstrations": "random", "ensemble_repeats": "1,2"}, "which member"),
    ],
)
def test_what_cannot_combine_is_refused(flags, message):
    with pytest.raises(tfrl.UserError, match=message):
        resolve(flags)
