"""Where rollouts are cut into composite batches, and what those hold."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.support.rig import Rig

COUNTER = {"env_type": "tests.support.envs.basic:Counter", "environment_count": 1, "replay_mean": 1}


def composites(rig, rollouts):
    return [each for _ in range(rollouts) for each in rig.collect().composites]


def seen(observation):
    return observation["observation"].ravel().tolist()


@pytest.mark.quick
def test_composites_span_batches_and_end_at_an_episode_or_their_length():
    rig = Rig(**COUNTER, env_kwargs={"limit": 7}, batch_size=3, composite_batch_size=5)
    found = composites(rig, 4)
    first, second = [0, 1, 2, 3, 4], [5, 6]
    assert [seen(each.steps.observation) for each in found] == [first, second, first]
    assert [seen(each.beyond) for each in found] == [[5], [7], [5]]
    assert [each.ends_episode for each in found] == [False, True, False]
    assert found[0].episode == found[1].episode != found[2].episode
    assert found[1].steps.reward.tolist() == [6, 7]


def test_a_non_episodic_head_gets_the_observation_after_the_reset():
    rig = Rig(**COUNTER, batch_size=3, intrinsic_reward=True)
    assert composites(rig, 1) == []
    assert [seen(each.beyond) for each in composites(rig, 2)] == [[3, 0]] * 2


def test_a_lost_life_keeps_its_true_next_observation():
    rig = Rig(
        **COUNTER | {"env_type": "tests.support.envs.basic:Lives", "terminal_on_life_loss": True}
    )
    assert [seen(each.beyond) for each in composites(rig, 1)] == [[2], [4], [6], [2]]


@pytest.mark.parametrize("backend", ["graph", "gymnasium", "envpool"])
def test_composites_hold_each_step_once_and_no_reset(backend):
    rig = Rig(env_type="CartPole-v1", env_backend=backend, replay_mean=1, max_episode_steps=5)
    collected = [rig.collect() for _ in range(4)]
    found = [each for rollout in collected for each in rollout.composites]
    assert {each.length for each in found} == {5} and len({e.episode for e in found}) == len(found)
    waiting = rig.workers[0].manager.uncomposed_steps
    assert 5 * len(found) + waiting == sum(each.step_count for each in collected)
    for each in found:
        states = np.vstack([each.steps.observation["observation"], each.beyond["observation"]])
        assert_allclose(np.diff(states[:, 0]), 0.02 * states[:-1, 1], atol=1e-6)


def test_good_steps_reach_across_composites_but_not_across_episodes():
    flags = COUNTER | {
        "env_type": "tests.support.envs.basic:Flagged",
        "composite_batch_size": 4,
        "batch_size": 4,
    }
    for flag, good in ((9, [5, 6, 7, 8]), (1, [0])):
        rig = Rig(
            **flags,
            env_kwargs={"flag": flag},
            replay_only_good_steps=True,
            replay_good_step_reach=3,
        )
        is_good = np.concatenate([each.steps.is_good for each in composites(rig, 6)])
        assert np.flatnonzero(is_good).tolist() == good + [12 + each for each in good]
