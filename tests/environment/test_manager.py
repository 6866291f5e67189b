"""The rewards, seeds and statistics of a thread's rollouts."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tests.support.rig import Rig
from tfrl.system import seeds
from tfrl.system.errors import EnvironmentFailure

BASIC = "tests.support.envs.basic"
pytestmark = pytest.mark.quick


def test_info_is_read_before_the_reset_and_cannot_pose_as_our_fields():
    summary = Rig(env_type=f"{BASIC}:Counter").collect().episodes[0].summary
    assert (summary["last_t"], summary["step"], summary["info_step"]) == (3, 3, 99)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("identity", [1, 2, 3]),
        ("clip", [1, 1, 1]),
        ("sign", [1, 1, 1]),
        ("scale:-2", [-2, -4, -6]),
        ("operator:neg", [-1, -2, -3]),
    ],
)
def test_rewards_are_manipulated_for_learning_and_reported_raw(name, expected):
    collected = Rig(env_type=f"{BASIC}:Counter", extrinsic_reward_manipulator=name).collect()
    assert_array_equal(collected.batch.reward[:3, 0, 0], expected)
    summary = collected.episodes[0].summary
    assert (summary["extrinsic_reward"], summary["manipulated_reward"]) == (6, sum(expected))


@pytest.mark.parametrize(
    ("flags", "learned_reward", "ends"),
    [
        ({"env_type": f"{BASIC}:Lives"}, 5, [5]),
        (
            {"env_type": f"{BASIC}:Lives", "terminal_on_life_loss": True},
            5,
            [1, 3, 5, 7],
        ),
        ({"env_type": "tests.support.envs.wrapped:clipped_lives"}, 1, [5]),
        (
            {
                "env_type": f"{BASIC}:Lives",
                "env_wrappers": f"tests.support.envs.wrapped:EpisodicLife,{BASIC}:clipped",
            },
            1,
            [1, 3, 5, 7],
        ),
    ],
    ids=str,
)
def test_returns_are_raw_and_for_the_whole_game(flags, learned_reward, ends):
    collected = Rig(**flags).collect()
    assert (collected.batch.reward == learned_reward).all()
    assert np.flatnonzero(collected.batch.trajectory.terminated[:, 0]).tolist() == ends
    assert [(e.summary["extrinsic_reward"], e.summary["step"]) for e in collected.episodes] == [
        (30, 6)
    ] * 2


def test_a_wrapper_that_restarts_at_a_lost_life_ends_the_episode():
    episodes = (
        Rig(
            env_type=f"{BASIC}:Lives",
            env_wrappers="tests.support.envs.wrapped:StopsAtFirstLife",
        )
        .collect()
        .episodes
    )
    assert {(e.summary["step"], e.summary["lives"]) for e in episodes} == {(2, 2)}


def test_runs_and_purposes_share_no_environment_seed():
    drawn = [
        seeds.episode_seed(s, p, i) for s in range(3) for p in seeds.Purpose for i in range(500)
    ]
    assert len(set(drawn)) == len(drawn)
    used = [e.summary["seed"] for e in Rig(env_type=f"{BASIC}:Bandit").collect().episodes]
    assert len(set(used)) == 16 and set(used) <= set(drawn)


def test_an_environment_that_refuses_long_seeds_gets_short_ones():
    used = [
        e.summary["seed"]
        for e in Rig(env_type="tests.support.envs.odd:LegacySeeding").collect().episodes
    ]
    assert len(set(used)) == 2 and max(used) < 2**31


def test_a_fault_of_one_seed_is_not_taken_for_a_seed_too_long():
    with pytest.raises(EnvironmentFailure, match="reset"):
        Rig(env_type="tests.support.envs.odd:BadLevel").collect()


def test_training_visits_each_data_item_once_an_epoch():
    items = [
        e.summary["item"]
        for e in Rig(env_type=f"{BASIC}:Items", held_out_share=0).collect().episodes
    ]
    assert sorted(items[:8]) == sorted(items[8:]) == list(range(8))
    assert items[:8] != items[8:]


def test_an_endless_episode_holds_a_bounded_trace(monkeypatch):
    monkeypatch.setattr("tfrl.environment.episodes.MAX_TRACED_STEPS", 10)
    rig = Rig(env_type=f"{BASIC}:Counter", env_kwargs={"limit": 24}, show_episodes="best")
    trace = [rig.collect() for _ in range(3)][-1].episodes[0].trace.build()
    assert trace.steps.raw_reward.tolist() == list(range(1, 11)) and trace.final_observation is None
