"""Back ends and the environment manager."""

import os
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from optree import tree_map

from tests.support.rig import Rig, spec_of
from tfrl.environment.backends.choice import choose_backend
from tfrl.environment.episodes import EpisodeStart
from tfrl.environment.stepping.runner import EnvRunner
from tfrl.system import seeds
from tfrl.system.errors import EnvironmentFailure, UserError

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
        "env_type": "tests.support.envs.basic:Faulty",
        "env_kwargs": {"fault": fault},
        "env_backend": "subprocess",
    }
    with Rig(**flags) as rig, pytest.raises(EnvironmentFailure, match=text):
        rig.collect()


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


def test_info_is_read_before_the_reset_and_cannot_pose_as_our_fields():
    summary = Rig(env_type="tests.support.envs.basic:Counter").collect().episodes[0].summary
    assert (summary["last_t"], summary["step"], summary["info_step"]) == (3, 3, 99)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("identity", [1, 2, 3]),
        ("clip", [1, 1, 1]),
        ("sign", [1, 1, 1]),
        ("scale:-2", [-2, -4, -6]),
        ("tests.support.envs.basic:halve", [0.5, 1, 1.5]),
    ],
)
def test_rewards_are_manipulated_for_learning_and_reported_raw(name, expected):
    collected = Rig(
        env_type="tests.support.envs.basic:Counter", extrinsic_reward_manipulator=name
    ).collect()
    assert_array_equal(collected.batch.reward[:3, 0, 0], expected)
    summary = collected.episodes[0].summary
    assert (summary["extrinsic_reward"], summary["manipulated_reward"]) == (6, sum(expected))


@pytest.mark.parametrize(
    ("flags", "learned_reward", "ends"),
    [
        ({"env_type": "tests.support.envs.basic:Lives"}, 5, [5]),
        (
            {"env_type": "tests.support.envs.basic:Lives", "terminal_on_life_loss": True},
            5,
            [1, 3, 5, 7],
        ),
        ({"env_type": "tests.support.envs.basic:clipped_lives"}, 1, [5]),
        (
            {
                "env_type": "tests.support.envs.basic:Lives",
                "env_wrappers": "tests.support.envs.basic:EpisodicLife,"
                "tests.support.envs.basic:clipped",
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


@pytest.mark.parametrize("flags", [COUNTERS[0], COUNTERS[2]], ids=str)
def test_action_repeat_stops_at_an_episodes_end(flags):
    collected = Rig(
        action_repeat=2, gamma=0.5, extrinsic_reward_manipulator="scale:2", **flags
    ).collect()
    assert_array_equal(collected.batch.trajectory.steps[:4, 0], [2, 1, 2, 1])
    assert_array_equal(collected.batch.reward[:2, 0, 0], [4, 6])
    assert collected.step_count == 24


def test_repeat_filler_replaces_the_repeated_action():
    runner = EnvRunner(
        spec_of("tests.support.envs.basic:Counter", action_repeat=3, repeat_filler="0"), "it"
    )
    runner.reset(EpisodeStart(1))
    runner.step(1)
    assert runner.env.actions == [1, 0, 0]
    rig = Rig(env_type="tests.support.layers:CounterWorld", action_repeat=3, repeat_filler="2")
    assert {episode.summary["last_action"] for episode in rig.collect().episodes} == {2}


def test_frame_stack_restarts_with_each_episode():
    trajectory = (
        Rig(env_type="tests.support.envs.basic:Counter", frame_stack=2).collect().batch.trajectory
    )
    assert trajectory.observation["observation"][:4, 0, :, 0].tolist() == [
        [0, 0],
        [0, 1],
        [1, 2],
        [0, 0],
    ]
    assert trajectory.final_observation["observation"][2, 0, :, 0].tolist() == [2, 3]


def test_max_episode_steps_limits_an_unregistered_environment():
    episodes = (
        Rig(env_type="tests.support.envs.basic:Endless", max_episode_steps=4).collect().episodes
    )
    assert [episode.summary["step"] for episode in episodes] == [4] * 4


@pytest.mark.parametrize("field", ["observation", "reward"])
def test_a_non_finite_number_names_environment_step_and_field(field):
    rig = Rig(env_type="tests.support.envs.basic:Faulty", env_kwargs={"fault": field, "at": 12})
    rig.collect()
    with pytest.raises(
        UserError, match=f"Environment 0 gave a NaN or infinite {field} at its step 12"
    ):
        rig.collect()


def test_runs_and_purposes_share_no_environment_seed():
    drawn = [
        seeds.episode_seed(s, p, i) for s in range(3) for p in seeds.Purpose for i in range(500)
    ]
    assert len(set(drawn)) == len(drawn)
    used = [
        e.summary["seed"]
        for e in Rig(env_type="tests.support.envs.basic:Bandit").collect().episodes
    ]
    assert len(set(used)) == 16 and set(used) <= set(drawn)


def test_an_environment_that_refuses_long_seeds_gets_short_ones():
    used = [
        e.summary["seed"]
        for e in Rig(env_type="tests.support.envs.basic:LegacySeeding").collect().episodes
    ]
    assert len(set(used)) == 2 and max(used) < 2**31


def test_training_visits_each_data_item_once_an_epoch():
    items = [
        e.summary["item"]
        for e in Rig(env_type="tests.support.envs.basic:Items", held_out_share=0).collect().episodes
    ]
    assert sorted(items[:8]) == sorted(items[8:]) == list(range(8))
    assert items[:8] != items[8:]


def test_an_endless_episode_holds_a_bounded_trace(monkeypatch):
    monkeypatch.setattr("tfrl.environment.episodes.MAX_TRACED_STEPS", 10)
    rig = Rig(
        env_type="tests.support.envs.basic:Counter", env_kwargs={"limit": 24}, show_episodes="best"
    )
    trace = [rig.collect() for _ in range(3)][-1].episodes[0].trace.build()
    assert trace.steps.raw_reward.tolist() == list(range(1, 11)) and trace.final_observation is None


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


@pytest.mark.parametrize(
    ("env_type", "module", "extra"),
    [
        ("ALE/Pong-v5", "ale_py", "atari"),
        ("LunarLander-v3", "Box2D", "box2d"),
        ("Hopper-v5", "mujoco", "mujoco"),
        ("MiniGrid-Empty-5x5-v0", "minigrid", "minigrid"),
        ("CartPole-v1", "envpool", "envpool"),
    ],
)
def test_a_missing_extra_is_named_with_its_install_command(env_type, module, extra, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(UserError, match=f"the {extra} extra .* pip install '?[a-z]"):
        choose_backend(spec_of(env_type, env_backend="envpool"))


@pytest.mark.parametrize(
    ("env_type", "backend", "shapes"),
    [
        ("ALE/Pong-v5", "auto", [(4, 84, 84)]),
        ("ALE/Pong-v5", "envpool", [(4, 84, 84)]),
        ("LunarLander-v3", "auto", [(8,)]),
        ("Hopper-v5", "auto", [(11,)]),
        ("MiniGrid-DoorKey-5x5-v0", "auto", [(7, 7, 3)]),
        ("MiniGrid-DoorKey-5x5-v0", "envpool", [(7, 7, 3)]),
    ],
)
def test_extras_train_with_their_presets(env_type, backend, shapes):
    with Rig(env_type=env_type, env_backend=backend, preset="auto") as rig:
        assert [head.shape for head in rig.spec.observations.heads] == shapes
        assert np.isfinite(rig.learn()["loss"])


def test_a_wrapper_that_restarts_at_a_lost_life_ends_the_episode():
    episodes = (
        Rig(
            env_type="tests.support.envs.basic:Lives",
            env_wrappers="tests.support.envs.basic:StopsAtFirstLife",
        )
        .collect()
        .episodes
    )
    assert {(e.summary["step"], e.summary["lives"]) for e in episodes} == {(2, 2)}


def test_a_fault_of_one_seed_is_not_taken_for_a_seed_too_long():
    with pytest.raises(EnvironmentFailure, match="reset"):
        Rig(env_type="tests.support.envs.basic:BadLevel").collect()


def test_subprocesses_find_a_space_class_from_the_users_file():
    with Rig(env_type="tests/support/envs/basic.py:OwnSpace", env_backend="subprocess") as rig:
        assert rig.collect().step_count == 16
