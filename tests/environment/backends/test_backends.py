"""All back ends give the same experience, and the right one is chosen."""

import os

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from optree import tree_map

from tests.support.rig import Rig, spec_of
from tfrl.environment.backends.choice import choose_backend
from tfrl.system.errors import EnvironmentFailure, UserError

BASIC = "tests.support.envs.basic"
COUNTERS = [
    {"env_type": "tests.support.envs.basic:Counter"},
    {"env_type": "tests.support.envs.basic:Counter", "env_backend": "subprocess"},
    {"env_type": "tests.support.layers:CounterWorld", "env_backend": "graph"},
    {"env_type": "tests.support.layers:CounterWorld", "env_backend": "gymnasium"},
]


@pytest.mark.parametrize("flags", COUNTERS, ids=str)
@pytest.mark.parametrize("terminates", [False, True])
def test_back_ends_give_the_same_transitions(flags, terminates):
    with Rig(env_kwargs={"terminates": terminates}, **flags) as rig:
        collected = rig.collect()
    trajectory = collected.batch.trajectory
    ends = np.array([0, 0, 1, 0, 0, 1, 0, 0])
    assert_array_equal(trajectory.observation["observation"][:, 1, 0], [0, 1, 2, 0, 1, 2, 0, 1])
    assert_array_equal(collected.batch.reward[:, 1, 0], [1, 2, 3, 1, 2, 3, 1, 2])
    assert_array_equal(trajectory.final_observation["observation"][[2, 5, 7], 1, 0], [3, 3, 2])
    assert_array_equal(trajectory.terminated[:, 1], ends * terminates)
    assert_array_equal(trajectory.truncated[:, 1], ends * (not terminates))
    assert [(e.summary["extrinsic_reward"], e.summary["step"]) for e in collected.episodes] == [
        (6, 3)
    ] * 4


@pytest.mark.quick
@pytest.mark.parametrize("flags", [COUNTERS[0], COUNTERS[2]], ids=str)
def test_action_repeat_stops_at_an_episodes_end(flags):
    collected = Rig(
        action_repeat=2, gamma=0.5, extrinsic_reward_manipulator="scale:2", **flags
    ).collect()
    assert_array_equal(collected.batch.trajectory.steps[:4, 0], [2, 1, 2, 1])
    assert_array_equal(collected.batch.reward[:2, 0, 0], [4, 6])
    assert collected.step_count == 24


def test_subprocesses_match_in_process_environments_and_find_registrations():
    batches = []
    for backend in ("gymnasium", "subprocess"):
        with Rig(
            env_type="tests.support.envs.basic:Corridor-v0",
            env_backend=backend,
            environment_count=3,
        ) as rig:
            batches.append(rig.collect().batch)
    tree_map(assert_array_equal, *batches)


def test_subprocesses_are_free_of_tensorflow_and_end_with_the_run(fresh_processes):
    with Rig(env_type="tests.support.envs.basic:Counter", env_backend="subprocess") as rig:
        summary = rig.collect().episodes[0].summary
    assert not summary["has_tensorflow"]
    with pytest.raises(ProcessLookupError):
        os.kill(int(summary["pid"]), 0)


@pytest.mark.parametrize(
    ("fault", "text"), [("raise", "the simulator broke"), ("exit", "status 7")]
)
def test_a_subprocess_that_fails_gives_its_cause(fault, text):
    flags = {
        "env_type": "tests.support.envs.faulty:Faulty",
        "env_kwargs": {"fault": fault},
        "env_backend": "subprocess",
    }
    with Rig(**flags) as rig, pytest.raises(EnvironmentFailure, match=text):
        rig.collect()


def test_subprocesses_find_a_space_class_from_the_users_file():
    with Rig(env_type="tests/support/envs/odd.py:OwnSpace", env_backend="subprocess") as rig:
        assert rig.collect().step_count == 16


@pytest.mark.parametrize(
    ("flags", "resets_on_next_step"),
    [
        ({"env_backend": "gymnasium"}, True),
        ({"env_backend": "envpool"}, True),
        ({"env_backend": "gymnasium", "use_vector_form": False}, False),
        ({"env_backend": "graph", "compilation": "xla"}, False),
    ],
    ids=str,
)
def test_reset_only_steps_reach_no_counter_or_statistic(flags, resets_on_next_step):
    with Rig(
        env_type="CartPole-v1", max_episode_steps=4, batch_size=7, show_episodes="best", **flags
    ) as rig:
        rollouts = [rig.collect() for _ in range(5)]
    episodes = [episode for each in rollouts for episode in each.episodes]
    assert sum(each.step_count for each in rollouts) == (56 if resets_on_next_step else 70)
    assert {(e.summary["extrinsic_reward"], e.summary["step"]) for e in episodes} == {(4, 4)}
    for trace in (episode.trace.build() for episode in episodes):
        seen = np.vstack(
            [trace.steps.observation["observation"], trace.final_observation["observation"]]
        )
        assert len(seen) == 5 and np.abs(seen[0]).max() <= 0.05
        assert_allclose(np.diff(seen[:, 0]), 0.02 * seen[:-1, 1], atol=1e-6)


@pytest.mark.parametrize(
    ("flags", "backend"),
    [
        ({}, "graph"),
        ({"env_kwargs": {"g": 5}}, "gymnasium"),
        ({"frame_stack": 2}, "gymnasium"),
        ({"action_repeat": 2}, "graph"),
    ],
)
def test_auto_takes_the_twin_only_where_it_is_exact(flags, backend):
    assert choose_backend(spec_of("Pendulum-v1", **flags)) == backend


@pytest.mark.quick
@pytest.mark.parametrize(
    ("env_type", "flags", "reason"),
    [
        (f"{BASIC}:Counter", {"env_backend": "graph"}, "Counter, which has no graph twin"),
        ("CartPole-v1", {"env_backend": "graph", "frame_stack": 2}, "--frame_stack"),
        ("CartPole-v1", {"env_backend": "envpool", "action_repeat": 2}, "--action_repeat"),
        (f"{BASIC}:Masked", {"env_backend": "envpool"}, "action masks"),
        (f"{BASIC}:Items", {"env_backend": "envpool"}, "a data set"),
        (f"{BASIC}:Tradeoff", {"env_backend": "envpool"}, "a reward vector"),
    ],
)
def test_a_back_end_says_what_it_cannot_run(env_type, flags, reason):
    with pytest.raises(UserError, match=f"does not support .*{reason}"):
        choose_backend(spec_of(env_type, **flags))
